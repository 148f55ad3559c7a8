package(default_visibility = ["//visibility:public"])

# .bazelrc links one of these two into every program, so a daemon needs no variables from its test.
cc_library(
    name = "address",
    srcs = ["address.cc"],
    alwayslink = True,
)

cc_library(
    name = "thread",
    srcs = [
        "thread.cc",
        "thread_edges.cc",
    ],
    # A function finds its own name from an address in it, so it must stay in one piece.
    copts = ["-O0"],
    linkopts = ["-ldl"],
    deps = [
        "@deps//:absl",
        "@deps//:grpc",
    ],
    alwayslink = True,
)

sh_binary(
    name = "fail_on_findings",
    srcs = ["fail_on_findings.sh"],
)

cc_binary(
    name = "faults",
    testonly = True,
    srcs = ["faults.cc"],
    copts = ["-w"],  # The compiler finds some of them too.
    linkopts = ["-pthread"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "canary",
    testonly = True,
    srcs = ["canary_test.cc"],
    deps = ["@deps//:gtest_main"],
    alwayslink = True,
)

# The sanitizers' configurations name this, and no other has a use for it.
cc_test(
    name = "canary_test",
    data = [
        "fail_on_findings.sh",
        ":faults",
    ],
    tags = ["manual"],
    deps = [":canary"],
)
