load("//tools:cuda.bzl", "cuda_object")

package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
    "//topology:__subpackages__",
])

cc_library(
    name = "device",
    srcs = ["host_device.cc"],
    hdrs = [
        "device.h",
        "host_device.h",
    ],
    deps = [
        "//tensor",
        "//tensor:kernels",
        "@deps//:absl",
    ],
)

cuda_object(
    name = "cuda_add",
    src = "cuda_add.cu",
    hdrs = [
        "cuda_add.h",
        "//tensor:dtype.h",
    ],
)

cc_library(
    name = "cuda",
    srcs = [
        "cuda_add.h",
        "cuda_device.cc",
        ":cuda_add",
    ],
    hdrs = [
        "cuda_device.h",
        "cuda_gpu.h",
    ],
    deps = [
        ":device",
        "//tensor",
        "@deps//:absl",
        "@deps//:cuda",
    ],
)
