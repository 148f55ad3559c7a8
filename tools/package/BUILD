load(":package.bzl", "package_folder")

package(default_visibility = ["//tests:__subpackages__"])

filegroup(
    name = "bundling",
    srcs = [
        "bundle.py",
        "metadata.py",
    ],
)

filegroup(
    name = "backend",
    srcs = [
        "backend.py",
        "metadata.py",
        "//:pyproject.toml",
        "//proto:version.h",
    ],
)

# The linker takes from a library only what something calls, so these are given as objects.
# (Bazel 7's cc_shared_library would do that, but drops the link options of @deps.)
filegroup(
    name = "public_objects",
    srcs = [
        "//client",
        "//tensor",
    ],
    output_group = "compilation_outputs",
)

cc_binary(
    name = "libgradkv.so",
    srcs = [
        "debug_mutex.cc",
        ":public_objects",
    ],
    copts = ["-UNDEBUG"],
    linkopts = ["-Wl,--no-undefined"],
    linkshared = True,
    deps = [
        "//client",
        "@deps//:absl",
    ],
)

package_folder(
    name = "archive",
    srcs = [
        "archive.py",
        "gradkv.pc",
        "gradkv-config.cmake",
        "gradkv-config-version.cmake",
        "licenses.py",
        ":bundling",
        "//proto:version.h",
    ],
    flags = {
        ":libgradkv.so": "--client",
        "//deploy:files": "--deploy",
        "//cli:gradkv": "--daemon",
        "//proto:gradkv/v1/gradkv.proto": "--proto",
    },
    headers = ["//client"],
)

package_folder(
    name = "wheel",
    srcs = [
        "licenses.py",
        "wheel.py",
        ":bundling",
        "//:pyproject.toml",
        "//proto:version.h",
    ],
    flags = {
        "//cli:gradkv": "--daemon",
        "//client/python": "--python",
        "//proto:gradkv/v1/gradkv.proto": "--proto",
    },
)
