"""Packs the archive of `./dev gpu-check`. Run it with the environment's Python.

Usage: python -m tests.gpu.pack ARCHIVE PLACE=FILE...
"""

import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from tools.package import bundle

PACKAGES = Path(sysconfig.get_path("purelib")).resolve()


def add_python_packages(root):
    without_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        PACKAGES / "google/protobuf", root / "python/google/protobuf", ignore=without_caches
    )
    # At the same depth as in the environment, where its extensions look for lib/.
    grpc = root / PACKAGES.relative_to(bundle.PREFIX) / "grpc"
    shutil.copytree(PACKAGES / "grpc", grpc, ignore=without_caches)
    for extension in grpc.rglob("*.so"):
        bundle.add_needs(extension, root / "lib")


def main(archive, *placements):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch) / "gradkv-gpu-check"
        for placement in placements:
            place, file = placement.split("=")
            if place.startswith("bin/"):
                bundle.add_binary(Path(file), root / place, root / "lib")
            else:
                bundle.copy(Path(file), root / place)
        add_python_packages(root)
        bundle.write_tar(root, Path(archive))


if __name__ == "__main__":
    main(*sys.argv[1:])
