cc_library(
    name = "calls",
    testonly = True,
    srcs = ["calls.cc"],
    hdrs = ["calls.h"],
    visibility = [":__subpackages__"],
    deps = [
        "//proto:convert",
        "//server/local",
        "//server/protocol",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "server_test",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["calls.*"],
    ),
    deps = [
        ":calls",
        "//proto:convert",
        "//server/batches",
        "//server/cluster",
        "//server/exchange",
        "//server/io",
        "//server/protocol",
        "@deps//:gtest_main",
    ],
)
