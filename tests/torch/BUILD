load("//tools:pytest.bzl", "pytest")

filegroup(
    name = "fixtures",
    srcs = [
        "conftest.py",
        "reference.py",
        "//cli:gradkv",
        "//client/python",
        "//tests/cli:program.py",
    ],
)

[pytest(
    name = name,
    data = [":fixtures"],
) for name in [
    "data_parallel_test",
    "sampler_test",
    "training_test",
]]

pytest(
    name = "launch_test",
    data = [
        "hook_worker.py",
        ":fixtures",
        "//examples/torch:train.py",
    ],
)
