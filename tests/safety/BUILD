load("//tools:pytest.bzl", "pytest")

cc_binary(
    name = "worker",
    testonly = True,
    srcs = ["worker.cc"],
    deps = ["//client"],
)

COMMON = [
    "clients.py",
    "conftest.py",
    "//client/python",
    "//tests/cli:fixtures",
    "//tests/end_to_end:certificates.py",
    "//tests/monitoring:rpcs.py",
    "//tests/python:jobs.py",
]

[pytest(
    name = name,
    data = COMMON + [":worker"],
) for name in [
    "limits_test",
    "read_token_test",
    "tls_test",
]]

pytest(
    name = "users_test",
    data = COMMON + [":worker"],
    tags = ["no-sandbox"],  # Bazel's sandbox has only one uid.
)

[pytest(
    name = name,
    data = COMMON,
) for name in [
    "batches_test",
    "fresh_memory_test",
    "logs_test",
    "requests_test",
]]
