cc_test(
    name = "codecs_test",
    size = "small",
    srcs = ["codecs_test.cc"],
    deps = [
        "//server/codecs",
        "//tensor",
        "//tests/tensor:every_target",
        "//tests/tensor:reference",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
