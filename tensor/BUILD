package(default_visibility = ["//visibility:public"])

exports_files(
    ["dtype.h"],
    visibility = ["//device:__pkg__"],
)

cc_library(
    name = "tensor",
    srcs = [
        "buffer.cc",
        "rule.cc",
        "spec.cc",
    ],
    hdrs = [
        "buffer.h",
        "dtype.h",
        "rule.h",
        "spec.h",
        "status.h",
        "status_macros.h",
        "tensor.h",
    ],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "streaming",
    srcs = ["streaming.cc"],
    hdrs = ["streaming.h"],
    deps = ["@deps//:highway"],
)

cc_library(
    name = "kernels",
    srcs = [
        "kernels.cc",
        "kernels_simd.cc",
        "kernels_simd.h",
    ],
    hdrs = [
        "element_reader.h",
        "kernels.h",
    ],
    # Highway includes this file again for each SIMD target.
    textual_hdrs = ["kernels_simd.cc"],
    deps = [
        ":lanes",
        ":tensor",
        "@deps//:absl",
    ],
)

cc_library(
    name = "stepper",
    srcs = [
        "stepper.cc",
        "stepper_simd.cc",
        "stepper_simd.h",
    ],
    hdrs = ["stepper.h"],
    textual_hdrs = ["stepper_simd.cc"],
    deps = [
        ":kernels",
        ":lanes",
        ":tensor",
        "@deps//:absl",
    ],
)

cc_library(
    name = "lanes",
    textual_hdrs = ["lanes-inl.h"],
    deps = ["@deps//:highway"],
)
