filegroup(
    name = "files",
    srcs = ["worker.sh"],
    visibility = ["//tests:__subpackages__"],
)
