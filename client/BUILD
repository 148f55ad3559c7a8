package(default_visibility = ["//tests:__subpackages__"])

cc_library(
    name = "client",
    srcs = [
        "batch_calls.cc",
        "batch_calls.h",
        "batch_root.cc",
        "batch_root.h",
        "bookmarks.cc",
        "bookmarks.h",
        "client.cc",
        "collective_calls.cc",
        "collective_calls.h",
        "gpu_link.cc",
        "gpu_link.h",
        "key_calls.cc",
        "key_calls.h",
        "key_space.cc",
        "key_space.h",
        "lanes.cc",
        "lanes.h",
        "outcome.cc",
        "outcome.h",
        "payload.cc",
        "payload.h",
        "places.cc",
        "places.h",
        "round.cc",
        "round.h",
        "shared_memory.cc",
        "shared_memory.h",
        "step_calls.cc",
        "step_calls.h",
        "table_calls.cc",
        "table_calls.h",
        "transfer.cc",
        "transfer.h",
    ],
    hdrs = [
        "batches.h",
        "client.h",
        "future.h",
        "results.h",
        "steps.h",
        "waiting.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":fork",
        ":session",
        ":settings",
        ":slot_allocator",
        "//client/gpu",
        "//proto:convert",
        "//tensor",
        "//tensor:streaming",
    ],
)

cc_library(
    name = "session",
    srcs = [
        "connection.cc",
        "descriptor_socket.cc",
        "direct_stream.cc",
        "direct_stream.h",
        "elastic_session.cc",
        "hello.cc",
        "refusals.cc",
        "refusals.h",
        "session.cc",
        "stream.cc",
    ],
    hdrs = [
        "connection.h",
        "descriptor_socket.h",
        "elastic_session.h",
        "hello.h",
        "session.h",
        "stream.h",
    ],
    deps = [
        ":fork",
        ":settings",
        ":socket_owner",
        "//proto:channel",
        "//proto:convert",
        "//proto:framed_socket",
        "//proto:gradkv_grpc",
        "//tensor",
    ],
)

cc_library(
    name = "settings",
    srcs = [
        "arguments.cc",
        "settings.cc",
    ],
    hdrs = [
        "arguments.h",
        "options.h",
        "settings.h",
    ],
    deps = [
        "//proto:address",
        "//proto:credentials",
        "//tensor",
        "@deps//:protobuf",
    ],
)

cc_library(
    name = "socket_owner",
    srcs = ["socket_owner.cc"],
    hdrs = ["socket_owner.h"],
    visibility = [
        "//cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto:address",
        "//tensor",
    ],
)

cc_library(
    name = "slot_allocator",
    srcs = ["slot_allocator.cc"],
    hdrs = ["slot_allocator.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "fork",
    srcs = ["fork.cc"],
    hdrs = ["fork.h"],
    visibility = ["//client/gpu:__pkg__"],
    deps = ["@deps//:absl"],
)
