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
    "elastic_test",
    "embedding_test",
    "local_sgd_test",
    "publishing_test",
    "sampler_test",
    "traffic_test",
    "training_test",
]]

pytest(
    name = "elastic_state_test",
    data = [
        "state_format_1.bin",
        ":fixtures",
    ],
)

pytest(
    name = "elastic_failure_test",
    data = [
        "elastic_worker.py",
        ":fixtures",
    ],
)

pytest(
    name = "cuda_test",
    data = [
        ":fixtures",
        "//tests/device:gradkv_on_doubles",
        "//tests/python:simulated_cuda",
    ],
)

pytest(
    name = "launch_test",
    data = [
        "hook_worker.py",
        "resuming_worker.py",
        ":fixtures",
        "//examples/torch:diloco.py",
        "//examples/torch:elastic.py",
        "//examples/torch:ratings.py",
        "//examples/torch:train.py",
    ],
)
