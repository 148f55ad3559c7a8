cc_test(
    name = "client_test",
    size = "small",
    srcs = [
        "settings_test.cc",
        "slot_allocator_test.cc",
    ],
    deps = [
        "//client:settings",
        "//client:slot_allocator",
        "@deps//:gtest_main",
    ],
)
