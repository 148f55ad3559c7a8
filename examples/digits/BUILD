package(default_visibility = ["//tests:__subpackages__"])

cc_library(
    name = "model",
    srcs = [
        "check.cc",
        "digits.cc",
        "network.cc",
    ],
    hdrs = [
        "check.h",
        "digits.h",
        "network.h",
        "recipe.h",
    ],
    deps = [
        "//tensor",
        "@deps//:absl",
    ],
)

[cc_binary(
    name = name,
    srcs = [name + ".cc"],
    deps = [
        ":model",
        "//client",
        "//tensor",
        "@deps//:absl",
    ],
) for name in [
    "elastic",
    "train",
]]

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

sh_binary(
    name = "elastic_demo",
    srcs = ["elastic_demo.sh"],
    data = [
        "digits.txt",
        ":elastic",
        "//cli:gradkv",
    ],
)
