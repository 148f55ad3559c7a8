package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "call_record",
    hdrs = ["call_record.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "monitoring",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["call_record.h"],
    ),
    deps = [
        ":call_record",
        "//proto:convert",
        "//proto:json_string",
        "//proto:printable",
        "//server:daemon",
        "//server/io",
        "//server/protocol",
        "@deps//:prometheus",
        "@deps//:spdlog",
    ],
)
