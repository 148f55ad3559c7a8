package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "pass",
    hdrs = [
        "local_pass.h",
        "local_reducer.h",
    ],
    deps = [
        "//tensor",
        "@deps//:absl",
    ],
)

cc_library(
    name = "options",
    hdrs = ["local_options.h"],
    deps = [
        "//topology:machine",
        "@deps//:absl",
    ],
)

cc_library(
    name = "local",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "local_options.h",
            "local_pass.h",
            "local_reducer.h",
        ],
    ),
    deps = [
        ":options",
        ":pass",
        "//device",
        "//device:cuda",
        "//tensor",
        "//tensor:kernels",
        "//tensor:streaming",
        "//topology:machine",
        "//topology/live",
        "//topology/plan",
        "@deps//:absl",
    ],
)
