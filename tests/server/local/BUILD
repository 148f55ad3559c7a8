cc_test(
    name = "local_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = ["//examples/topologies:four_gpus.txt"],
    deps = [
        "//device",
        "//device:cuda",
        "//server/local",
        "//server/local:pass",
        "//tensor",
        "//tests/device:random_delays",
        "//tests/tensor:reference",
        "//tests/topology:machines",
        "//topology:machine",
        "//topology/plan",
        "//topology/read",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
