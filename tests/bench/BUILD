sh_binary(
    name = "bench",
    srcs = ["bench.sh"],
    args = ["$(rootpath @deps//:bin/python)"],
    data = glob(["*.py"]) + [
        ":one_host",
        ":plan",
        ":worker",
        "//cli:gradkv",
        "//client/python",
        "//examples/digits:digits.txt",
        "//tests/cli:program.py",
        "//tests/etcd",
        "//tools:netlab",
        "@deps//:bin/python",
    ],
)

cc_binary(
    name = "one_host",
    srcs = ["one_host.cc"],
    copts = ["-O3"],  # GCC vectorizes the plain loop only at this level.
    deps = [
        "//cli:bench_parts",
        "//client",
        "@deps//:absl",
    ],
)

cc_binary(
    name = "plan",
    srcs = ["plan.cc"],
    deps = [
        "//tests/topology:machines",
        "//topology/plan",
        "@deps//:absl",
    ],
)

cc_binary(
    name = "worker",
    srcs = [
        "accuracy.cc",
        "compression.cc",
        "elastic.cc",
        "priority.cc",
        "tables.cc",
        "worker.cc",
        "worker.h",
    ],
    deps = [
        "//cli:bench_parts",
        "//client",
        "//examples/digits:model",
        "@deps//:absl",
    ],
)
