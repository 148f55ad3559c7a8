load("//tools:pytest.bzl", "pytest")

filegroup(
    name = "manual",
    srcs = [
        "manual.py",
        "//:manual",
    ],
    visibility = ["//tests:__subpackages__"],
)

filegroup(
    name = "fixtures",
    srcs = [
        "conftest.py",
        ":manual",
        "//cli:gradkv",
        "//client/python",
        "//tests/cli:conftest.py",
        "//tests/cli:program.py",
    ],
)

# These read any file of the checkout, so Bazel cannot know when a verdict still holds.
[pytest(
    name = name,
    timeout = "long",
    data = [":fixtures"],
    tags = ["external"],
) for name in [
    "flags_test",
    "shell_test",
    "text_test",
]]

pytest(
    name = "python_test",
    data = [
        "stage.py",
        "store_scenes.py",
        "torch_scenes.py",
        ":fixtures",
    ],
)

# Each C++ block of docs/client.md, by a phrase in it.
CPP_BLOCKS = {
    "blocks/fit.cc": "int main",
    "blocks/group.inc": "LastUpdate",
    "blocks/load.inc": "Load(",
    "blocks/share_state.inc": "ShareState(",
    "blocks/steps.inc": "Steps(",
}

[genrule(
    name = "extract_" + file,
    srcs = [
        "extract.py",
        ":manual",
    ],
    outs = [file],
    cmd = "$(location @deps//:bin/python) -B -m tests.docs.extract docs/client.md '%s' >$@" % phrase,
    tools = ["@deps//:bin/python"],
) for file, phrase in CPP_BLOCKS.items()]

cc_binary(
    name = "fit",
    testonly = True,
    srcs = ["blocks/fit.cc"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        "//client",
        "//tensor",
    ],
)

cc_binary(
    name = "scenes",
    testonly = True,
    srcs = ["scenes.cc"] + [file for file in CPP_BLOCKS if file.endswith(".inc")],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        "//client",
        "//tensor",
    ],
)

pytest(
    name = "cpp_test",
    data = CPP_BLOCKS.keys() + [
        ":fit",
        ":fixtures",
        ":scenes",
    ],
)
