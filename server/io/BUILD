package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "io",
    srcs = [
        "endpoints.cc",
        "event_loop.cc",
    ],
    hdrs = [
        "endpoints.h",
        "event_loop.h",
        "file_descriptor.h",
        "stream.h",
    ],
    deps = [
        "//proto:address",
        "//proto:peer",
        "//server/local",
        "//tensor",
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
        "//proto:peer_grpc",
    ],
)
