package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "exchange",
    srcs = ["peer_links.cc"],
    hdrs = ["peer_links.h"],
    deps = [
        "//proto:convert",
        "//server/io",
        "//server/protocol",
    ],
)
