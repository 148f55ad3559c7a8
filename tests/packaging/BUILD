load("//tools:pytest.bzl", "pytest")

package(default_testonly = True)

# pypi_test.py needs the network, so it is no target.

filegroup(
    name = "user",
    srcs = [
        "user.py",
        "//proto:gradkv/v1/gradkv.proto",
        "//proto:version.h",
    ],
)

pytest(
    name = "archive_test",
    data = [
        ":user",
        "//examples/cmake:files",
        "//tests/docs:manual",
        "//tools/package:archive",
    ],
)

pytest(
    name = "backend_test",
    data = [
        ":user",
        "//:dev",
        "//:environment.yml",
        "//tools/package:backend",
    ],
)

pytest(
    name = "wheel_test",
    data = [
        "numpy_job.py",
        ":user",
        "//client/python",
        "//tools/package:wheel",
    ],
)
