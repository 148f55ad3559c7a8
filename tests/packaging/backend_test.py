"""`pip install .` where it cannot build. pypi_test.py has it build."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.packaging.user import VERSION, User

FILES = [
    "dev",
    "environment.yml",
    "proto/version.h",
    "pyproject.toml",
    "tools/package/backend.py",
    "tools/package/metadata.py",
]


@pytest.fixture
def user(tmp_path):
    """Has a checkout, no environment, and only the programs that ./dev starts with."""
    for file in FILES:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / file)
    for folder in ["bin", "tmp"]:
        (tmp_path / folder).mkdir()
    for tool in ["bash", "cut", "dirname", "readlink", "sed", "sha256sum"]:
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    return User(tmp_path, PATH=str(tmp_path / "bin"), TMPDIR=str(tmp_path / "tmp"))


def test_gives_the_metadata_with_no_build(user):
    plan = user.run('"$1" -m pip install --no-index --dry-run .', sys.executable)
    assert f"Would install gradkv-{VERSION}" in plan


def test_says_that_conda_is_missing_and_leaves_nothing(user):
    done = user.attempt('"$1" -m pip wheel --no-index --no-deps .', sys.executable)
    assert done.returncode != 0
    assert "install micromamba, mamba or conda first" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(Path(user.environment["TMPDIR"]).iterdir())
