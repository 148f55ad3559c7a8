package(default_visibility = ["//tests:__subpackages__"])

cc_library(
    name = "random_delays",
    testonly = True,
    hdrs = ["random_delays.h"],
    deps = [
        "//device",
        "@deps//:absl",
    ],
)

cc_library(
    name = "finish",
    testonly = True,
    hdrs = ["finish.h"],
    deps = [
        "//device",
        "@deps//:absl",
    ],
)

# A program that depends on this has simulated GPUs, whose kernels run on the CPU.
cc_library(
    name = "cuda_on_doubles",
    srcs = ["sums_on_cpu.cc"],
    deps = [
        "//device:cuda",
        "//tests/doubles:runtime",
        "//tests/doubles:simulated_gpu",
    ],
    alwayslink = True,
)

cc_binary(
    name = "gradkv_on_doubles",
    deps = [
        ":cuda_on_doubles",
        "//cli:main",
    ],
)

cc_library(
    name = "contract",
    testonly = True,
    srcs = ["device_test.cc"],
    deps = [
        ":finish",
        ":random_delays",
        "//device",
        "//device:cuda",
        "//tests/tensor:reference",
        "@deps//:gtest_main",
    ],
    alwayslink = True,
)

cc_test(
    name = "device_test",
    size = "small",
    deps = [":contract"],
)

cc_test(
    name = "device_on_doubles_test",
    size = "small",
    args = ["--gtest_filter=*/Cuda"],
    deps = [
        ":contract",
        ":cuda_on_doubles",
    ],
)
