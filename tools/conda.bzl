"""Exposes the active conda environment's libraries and compilers as @deps//:NAME."""

# Target name -> pkg-config modules.
_LIBRARIES = {
    "absl": ["absl_" + name for name in [
        "btree",
        "check",
        "cleanup",
        "cord",
        "crc32c",
        "flat_hash_map",
        "flat_hash_set",
        "random_random",
        "status",
        "statusor",
        "str_format",
        "strings",
        "synchronization",
        "time",
    ]],
    "absl_log": ["absl_log_globals", "absl_log_initialize", "absl_log_sink_registry"],
    "cli11": ["CLI11"],
    "crypto": ["libcrypto"],
    "grpc": ["grpc++", "protobuf"],
    "gtest_main": ["gmock_main"],
    "highs": ["highs"],
    "highway": ["libhwy"],
    "prometheus": ["prometheus-cpp-pull"],
    "protobuf": ["protobuf"],
    "pugixml": ["pugixml"],
    "spdlog": ["spdlog"],
}

_BUILD = """
package(default_visibility = ["//visibility:public"])
exports_files(["bin/" + program for program in [
    "clang-tidy", "cmake", "grpc_cpp_plugin", "grpcurl", "nvcc", "patchelf", "protoc", "python",
    "shellcheck",
]])
cc_library(
    name = "cuda",
    srcs = ["cuda/lib/libcudart_static.a"],
    hdrs = glob(["cuda/include/**"]),
    includes = ["cuda/include"],
    linkopts = ["-ldl", "-lrt", "-pthread"],
)
cc_library(name = "cuda_header", hdrs = ["cuda/include/cuda.h"], includes = ["cuda/include"])
cc_library(name = "grpc_reflection", linkopts = ["-lgrpc++_reflection"], deps = [":grpc"])
cc_library(name = "nvml_header", hdrs = ["cuda/include/nvml.h"], includes = ["cuda/include"])
"""

_LIBRARY = "cc_library(name = %r, hdrs = glob(%r), includes = %r, defines = %r, linkopts = %r)"

def _pkg_config(ctx, prefix, flag, modules):
    result = ctx.execute(
        [prefix + "/bin/pkg-config", flag] + modules,
        environment = {"PKG_CONFIG_PATH": prefix + "/lib/pkgconfig:" + prefix + "/share/pkgconfig"},
    )
    if result.return_code != 0:
        fail(result.stderr)
    return [word for word in result.stdout.strip().split(" ") if word]

def _conda_libraries(ctx):
    prefix = ctx.getenv("CONDA_PREFIX") or fail("Activate the project's conda environment first.")
    ctx.symlink(prefix + "/bin", "bin")
    ctx.symlink(prefix + "/include", "include")
    ctx.symlink(prefix + "/targets/x86_64-linux", "cuda")
    build = [_BUILD]
    for name, modules in _LIBRARIES.items():
        cflags = _pkg_config(ctx, prefix, "--cflags", modules)

        # The environment's compiler searches include/ by itself, but not the folders below it.
        includes = [w[len("-I" + prefix + "/"):] for w in cflags if w.startswith("-I" + prefix + "/include/")]
        build.append(_LIBRARY % (
            name,
            [folder + "/**" for folder in includes],
            includes,
            [w[2:] for w in cflags if w.startswith("-D")],
            _pkg_config(ctx, prefix, "--libs", modules) + ["-Wl,-rpath," + prefix + "/lib"],
        ))
    ctx.file("BUILD", "\n".join(build))

conda_libraries = repository_rule(implementation = _conda_libraries, local = True)
