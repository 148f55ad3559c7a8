cc_library(
    name = "gpu",
    srcs = [
        "driver.cc",
        "driver.h",
        "gpu.cc",
    ],
    hdrs = ["gpu.h"],
    linkopts = ["-ldl"],
    visibility = ["//client:__pkg__"],
    deps = [
        "//client:fork",
        "//tensor",
        "@deps//:cuda_header",
    ],
)
