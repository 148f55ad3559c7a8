package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "daemon",
    srcs = [
        "daemon.cc",
        "daemon_links.cc",
        "elastic_run.cc",
        "elastic_runs.cc",
        "job.cc",
        "kept_run.cc",
        "machinery.cc",
    ],
    hdrs = [
        "daemon.h",
        "elastic_run.h",
        "elastic_runs.h",
        "fixed_seat.h",
        "job.h",
        "kept_run.h",
        "machinery.h",
        "seat.h",
    ],
    deps = [
        "//server/cluster",
        "//server/exchange",
        "//server/io",
        "//server/local",
        "//server/protocol",
        "@deps//:spdlog",
    ],
)

cc_library(
    name = "server",
    srcs = [
        "config.cc",
        "part_settings.cc",
        "part_settings.h",
        "server.cc",
    ],
    hdrs = [
        "config.h",
        "server.h",
    ],
    visibility = [
        "//cli:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":daemon",
        "//proto:address",
        "//proto:credentials",
        "//proto:version",
        "//server/api",
        "//server/cluster",
        "//server/cluster/etcd",
        "//server/cluster/etcd:config",
        "//server/io:grpc",
        "//server/local:options",
        "//server/monitoring",
        "//topology:machine",
        "@deps//:spdlog",
    ],
)
