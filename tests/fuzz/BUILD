# The time goes to the code under test, and these compile much faster without optimization.
QUICK = [
    "-O0",
    "-U_FORTIFY_SOURCE",
]

cc_library(
    name = "fuzzers",
    testonly = True,
    srcs = glob(
        ["*.cc"],
        exclude = [
            "*_test.cc",
            "main.cc",
        ],
    ),
    hdrs = glob(["*.h"]),
    copts = QUICK,
    data = glob(["seeds/*"]) + [
        "//examples/topologies:dgx1_v100.txt",
        "//examples/topologies:four_gpus.txt",
        "//tests/data:format_1",
        "//tests/data:format_2",
    ],
    # See campaign.cc.
    linkopts = ["-Wl,--wrap=_Znwm,--wrap=_Znam"],
    deps = [
        "//client:session",
        "//proto:channel",
        "//proto:convert",
        "//proto:gradkv_grpc",
        "//server",
        "//server/checkpoint",
        "//topology:machine",
        "//topology/plan",
        "//topology/read",
    ],
)

cc_binary(
    name = "fuzz",
    testonly = True,
    srcs = ["main.cc"],
    copts = QUICK,
    deps = [
        ":fuzzers",
        "@deps//:cli11",
        "@deps//:spdlog",
    ],
)

cc_test(
    name = "fuzz_test",
    srcs = glob(["*_test.cc"]),
    copts = QUICK,
    deps = [
        ":fuzzers",
        "//server/api",
        "@deps//:gtest_main",
        "@deps//:spdlog",
    ],
)
