"""Builds the wheel: the Python client and the daemon."""

import argparse
import base64
import hashlib
import shutil
import tempfile
import zipfile
from pathlib import Path

from tools.package import bundle, licenses, metadata


def _write_wheel(root: Path, dist_info: Path, wheel: Path) -> None:
    record = []
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as packed:
        for file in sorted(filter(Path.is_file, root.rglob("*"))):
            content, name = file.read_bytes(), file.relative_to(root)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            record.append(f"{name},sha256={digest.decode()},{len(content)}\n")
            packed.write(file, name)
        listing = f"{dist_info.name}/RECORD"
        packed.writestr(listing, "".join(record) + f"{listing},,\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["--out", "--daemon", "--proto"]:
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--python", nargs="+", required=True)
    args = parser.parse_args()
    release = f"gradkv-{metadata.version()}"

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        sources = {file.rpartition("client/python/")[2]: file for file in args.python}
        for place, file in (sources | {"gradkv/v1/gradkv.proto": args.proto}).items():
            (root / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, root / place)  # Without the x bit of generated files.

        # Installers put this folder's files at their prefix, so the daemon is on PATH and needs no
        # Python to find its libraries. They are not in lib/, which `pip install --target` drops.
        prefix = root / f"{release}.data/data"
        libraries = prefix / "libexec/gradkv"
        bundle.add_binary(args.daemon, prefix / "bin/gradkv", libraries)

        dist_info = metadata.write_dist_info(root)
        licenses.add_licenses(libraries, dist_info / "licenses")
        _write_wheel(root, dist_info, args.out / f"{release}-{metadata.WHEEL_TAG}.whl")


if __name__ == "__main__":
    main()
