load("//tools:pytest.bzl", "pytest")

pytest(
    name = "other_languages_test",
    data = [
        "conftest.py",
        "//cli:gradkv",
        "//examples/grpcurl:files",
        "//examples/stubs:files",
        "//proto:gradkv/v1/gradkv.proto",
        "//tests/cli:conftest.py",
        "//tests/cli:program.py",
        "//tests/end_to_end:certificates.py",
    ],
)
