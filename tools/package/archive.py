"""Builds the archive: the daemon, and the C++ client with all that a program needs to use it."""

import argparse
import re
import shutil
import tempfile
from pathlib import Path

from tools.package import bundle, licenses, metadata

_PUBLIC_HEADERS = ["client/client.h", "tensor/status.h", "tensor/status_macros.h"]

_TEMPLATES = {
    "gradkv-config.cmake": "lib/cmake/gradkv",
    "gradkv-config-version.cmake": "lib/cmake/gradkv",
    "gradkv.pc": "lib/pkgconfig",
}


def _add_header(name: str, folder: Path) -> None:
    """With those that it includes and that are not there yet."""
    if not (folder / name).exists():
        bundle.copy(Path(name), folder / name)
        for included in re.findall(r'^#include "(.+?)"', Path(name).read_text(), re.MULTILINE):
            _add_header(included, folder)


def _add_headers(folder: Path) -> None:
    shutil.copytree(bundle.PREFIX / "include/absl", folder / "absl")
    for header in _PUBLIC_HEADERS:
        _add_header(header, folder)


def _add_client(built: Path, lib: Path) -> None:
    bundled = lib / "gradkv"
    # The options are plain structs, so no two releases have the same ABI.
    client = lib / f"libgradkv.so.{metadata.version()}"
    bundle.add_binary(built, client, bundled)
    bundle.set_soname(client)

    # The headers call Abseil, so -lgradkv finds a linker script that brings it along.
    abseil = sorted(file.name for file in bundle.PREFIX.glob("lib/libabsl_*.so.*"))
    for name in abseil:
        bundle.add_library(name, bundled)
    lines = "".join(f"  {name}\n" for name in abseil)
    (lib / "libgradkv.so").write_text(f"INPUT({client.name} AS_NEEDED(\n{lines}))\n")

    # An older compiler's own libstdc++ lacks symbols that the libraries use.
    (bundled / "libstdc++.so").symlink_to("libstdc++.so.6")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["--out", "--daemon", "--client", "--proto"]:
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--deploy", type=Path, nargs="+", required=True)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch) / f"gradkv-{metadata.version()}-linux-x86_64"
        bundle.add_binary(args.daemon, root / "bin/gradkv", root / "lib/gradkv")
        _add_client(args.client, root / "lib")
        _add_headers(root / "include/gradkv")
        for name, folder in _TEMPLATES.items():
            text = Path("tools/package", name).read_text()
            (root / folder).mkdir(parents=True, exist_ok=True)
            (root / folder / name).write_text(text.replace("@VERSION@", metadata.version()))
        for file in [args.proto, *args.deploy]:
            bundle.copy(file, root / "share/gradkv" / file)
        licenses.add_licenses(root / "lib/gradkv", root / "share/gradkv/licenses")
        bundle.write_tar(root, args.out / f"{root.name}.tar.gz")


if __name__ == "__main__":
    main()
