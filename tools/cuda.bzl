"""Compiles CUDA source with the environment's nvcc."""

# Machine code runs on later GPUs of the same major version, so one for each covers Pascal to
# Blackwell. The driver compiles the last one's PTX for anything newer.
_ARCHITECTURES = [60, 70, 80, 90, 100, 120]

_FLAGS = [
    "-std=c++20",
    "-I.",
    "-Xcompiler -fPIC",
    "--fmad=false",  # The host does not fuse a multiply and an add, and the bits must agree.
    "-Wno-deprecated-gpu-targets",
    "-gencode arch=compute_{0},code=compute_{0}".format(_ARCHITECTURES[-1]),
] + ["-gencode arch=compute_{0},code=sm_{0}".format(a) for a in _ARCHITECTURES]

def cuda_object(name, src, hdrs):
    """An object file for the `srcs` of a cc_library that depends on @deps//:cuda.

    Args:
      name: The target's name.
      src: One .cu file.
      hdrs: Every header of this project that it includes.
    """
    native.genrule(
        name = name,
        srcs = [src] + hdrs,
        outs = [name + ".pic.o"],
        # Left to itself, nvcc mixes the system's host compiler with the environment's.
        cmd = "bin=$$(dirname $$(realpath $(location @deps//:bin/nvcc))) && " +
              "$$bin/nvcc -ccbin $$bin/g++ {} -c $(location {}) -o $@".format(" ".join(_FLAGS), src),
        tools = ["@deps//:bin/nvcc"],
    )
