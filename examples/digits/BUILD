package(default_visibility = ["//tests:__subpackages__"])

cc_library(
    name = "model",
    srcs = [
        "digits.cc",
        "network.cc",
    ],
    hdrs = [
        "digits.h",
        "network.h",
    ],
    deps = [
        "//tensor",
        "@deps//:absl",
    ],
)

cc_binary(
    name = "train",
    srcs = [
        "check.cc",
        "check.h",
        "train.cc",
    ],
    deps = [
        ":model",
        "//client",
        "//tensor",
        "@deps//:absl",
    ],
)

genrule(
    name = "data",
    srcs = ["export_digits.py"],
    outs = ["digits.txt"],
    cmd = "$(location @deps//:bin/python) $< >$@",
    tools = ["@deps//:bin/python"],
)

sh_binary(
    name = "demo",
    srcs = ["demo.sh"],
    data = [
        "digits.txt",
        ":train",
        "//cli:gradkv",
        "//examples/topologies:four_gpus.txt",
    ],
)
