package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "api",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//device:cuda",
        "//proto:convert",
        "//proto:framed_socket",
        "//proto:gradkv_grpc",
        "//proto:health",
        "//proto:peer_grpc",
        "//proto:version",
        "//server:daemon",
        "//server/io",
        "//server/io:grpc",
        "//server/local",
        "//server/monitoring:call_record",
        "//server/protocol",
        "@deps//:crypto",
        "@deps//:grpc_reflection",
    ],
)
