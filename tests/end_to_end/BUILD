exports_files(
    ["certificates.py"],
    visibility = ["//tests:__subpackages__"],
)

# Tests spend their time in the daemons, and compile much faster without optimization.
QUICK = [
    "-O0",
    "-U_FORTIFY_SOURCE",
]

cc_library(
    name = "cluster",
    testonly = True,
    srcs = [
        "checks.cc",
        "cluster.cc",
        "process.cc",
    ],
    hdrs = [
        "checks.h",
        "cluster.h",
        "process.h",
    ],
    copts = QUICK,
    data = ["//cli:gradkv"],
    deps = [
        ":values",
        "//cli:daemon_calls",
        "//cli:launch_parts",
        "//client",
        "//proto:gradkv",
        "@deps//:gtest_main",
    ],
)

cc_library(
    name = "values",
    testonly = True,
    srcs = ["values.cc"],
    hdrs = ["values.h"],
    deps = [
        "//tensor",
        "//tensor:kernels",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "calls_test",
    srcs = [
        "batches_test.cc",
        "keys_test.cc",
        "numbers_test.cc",
        "random_test.cc",
        "script.cc",
        "script.h",
    ],
    copts = QUICK,
    data = [
        "//examples/topologies:dgx1_v100.txt",
        "//examples/topologies:four_gpus.txt",
    ],
    deps = [":cluster"],
)

cc_test(
    name = "store_test",
    srcs = [
        "async_test.cc",
        "checkpoints_test.cc",
        "compression_test.cc",
        "mxnet_test.cc",
        "optimizers_test.cc",
        "snapshots_test.cc",
        "tables_test.cc",
    ],
    copts = QUICK,
    data = ["//examples/topologies:four_gpus.txt"],
    deps = [":cluster"],
)

cc_test(
    name = "lifetime_test",
    srcs = [
        "jobs_test.cc",
        "loss_test.cc",
        "memory_test.cc",
        "victim.h",
        "waiting_test.cc",
    ],
    copts = QUICK,
    data = [":victim"],
    deps = [":cluster"],
)

cc_binary(
    name = "victim",
    testonly = True,
    srcs = [
        "victim.cc",
        "victim.h",
    ],
    copts = QUICK,
    deps = [":training"],
)

cc_library(
    name = "training",
    testonly = True,
    srcs = ["training.cc"],
    hdrs = ["training.h"],
    copts = QUICK,
    deps = ["//client"],
)

cc_test(
    name = "elastic_test",
    srcs = [
        "elastic_loss_test.cc",
        "elastic_run.h",
        "elastic_steps_test.cc",
        "hub_test.cc",
    ],
    copts = QUICK,
    data = [":victim"],
    deps = [
        ":cluster",
        ":training",
    ],
)

cc_test(
    name = "gpu_test",
    srcs = ["gpu_test.cc"],
    copts = QUICK,
    data = [
        "//tests/device:gradkv_on_doubles",
        "//tests/doubles:libraries",
    ],
    env = {"LD_LIBRARY_PATH": "tests/doubles"},
    deps = [
        ":cluster",
        "//tests/doubles:simulated_gpu",
        "@deps//:cuda_header",
    ],
)
