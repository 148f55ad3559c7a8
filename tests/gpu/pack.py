"""Packs the archive of `./dev gpu-check`. Run it with the environment's Python.

Usage: pack.py ARCHIVE PLACE=FILE...
"""

import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

PREFIX = Path(sys.prefix).resolve()
PACKAGES = Path(sysconfig.get_path("purelib")).resolve()


def binutil(name, *arguments):
    program = PREFIX / "bin" / f"x86_64-conda-linux-gnu-{name}"
    return subprocess.run([program, *arguments], check=True, stdout=subprocess.PIPE).stdout


def dynamic_entries(file, tag):
    return re.findall(rb"\(%b\).*\[(.*)\]" % tag, binutil("readelf", "--dynamic", file))


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    target.chmod(target.stat().st_mode | 0o200)


def relocate(program):
    """Points its RPATH at the archive. That comes before LD_LIBRARY_PATH, and no child gets it."""
    binutil("strip", program)
    [old] = dynamic_entries(program, b"RPATH")
    new = b"$ORIGIN/../lib".ljust(len(old), b"\0")
    program.write_bytes(program.read_bytes().replace(old + b"\0", new + b"\0"))


def add_libraries(file, folder):
    """All that it needs from the environment. The rest is glibc, which must be the machine's."""
    for name in map(bytes.decode, dynamic_entries(file, b"NEEDED")):
        if (PREFIX / "lib" / name).exists() and not (folder / name).exists():
            copy(PREFIX / "lib" / name, folder / name)
            binutil("strip", "--strip-unneeded", folder / name)
            add_libraries(folder / name, folder)


def add_python_packages(root):
    without_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        PACKAGES / "google/protobuf", root / "python/google/protobuf", ignore=without_caches
    )
    # At the same depth as in the environment, where its extensions look for lib/.
    grpc = root / PACKAGES.relative_to(PREFIX) / "grpc"
    shutil.copytree(PACKAGES / "grpc", grpc, ignore=without_caches)
    for extension in grpc.rglob("*.so"):
        add_libraries(extension, root / "lib")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(archive, *placements):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch) / "gradkv-gpu-check"
        for placement in placements:
            place, file = placement.split("=")
            copy(file, root / place)
        for program in (root / "bin").iterdir():
            relocate(program)
            add_libraries(program, root / "lib")
        add_python_packages(root)
        with tarfile.open(archive, "w:gz", compresslevel=6) as packed:
            packed.add(root, root.name, filter=anonymous)


if __name__ == "__main__":
    main(*sys.argv[1:])
