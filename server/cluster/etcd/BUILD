package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "config",
    srcs = ["config.cc"],
    hdrs = ["config.h"],
    deps = [
        "//proto:address",
        "//tensor",
        "@deps//:absl",
    ],
)

cc_library(
    name = "etcd",
    srcs = [
        "connection.cc",
        "connection.h",
        "etcd_membership.cc",
        "mirror.cc",
        "mirror.h",
    ],
    hdrs = ["etcd_membership.h"],
    deps = [
        ":config",
        "//proto:etcd",
        "//proto:etcd_grpc",
        "//server/cluster:membership",
        "//server/io",
        "//server/io:grpc",
    ],
)
