package(default_visibility = [
    "//server:__subpackages__",
    "//tests:__subpackages__",
])

# No gRPC, thread or clock, so that a seeded simulation can drive it.
cc_library(
    name = "protocol",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    deps = [
        "//proto:convert",
        "//proto:peer",
        "//proto:version",
        "//server/batches",
        "//server/checkpoint",
        "//server/codecs",
        "//server/local:pass",
        "//server/rows",
        "//server/store",
        "//tensor",
        "//tensor:kernels",
        "//tensor:stepper",
    ],
)
