cc_test(
    name = "local_test",
    size = "small",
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
        "//tests/topology:random_links",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
