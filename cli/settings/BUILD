cc_library(
    name = "settings",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto:read_file",
        "//tensor",
        "@deps//:absl",
    ],
)
