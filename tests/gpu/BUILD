load("//tools:pytest.bzl", "pytest")

package(default_testonly = True)

cc_library(
    name = "checks",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//client",
        "//device",
        "//device:cuda",
        "//server",
        "//server/local",
        "//tests/device:finish",
        "//tests/tensor:reference",
        "@deps//:absl",
        "@deps//:cuda",
    ],
    alwayslink = True,
)

cc_binary(
    name = "gpu_checks",
    deps = [":checks"],
)

cc_binary(
    name = "gpu_checks_on_doubles",
    deps = [
        ":checks",
        "//tests/device:cuda_on_doubles",
    ],
)

# By their place in the archive.
PACKED = {
    "bin/device_test": "//tests/device:device_test",
    "bin/gpu_checks": ":gpu_checks",
    "bin/gradkv": "//cli:gradkv",
    "check": "check",
    "dgx1_v100.txt": "//examples/topologies:dgx1_v100.txt",
    "pcie_only.txt": "pcie_only.txt",
    "rows": "rows",
    "torch_check.py": "torch_check.py",
}

genrule(
    name = "archive",
    srcs = PACKED.values() + ["//client/python"],
    outs = ["gradkv-gpu-check.tar.gz"],
    cmd = " ".join(
        ["$(location @deps//:bin/python) -B -m tests.gpu.pack $@"] +
        ["%s=$(location %s)" % placement for placement in PACKED.items()] + [
            "$$(for f in $(locations //client/python); do echo python/$${f##*client/python/}=$$f; done)",
        ],
    ),
    tools = [
        "pack.py",
        "//tools/package:bundling",
        "@deps//:bin/python",
    ],
)

pytest(
    name = "archive_test",
    data = [
        "table.py",
        ":archive",
    ],
)

pytest(
    name = "on_doubles_test",
    data = [
        "check",
        "pcie_only.txt",
        "rows",
        "table.py",
        ":gpu_checks_on_doubles",
        "//examples/topologies:dgx1_v100.txt",
        "//tests/device:device_on_doubles_test",
        "//tests/device:gradkv_on_doubles",
        "//tests/doubles:libnvidia-ml.so.1",
        "//tests/doubles:libraries",
    ],
)
