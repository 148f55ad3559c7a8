package(default_visibility = [
    "//cli:__subpackages__",
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "read",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//tensor",
        "//topology:machine",
        "@deps//:absl",
        "@deps//:pugixml",
    ],
)
