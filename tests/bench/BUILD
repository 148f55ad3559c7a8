load("//tools:pytest.bzl", "pytest")

sh_binary(
    name = "bench",
    srcs = ["bench.sh"],
    args = ["$(rootpath @deps//:bin/python)"],
    data = glob(["**/*.py"]) + [
        "comparison/mpi_agent",
        ":hosts_workers",
        ":plan",
        ":player",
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

pytest(
    name = "comparison_test",
    data = glob(
        ["**/*.py"],
        exclude = ["*_test.py"],
    ) + [
        ":player",
        "//:docs/performance.md",
        "//cli:gradkv",
        "//client/python",
        "//tests/cli:program.py",
    ],
)

cc_binary(
    name = "player",
    srcs = glob([
        "players/*.cc",
        "players/*.h",
    ]),
    copts = ["-O3"],  # GCC vectorizes the plain loop only at this level.
    deps = [
        "//client",
        "//proto:channel",
        "//tensor",
        "@deps//:absl",
        "@deps//:grpc",
    ],
)

cc_binary(
    name = "hosts_workers",
    srcs = [
        "hosts_workers.cc",
        "worker.h",
    ],
    deps = [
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
        "growth/keys.cc",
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
