package(default_visibility = ["//tests:__subpackages__"])

CORE = [
    "copies",
    "events",
    "machine",
    "memory",
    "shareable",
    "streams",
]

# The simulation is in here alone, so a process has one whichever fronts it uses.
cc_binary(
    name = "libcuda.so.1",
    srcs = ["driver.cc"] + [name + ".cc" for name in CORE],
    linkopts = ["-Wl,-soname,libcuda.so.1"],
    linkshared = True,
    deps = [":headers"],
)

cc_library(
    name = "headers",
    hdrs = ["simulated_gpu.h"] + [name + ".h" for name in CORE],
    visibility = ["//visibility:private"],
    deps = ["@deps//:cuda"],
)

cc_library(
    name = "simulated_gpu",
    srcs = [":libcuda.so.1"],
    # Without this, the environment's real NCCL would come before LD_LIBRARY_PATH.
    linkopts = ["-Wl,--enable-new-dtags"],
    deps = [":headers"],
)

# This comes before the real runtime on the link line, so nothing is taken from that. A call that
# is missing here shows as duplicate symbols.
cc_library(
    name = "runtime",
    srcs = ["runtime.cc"],
    data = [":libraries"],
    deps = [
        ":simulated_gpu",
        "@deps//:cuda",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libnccl.so.2",
    srcs = [
        "collective.cc",
        "collective.h",
        "nccl.cc",
    ],
    linkopts = ["-Wl,-soname,libnccl.so.2"],
    linkshared = True,
    deps = [":simulated_gpu"],
)

# Not among `libraries`, since a daemon must also work without it.
cc_binary(
    name = "libnvidia-ml.so.1",
    srcs = ["nvml.cc"],
    linkshared = True,
    deps = [":simulated_gpu"],
)

# For a test's `data`, with LD_LIBRARY_PATH=tests/doubles.
filegroup(
    name = "libraries",
    srcs = [
        ":libcuda.so.1",
        ":libnccl.so.2",
    ],
)

cc_library(
    name = "nccl",
    srcs = [":libnccl.so.2"],
    visibility = ["//visibility:private"],
)

cc_test(
    name = "rules_test",
    srcs = [
        "calls.h",
        "cuda_test.cc",
        "ipc_test.cc",
        "nccl_test.cc",
    ],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    env = {
        "GRADKV_DOUBLE_GPUS": "4",
        "GRADKV_DOUBLE_ISLAND": "2",
        "GTEST_DEATH_TEST_STYLE": "threadsafe",
    },
    deps = [
        ":nccl",
        ":runtime",
        "@deps//:gtest_main",
    ],
)
