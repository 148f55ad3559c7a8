package(default_visibility = [
    "//cli:__subpackages__",
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "live",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//device:cuda",
        "//tensor",
        "//topology:machine",
        "@deps//:absl",
        "@deps//:nvml_header",
    ],
)
