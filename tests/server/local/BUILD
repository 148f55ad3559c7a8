cc_library(
    name = "trial",
    testonly = True,
    srcs = ["trial.cc"],
    hdrs = ["trial.h"],
    deps = [
        "//server/local:pass",
        "//tests/tensor:reference",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "local_test",
    srcs = [
        "local_back_end_test.cc",
        "thread_pool_test.cc",
        "trees_test.cc",
    ],
    data = ["//examples/topologies:four_gpus.txt"],
    deps = [
        ":trial",
        "//device",
        "//device:cuda",
        "//server/local",
        "//tensor",
        "//tests/device:random_delays",
        "//tests/topology:machines",
        "//topology:machine",
        "//topology/plan",
        "//topology/read",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "gpu_path_test",
    srcs = [
        "gpu_path_test.cc",
        "gpu_rig.cc",
        "gpu_rig.h",
    ],
    env = {
        "GRADKV_DOUBLE_GPUS": "4",
        "GRADKV_DOUBLE_ISLAND": "2",
        "GTEST_DEATH_TEST_STYLE": "threadsafe",
    },
    deps = [
        ":trial",
        "//device",
        "//device:cuda",
        "//server/local",
        "//tests/device:cuda_on_doubles",
        "//tests/device:finish",
        "//tests/doubles:simulated_gpu",
        "//tests/topology:machines",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
