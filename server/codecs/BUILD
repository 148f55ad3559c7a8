cc_library(
    name = "codecs",
    srcs = [
        "code.h",
        "codecs.cc",
        "loops.cc",
        "loops.h",
        "rounding.cc",
        "top_k.cc",
        "two_bit.cc",
        "two_bit.h",
    ],
    hdrs = ["codecs.h"],
    # Highway includes this file again for each SIMD target.
    textual_hdrs = ["loops.cc"],
    visibility = [
        "//server:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//tensor",
        "//tensor:kernels",
        "//tensor:lanes",
        "@deps//:absl",
    ],
)
