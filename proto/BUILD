load("//tools:proto.bzl", "cc_proto")

package(default_visibility = [
    "//cli:__subpackages__",
    "//client:__subpackages__",
    "//server:__subpackages__",
    "//tests:__subpackages__",
    "//tools/package:__pkg__",
])

exports_files([
    "gradkv/v1/gradkv.proto",
    "version.h",
])

cc_proto(
    name = "gradkv",
    src = "gradkv/v1/gradkv.proto",
)

cc_proto(
    name = "checkpoint",
    src = "gradkv/v1/checkpoint.proto",
    imports = ["gradkv/v1/gradkv.proto"],
    deps = [":gradkv"],
)

cc_proto(
    name = "peer",
    src = "gradkv/v1/peer.proto",
    imports = [
        "gradkv/v1/checkpoint.proto",
        "gradkv/v1/gradkv.proto",
    ],
    deps = [
        ":checkpoint",
        ":gradkv",
    ],
)

cc_proto(
    name = "etcd",
    src = "etcd/etcd.proto",
)

cc_proto(
    name = "health",
    src = "health/health.proto",
)

cc_library(
    name = "convert",
    srcs = [
        "convert.cc",
        "convert_rule.cc",
    ],
    hdrs = [
        "convert.h",
        "convert_rule.h",
    ],
    deps = [
        ":gradkv",
        "//tensor",
    ],
)

cc_library(
    name = "address",
    srcs = ["address.cc"],
    hdrs = ["address.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "resolve",
    srcs = ["resolve.cc"],
    hdrs = ["resolve.h"],
    deps = [":address"],
)

cc_library(
    name = "printable",
    srcs = ["printable.cc"],
    hdrs = ["printable.h"],
    deps = [
        "@deps//:absl",
        "@deps//:protobuf",
    ],
)

cc_library(
    name = "json_string",
    srcs = ["json_string.cc"],
    hdrs = ["json_string.h"],
    deps = ["@deps//:protobuf"],
)

cc_library(
    name = "read_file",
    srcs = ["read_file.cc"],
    hdrs = ["read_file.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "version",
    hdrs = ["version.h"],
)

cc_library(
    name = "credentials",
    srcs = ["credentials.cc"],
    hdrs = ["credentials.h"],
    deps = [
        ":read_file",
        "//tensor",
        "@deps//:absl",
        "@deps//:crypto",
    ],
)

cc_library(
    name = "channel",
    srcs = ["channel.cc"],
    hdrs = ["channel.h"],
    deps = [
        ":address",
        ":credentials",
        ":version",
        "@deps//:grpc",
    ],
)

cc_library(
    name = "framed_socket",
    srcs = ["framed_socket.cc"],
    hdrs = ["framed_socket.h"],
    deps = [
        "@deps//:absl",
        "@deps//:protobuf",
    ],
)
