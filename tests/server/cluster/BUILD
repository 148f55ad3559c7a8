load("//tools:pytest.bzl", "pytest")

cc_binary(
    name = "attendee",
    testonly = True,
    srcs = ["attendee.cc"],
    deps = ["//server/cluster/etcd"],
)

[pytest(
    name = name,
    data = [
        "attendees.py",
        "conftest.py",
        "relay.py",
        ":attendee",
        "//tests/cli:program.py",
        "//tests/etcd",
    ],
) for name in [
    "etcd_faults_test",
    "etcd_records_test",
]]
