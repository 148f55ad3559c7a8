package(default_visibility = ["//visibility:public"])

cc_library(
    name = "tensor",
    srcs = [
        "buffer.cc",
        "spec.cc",
    ],
    hdrs = [
        "buffer.h",
        "dtype.h",
        "spec.h",
        "status_macros.h",
        "tensor.h",
    ],
    deps = ["@deps//:absl"],
)
