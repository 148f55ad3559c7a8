cc_test(
    name = "client_test",
    size = "small",
    srcs = [
        "credentials_test.cc",
        "framed_socket_test.cc",
        "settings_test.cc",
        "slot_allocator_test.cc",
        "socket_owner_test.cc",
    ],
    deps = [
        "//client:settings",
        "//client:slot_allocator",
        "//client:socket_owner",
        "//proto:credentials",
        "//proto:framed_socket",
        "//proto:gradkv",
        "@deps//:crypto",
        "@deps//:gtest_main",
    ],
)
