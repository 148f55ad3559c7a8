cc_test(
    name = "server_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//proto:convert",
        "//server/batches",
        "//server/io",
        "//server/local",
        "//server/protocol",
        "@deps//:gtest_main",
    ],
)
