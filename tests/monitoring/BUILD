load("//tools:pytest.bzl", "pytest")

[pytest(
    name = name,
    data = [
        "conftest.py",
        "rpcs.py",
        "//tests/cli:fixtures",
    ],
) for name in [
    "metrics_test",
    "services_test",
    "trace_test",
]]

exports_files(
    ["rpcs.py"],
    visibility = ["//tests:__subpackages__"],
)
