package(default_visibility = ["//tests:__subpackages__"])

cc_binary(
    name = "gradkv",
    visibility = ["//visibility:public"],
    deps = [":main"],
)

cc_library(
    name = "main",
    srcs = ["main.cc"],
    # It runs once, and CLI11 takes far longer to compile with optimization.
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":bench",
        ":launch",
        ":plan",
        ":plan_flags",
        ":serve",
        ":status_and_drop",
        ":text",
        "//proto:version",
        "//tensor",
        "@deps//:cli11",
    ],
)

cc_library(
    name = "serve",
    srcs = ["serve.cc"],
    hdrs = ["serve.h"],
    deps = [
        ":daemon_flags",
        ":logs",
        ":signal_set",
        "//server",
        "//tensor",
        "@deps//:spdlog",
    ],
)

cc_library(
    name = "status_and_drop",
    srcs = [
        "drop.cc",
        "status.cc",
    ],
    hdrs = [
        "drop.h",
        "status.h",
    ],
    deps = [
        ":daemon_calls",
        ":text",
        "//proto:gradkv",
        "//tensor",
    ],
)

cc_library(
    name = "launch",
    srcs = ["launch.cc"],
    hdrs = ["launch.h"],
    deps = [
        ":daemon_calls",
        ":daemon_flags",
        ":launch_parts",
        "//proto:gradkv",
        "//tensor",
    ],
)

cc_library(
    name = "launch_parts",
    srcs = glob(["launch/*.cc"]),
    hdrs = glob(["launch/*.h"]),
    deps = [
        ":daemon_calls",
        ":signal_set",
        ":text",
        "//proto:gradkv",
        "//tensor",
    ],
)

cc_library(
    name = "bench",
    srcs = ["bench.cc"],
    hdrs = ["bench.h"],
    deps = [
        ":bench_parts",
        ":launch",
        ":launch_parts",
        ":text",
        "//client",
        "//tensor",
    ],
)

cc_library(
    name = "bench_parts",
    srcs = glob(["bench/*.cc"]),
    hdrs = glob(["bench/*.h"]),
    deps = [
        "//tensor",
        "//tensor:kernels",
    ],
)

cc_library(
    name = "daemon_flags",
    srcs = ["daemon_flags.cc"],
    hdrs = ["daemon_flags.h"],
    deps = [
        ":logs",
        ":plan_flags",
        ":text",
        "//server",
        "//tensor",
        "//topology:machine",
        "//topology/live",
        "//topology/read",
    ],
)

cc_library(
    name = "daemon_calls",
    srcs = ["daemon_calls.cc"],
    hdrs = ["daemon_calls.h"],
    deps = [
        "//proto:address",
        "//proto:channel",
        "//proto:gradkv_grpc",
        "//tensor",
    ],
)

cc_library(
    name = "signal_set",
    hdrs = ["signal_set.h"],
)

cc_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    deps = [
        "@deps//:absl",
        "@deps//:protobuf",
    ],
)

cc_library(
    name = "logs",
    srcs = ["logs.cc"],
    hdrs = ["logs.h"],
    deps = [
        ":text",
        "@deps//:absl",
        "@deps//:absl_log",
        "@deps//:spdlog",
    ],
)

cc_library(
    name = "plan",
    srcs = ["plan.cc"],
    hdrs = ["plan.h"],
    deps = [
        "//cli/plan:formats",
        "//tensor",
        "//topology:machine",
        "//topology/live",
        "//topology/plan",
        "//topology/read",
    ],
)

cc_library(
    name = "plan_flags",
    srcs = ["plan_flags.cc"],
    hdrs = ["plan_flags.h"],
    deps = [
        ":text",
        "//tensor",
        "//topology:machine",
        "//topology/read",
    ],
)
