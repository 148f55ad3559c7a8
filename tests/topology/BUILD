cc_library(
    name = "random_links",
    testonly = True,
    hdrs = ["random_links.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//topology",
        "@deps//:absl",
    ],
)

cc_test(
    name = "topology_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    data = [
        "//examples/topologies:dgx1_v100.txt",
        "//examples/topologies:four_gpus.txt",
    ],
    deps = [
        ":random_links",
        "//topology",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
