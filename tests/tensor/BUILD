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

cc_library(
    name = "every_target",
    testonly = True,
    hdrs = ["every_target.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//tensor",
        "@deps//:gtest_main",
        "@deps//:highway",
    ],
)

cc_test(
    name = "tensor_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":every_target",
        ":reference",
        "//tensor",
        "//tensor:kernels",
        "//tensor:stepper",
        "//tensor:streaming",
        "@deps//:gtest_main",
    ],
)
