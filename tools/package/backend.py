"""The build backend (PEP 517) behind `pip install .`. It has ./dev build the wheel."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.package import metadata


class UnsupportedOperation(Exception):
    """Front ends know it by this name."""


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("gradkv has no source distribution. Build a wheel.")


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    """Lets pip refuse an old Python or conflicting dependencies before the long build."""
    return metadata.write_dist_info(Path(metadata_directory)).name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        sys.exit(f"gradkv needs Linux on x86-64, and this is {platform.platform()}.")
    # pip isolates a build through PYTHONPATH, which would hide conda's own modules from it.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # pip's clone is temporary, so Bazel keeps no server and no output but the disk cache.
    with tempfile.TemporaryDirectory(prefix="gradkv-build-") as output:
        bazel = ["./dev", "bazel", "--batch", f"--output_base={output}"]
        build = ["build", "--experimental_convenience_symlinks=ignore", "//tools/package:wheel"]
        if subprocess.run(bazel + build, env=environment, stdin=subprocess.DEVNULL).returncode:
            sys.exit("gradkv: ./dev could not build the wheel. The lines above say why.")
        [wheel] = Path(output).glob("execroot/*/bazel-out/*/bin/tools/package/wheel/*.whl")
        shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
    return wheel.name
