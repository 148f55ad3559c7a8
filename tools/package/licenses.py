"""Gathers the licences of the environment's packages that a package of gradkv has code from."""

import json
import shutil
import sys
from pathlib import Path

from tools.package.bundle import PREFIX, copy

# Their code is in gradkv's own binaries, and in no library file.
_COMPILED_IN = {"cli11", "cuda-cudart-static_linux-64"}


def add_licenses(libraries: Path, folder: Path) -> None:
    """A folder of texts for each package, and index.txt with their versions."""
    bundled = {f"lib/{library.name}" for library in libraries.iterdir()}
    index = []
    for record in sorted(PREFIX.glob("conda-meta/*.json")):
        package = json.loads(record.read_bytes())
        name, files = package["name"], package["files"]
        if name not in _COMPILED_IN and bundled.isdisjoint(files):
            continue
        kept = PREFIX / "licenses" / record.stem  # By ./dev.
        if kept.exists():
            shutil.copytree(kept, folder / name)
        for file in files:
            if file.startswith("share/licenses/"):
                copy(PREFIX / file, folder / name / Path(file).name)
        if not (folder / name).exists():
            sys.exit(f"{kept} is missing. Delete {PREFIX}, and ./dev will create it anew.")
        index.append(f"{name} {package['version']}: {package['license']}\n")
    (folder / "index.txt").write_text("".join(index))
