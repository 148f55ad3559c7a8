filegroup(
    name = "files",
    srcs = glob(
        ["**"],
        exclude = ["BUILD"],
    ),
    visibility = [
        "//tests:__subpackages__",
        "//tools/package:__pkg__",
    ],
)
