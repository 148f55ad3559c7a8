package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "batches",
    srcs = ["order.cc"],
    hdrs = ["order.h"],
    deps = [
        "//proto:gradkv",
        "//tensor",
    ],
)
