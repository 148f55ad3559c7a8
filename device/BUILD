load("//tools:cuda.bzl", "cuda_object")

package(default_visibility = [
    "//cli:__subpackages__",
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
    name = "sum_kernel",
    src = "sum_kernel.cu",
    hdrs = [
        "sum_kernel.h",
        "sum_launch.h",
        "//tensor:dtype.h",
    ],
)

# The kernel and the runtime are members of archives, so a program that defines their functions
# earlier on its link line gets neither. That is how tests run this code with no GPU.
cc_library(
    name = "cuda",
    srcs = [
        "cuda_calls.h",
        "cuda_device.cc",
        "cuda_export.cc",
        "nccl_library.cc",
        "sum_packing.cc",
        ":sum_kernel",
    ],
    hdrs = [
        "cuda_device.h",
        "cuda_export.h",
        "cuda_gpu.h",
        "nccl_library.h",
        "sum_kernel.h",
        "sum_launch.h",
        "sum_packing.h",
    ],
    deps = [
        ":device",
        "//tensor",
        "//tensor:kernels",
        "@deps//:absl",
        "@deps//:cuda",
    ],
)
