cc_test(
    name = "rows_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//server/rows",
        "//server/store:memory_budget",
        "//tensor",
        "//tensor:kernels",
        "//tensor:stepper",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
