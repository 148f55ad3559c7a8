package(default_visibility = [
    "//cli:__subpackages__",
    "//tests:__subpackages__",
])

cc_binary(
    name = "gradkv",
    visibility = ["//visibility:public"],
    deps = [":main"],
)

cc_library(
    name = "main",
    srcs = [
        "main.cc",
        "subcommands.cc",
        "subcommands.h",
    ],
    # It runs once, and CLI11 takes far longer to compile with optimization.
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":bench",
        ":doctor",
        ":launch",
        ":logs",
        ":plan",
        ":plan_flags",
        ":serve",
        ":status_and_drop",
        ":text",
        "//cli/settings",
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
        ":status_text",
        ":text",
        "//proto:gradkv",
        "//tensor",
    ],
)

cc_library(
    name = "status_text",
    srcs = ["status_text.cc"],
    hdrs = ["status_text.h"],
    deps = [
        ":text",
        "//proto:convert",
        "//proto:gradkv",
    ],
)

cc_library(
    name = "doctor",
    srcs = ["doctor.cc"],
    hdrs = ["doctor.h"],
    deps = [
        ":daemon_calls",
        "//cli/doctor:gather",
        "//cli/doctor:judge",
        "//proto:address",
        "//server",
    ],
)

cc_library(
    name = "launch_folder",
    srcs = ["launch_folder.cc"],
    hdrs = ["launch_folder.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "launch",
    srcs = [
        "launch.cc",
        "launch/daemon_command.cc",
        "launch/daemon_command.h",
    ],
    hdrs = ["launch.h"],
    deps = [
        ":daemon_calls",
        ":daemon_flags",
        ":launch_folder",
        ":launch_parts",
        "//cli/settings",
        "//proto:gradkv",
        "//tensor",
    ],
)

cc_library(
    name = "launch_parts",
    srcs = glob(
        ["launch/*.cc"],
        exclude = ["launch/daemon_command.cc"],
    ),
    hdrs = glob(
        ["launch/*.h"],
        exclude = ["launch/daemon_command.h"],
    ),
    deps = [
        ":daemon_calls",
        ":launch_folder",
        ":signal_set",
        ":text",
        "//proto:credentials",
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
        ":daemon_calls",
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
    srcs = [
        "daemon_calls.cc",
        "knock.cc",
    ],
    hdrs = [
        "daemon_calls.h",
        "knock.h",
    ],
    deps = [
        ":launch_folder",
        "//client:socket_owner",
        "//proto:address",
        "//proto:channel",
        "//proto:credentials",
        "//proto:gradkv_grpc",
        "//proto:resolve",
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
        "//proto:json_string",
        "//proto:printable",
        "@deps//:absl",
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
