cc_library(
    name = "machines",
    srcs = ["machines.cc"],
    hdrs = ["machines.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//topology:machine"],
)

cc_test(
    name = "topology_test",
    srcs = glob(["*_test.cc"]) + ["path.h"],
    data = [
        "//examples/topologies:dgx1_v100.txt",
        "//examples/topologies:four_gpus.txt",
    ],
    deps = [
        ":machines",
        "//topology:machine",
        "//topology/live",
        "//topology/plan",
        "//topology/read",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
