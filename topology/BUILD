package(default_visibility = [
    "//cli:__subpackages__",
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "topology",
    srcs = [
        "link_matrix.cc",
        "planner.cc",
    ],
    hdrs = [
        "link_matrix.h",
        "planner.h",
    ],
    deps = [
        "//tensor",
        "@deps//:absl",
    ],
)
