load("//tools:pytest.bzl", "pytest")

filegroup(
    name = "etcd",
    srcs = [
        "fixtures.py",
        "members.py",
        "//tests/end_to_end:certificates.py",
    ],
    visibility = ["//tests:__subpackages__"],
)

[pytest(
    name = name,
    data = [
        "conftest.py",
        "worker.py",
        ":etcd",
        "//cli:gradkv",
        "//client/python",
        "//tests/cli:conftest.py",
        "//tests/cli:program.py",
        "//tests/python:jobs.py",
    ],
) for name in [
    "elastic_jobs_test",
    "fixed_jobs_test",
    "flags_test",
]]
