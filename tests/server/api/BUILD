cc_test(
    name = "allowance_test",
    srcs = ["allowance_test.cc"],
    deps = [
        "//server/api",
        "@deps//:gtest_main",
    ],
)
