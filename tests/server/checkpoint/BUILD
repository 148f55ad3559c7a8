load("//tools:pytest.bzl", "pytest")

cc_test(
    name = "checkpoint_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//proto:checkpoint",
        "//server/checkpoint",
        "//server/store:fields",
        "//tensor",
        "@deps//:absl",
        "@deps//:gtest_main",
        "@deps//:protobuf",
    ],
)

[pytest(
    name = name,
    data = [
        "conftest.py",
        "//cli:gradkv",
        "//client/python",
        "//tests/cli:conftest.py",
        "//tests/cli:program.py",
        "//tests/data:format_1",
        "//tests/data:format_2",
        "//tests/python:jobs.py",
    ],
) for name in [
    "elastic_format_test",
    "faults_test",
    "stored_format_test",
]]
