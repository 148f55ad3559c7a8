cc_library(
    name = "random_delays",
    testonly = True,
    hdrs = ["random_delays.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//device",
        "@deps//:absl",
    ],
)

cc_test(
    name = "device_test",
    size = "small",
    srcs = ["device_test.cc"],
    deps = [
        ":random_delays",
        "//device",
        "//device:cuda",
        "//tests/tensor:reference",
        "@deps//:gtest_main",
    ],
)
