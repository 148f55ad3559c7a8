package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "membership",
    hdrs = ["membership.h"],
    deps = [
        "//proto:peer",
        "@deps//:absl",
    ],
)

cc_library(
    name = "cluster",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["membership.h"],
    ),
    deps = [
        ":membership",
        "//server/io",
        "//server/protocol",
        "@deps//:spdlog",
    ],
)
