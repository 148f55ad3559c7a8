load("//tools:proto.bzl", "cc_proto")

cc_proto(
    name = "report",
    src = "report.proto",
)

cc_library(
    name = "formats",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//cli:__pkg__"],
    deps = [
        ":report",
        "//tensor",
        "//topology:machine",
        "//topology/plan",
        "@deps//:absl",
    ],
)
