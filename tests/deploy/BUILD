load("//tools:pytest.bzl", "pytest")

filegroup(
    name = "lab",
    srcs = [
        "cluster.py",
        "conftest.py",
        "elastic_worker.py",
        "fixed_worker.py",
        "lab.py",
        "srun.sh",
        "//cli:gradkv",
        "//client/python",
        "//deploy:files",
        "//tests/cli:program.py",
    ],
)

[pytest(
    name = name,
    data = [":lab"],
) for name in [
    "dockerfile_test",
    "kubernetes_test",
    "slurm_test",
    "systemd_test",
]]
