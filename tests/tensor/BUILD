cc_library(
    name = "reference",
    testonly = True,
    srcs = ["reference.cc"],
    hdrs = ["reference.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//tensor",
        "//tensor:kernels",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "tensor_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":reference",
        "//tensor",
        "//tensor:kernels",
        "@deps//:gtest_main",
        "@deps//:highway",
    ],
)
