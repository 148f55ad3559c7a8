load("//tools:pytest.bzl", "pytest")

exports_files(
    [
        "conftest.py",
        "program.py",
    ],
    visibility = ["//tests:__subpackages__"],
)

genrule(
    name = "python_messages",
    srcs = ["//proto:gradkv/v1/gradkv.proto"],
    outs = ["gradkv/v1/gradkv_pb2.py"],
    cmd = "$(location @deps//:bin/protoc) -Iproto --python_out=$(RULEDIR) $<",
    tools = ["@deps//:bin/protoc"],
)

filegroup(
    name = "fixtures",
    srcs = [
        "conftest.py",
        "program.py",
        "stock_client.py",
        ":python_messages",
        "//cli:gradkv",
        "//examples/topologies:four_gpus.txt",
    ],
    visibility = ["//tests:__subpackages__"],
)

[pytest(
    name = name,
    data = [":fixtures"],
) for name in [
    "bench_test",
    "elastic_jobs_test",
    "launch_ending_test",
    "launch_output_test",
    "launch_restarts_test",
    "launch_test",
    "logs_test",
    "protocol_test",
    "serve_test",
    "settings_test",
    "status_test",
    "stopping_test",
]]

cc_test(
    name = "reports_test",
    size = "small",
    srcs = [
        "judge_test.cc",
        "parse_status.h",
        "status_text_test.cc",
    ],
    # They run in no time, and compile much faster so.
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        "//cli:status_text",
        "//cli/doctor:judge",
        "//proto:gradkv",
        "//proto:version",
        "@deps//:gtest_main",
    ],
)

pytest(
    name = "credentials_test",
    data = [
        ":fixtures",
        "//tests/end_to_end:certificates.py",
    ],
)

pytest(
    name = "doctor_test",
    data = [
        "gpu_worker.py",
        ":fixtures",
        "//tests/device:gradkv_on_doubles",
        "//tests/doubles:libraries",
    ],
)

pytest(
    name = "demo_test",
    data = [
        ":fixtures",
        "//examples/digits:demo",
        "//examples/digits:elastic_demo",
    ],
)

pytest(
    name = "launch_elastic_test",
    data = [
        "elastic_worker.py",
        ":fixtures",
        "//client/python",
        "//tests/etcd",
    ],
)

pytest(
    name = "worker_exit_test",
    data = [
        ":fixtures",
        "//client/python",
    ],
)

pytest(
    name = "device_memory_test",
    data = [
        "gpu_worker.py",
        ":fixtures",
        "//tests/device:gradkv_on_doubles",
        "//tests/doubles:libraries",
    ],
)

pytest(
    name = "plan_test",
    data = [
        ":fixtures",
        "//examples/topologies:dgx1_v100.txt",
    ],
)
