load("//tools:pytest.bzl", "pytest")

sh_binary(
    name = "soak",
    srcs = ["soak.sh"],
    args = ["$(rootpath @deps//:bin/python)"],
    data = [
        ":driver",
        "@deps//:bin/python",
    ],
)

pytest(
    name = "soak_test",
    data = [":driver"],
)

filegroup(
    name = "driver",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ) + [
        ":worker",
        "//cli:gradkv",
        "//tests/cli:program.py",
        "//tests/etcd",
    ],
)

cc_binary(
    name = "worker",
    srcs = [
        "ledger.cc",
        "ledger.h",
        "model.cc",
        "model.h",
        "report.h",
        "worker.cc",
    ],
    deps = [
        "//client",
        "@deps//:absl",
    ],
)
