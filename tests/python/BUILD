load("//tools:pytest.bzl", "pytest")

[pytest(
    name = name,
    data = [
        "conftest.py",
        "jobs.py",
        "//cli:gradkv",
        "//client/python",
        "//tests/cli:conftest.py",
        "//tests/cli:program.py",
    ],
) for name in [
    "batches_test",
    "calls_test",
    "connect_test",
    "failures_test",
    "processes_test",
    "root_test",
    "tensors_test",
]]
