"""What the packages say of themselves. Paths are relative to the checkout."""

import re
import sys
from pathlib import Path

if sys.version_info >= (3, 11):  # noqa: UP036 (The backend runs in the user's Python.)
    import tomllib
else:
    import tomli as tomllib

GLIBC_MINOR = 28  # That of the sysroot in environment.yml.

# The wheel has a program, and no extension module.
WHEEL_TAG = f"py3-none-manylinux_2_{GLIBC_MINOR}_x86_64"


def version() -> str:
    [found] = re.findall(r'kVersion\[\] = "(.+)"', Path("proto/version.h").read_text())
    return str(found)


def write_dist_info(parent: Path) -> Path:
    """The wheel's .dist-info folder, without the list of files."""
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {project['name']}",
        f"Version: {version()}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {need}" for need in project["dependencies"]),
    ]
    for extra, needs in project["optional-dependencies"].items():
        fields.append(f"Provides-Extra: {extra}")
        fields += [f'Requires-Dist: {need}; extra == "{extra}"' for need in needs]
    folder = parent / f"gradkv-{version()}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("\n".join(fields) + "\n")
    (folder / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: gradkv\nRoot-Is-Purelib: false\nTag: {WHEEL_TAG}\n"
    )
    return folder
