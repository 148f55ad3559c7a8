package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "file_descriptor",
    hdrs = ["file_descriptor.h"],
)

cc_library(
    name = "io",
    srcs = [
        "endpoints.cc",
        "event_loop.cc",
        "local_socket.cc",
        "outbox.cc",
        "poller.cc",
    ],
    hdrs = [
        "endpoints.h",
        "event_loop.h",
        "inquirer.h",
        "local_socket.h",
        "outbox.h",
        "poller.h",
        "stream.h",
    ],
    deps = [
        ":file_descriptor",
        "//proto:address",
        "//proto:peer",
        "//proto:resolve",
        "//server/local",
        "//tensor",
        "@deps//:spdlog",
    ],
)

cc_library(
    name = "grpc",
    srcs = ["grpc_dialer.cc"],
    hdrs = [
        "grpc_dialer.h",
        "grpc_stream.h",
    ],
    deps = [
        ":io",
        "//proto:channel",
        "//proto:gradkv_grpc",
        "//proto:peer_grpc",
    ],
)
