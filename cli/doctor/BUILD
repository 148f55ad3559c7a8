package(default_visibility = [
    "//cli:__pkg__",
    "//tests:__subpackages__",
])

cc_library(
    name = "judge",
    srcs = glob(
        ["*.cc"],
        exclude = ["gather.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["gather.h"],
    ),
    deps = [
        "//cli:status_text",
        "//cli:text",
        "//device:cuda",
        "//proto:address",
        "//proto:gradkv",
        "//proto:version",
        "@deps//:absl",
    ],
)

cc_library(
    name = "gather",
    srcs = ["gather.cc"],
    hdrs = ["gather.h"],
    deps = [
        ":judge",
        "//cli:daemon_calls",
        "//device:cuda",
        "//server",
        "//tensor",
        "//topology/live",
    ],
)
