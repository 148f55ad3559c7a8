"""Makes the environment's programs run without it. Needs the environment's Python."""

import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from tools.package.metadata import GLIBC_MINOR

PREFIX = Path(sys.prefix).resolve()

_GLIBC = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv))\.so\.\d")


def _run(tool: str, *arguments: str | Path) -> str:
    return subprocess.check_output([PREFIX / "bin" / tool, *arguments], text=True)


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    target.chmod(target.stat().st_mode | 0o200)


def _copy_binary(source: Path, target: Path) -> None:
    copy(source, target)
    _run("x86_64-conda-linux-gnu-strip", "--strip-unneeded", target)
    content = target.read_bytes()
    if any(int(minor) > GLIBC_MINOR for minor in re.findall(rb"\0GLIBC_2\.(\d+)", content)):
        sys.exit(f"{source} needs a glibc newer than 2.{GLIBC_MINOR}, which the packages promise")
    # OpenSSL and gRPC read settings and modules from the folder that they were installed in. On
    # another machine anyone might own that path, so it becomes one where no file can be.
    prefix = bytes(PREFIX)
    target.write_bytes(content.replace(prefix, b"/dev/null".ljust(len(prefix), b"/")))


def add_library(name: str, folder: Path) -> None:
    """One of the environment's, with all that it needs. They look for each other in one folder."""
    if not (folder / name).exists():
        _copy_binary(PREFIX / "lib" / name, folder / name)
        add_needs(folder / name, folder)


def add_needs(binary: Path, folder: Path) -> None:
    """All the libraries that it loads but glibc's, which must be the machine's."""
    for name in _run("patchelf", "--print-needed", binary).split():
        if not _GLIBC.fullmatch(name):
            add_library(name, folder)


def add_binary(source: Path, target: Path, libraries: Path) -> None:
    """Copies a program or library of this project, and what it loads to `libraries`."""
    _copy_binary(source, target)
    add_needs(target, libraries)
    # An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, where other builds may be.
    relative = libraries.relative_to(target.parent, walk_up=True)
    _run("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{relative}", target)


def set_soname(library: Path) -> None:
    _run("patchelf", "--set-soname", library.name, library)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    mode = 0o755 if member.mode & 0o100 else 0o644
    return member.replace(uid=0, gid=0, uname="", gname="", mode=mode, deep=False)


def write_tar(root: Path, archive: Path) -> None:
    with tarfile.open(archive, "w:gz", compresslevel=6) as packed:
        packed.add(root, root.name, filter=_anonymous)
