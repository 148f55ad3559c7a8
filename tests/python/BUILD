load("//tools:pytest.bzl", "pytest")

exports_files(
    ["jobs.py"],
    visibility = ["//tests:__subpackages__"],
)

COMMON = [
    "conftest.py",
    "elastic_jobs.py",
    "jobs.py",
    "scripts.py",
    "//cli:gradkv",
    "//client/python",
    "//tests/cli:conftest.py",
    "//tests/cli:program.py",
]

[pytest(
    name = name,
    data = COMMON,
) for name in [
    "batches_test",
    "calls_test",
    "checkpoints_test",
    "direct_test",
    "elastic_calls_test",
    "elastic_limits_test",
    "failures_test",
    "optimizers_test",
    "processes_test",
    "raw_direct_test",
    "rejoining_test",
    "root_test",
    "steps_test",
    "store_test",
    "tables_test",
    "tensors_test",
]]

pytest(
    name = "connect_test",
    data = COMMON + ["//proto:version.h"],
)

filegroup(
    name = "simulated_cuda",
    srcs = [
        "simulated_cuda.py",
        "//tests/doubles:libraries",
    ],
    visibility = ["//tests:__subpackages__"],
)

pytest(
    name = "cuda_test",
    data = COMMON + [
        ":simulated_cuda",
        "//tests/device:gradkv_on_doubles",
    ],
)
