cc_test(
    name = "elastic_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//proto:convert",
        "//server/batches",
        "//server/protocol",
        "//server/store",
        "//tests/server:calls",
        "@deps//:gtest_main",
    ],
)
