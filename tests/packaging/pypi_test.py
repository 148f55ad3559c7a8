"""Installs that need PyPI. `./dev package --check` runs them, and CI does not."""

import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from tests.packaging.user import User, package

HOURS = 4 * 3600  # For a download of PyTorch, or a build with empty caches.


@pytest.fixture
def user(tmp_path):
    """Has the caller's variables, which may configure pip, less what ./dev has added."""
    added = ["CONDA_PREFIX", "JAVA_HOME", "PYTHONPATH", "LD_LIBRARY_PATH"]
    variables = {name: value for name, value in os.environ.items() if name not in added}
    path = [folder for folder in os.get_exec_path() if not folder.startswith(sys.prefix)]
    user = User(tmp_path, **variables | {"PATH": ":".join(path)})
    user.run('"${PYTHON:-python3}" -m venv venv')
    user.put_on_path(tmp_path / "venv/bin")
    yield user
    shutil.rmtree(tmp_path / "venv")  # pytest would keep its gigabytes.


def install(user, *requirements, **environment):
    user.run('pip install "$@"', *requirements, timeout=HOURS, **environment)
    versions = "python -V; pip -V; pip list --format=freeze | grep -E '^(gr|numpy|proto|torch)'"
    print(f"\n{user.run(versions)}")
    user.check_loads_only(user.home / "venv", "venv/bin/gradkv")


def test_the_wheel_with_the_newest_packages_and_torch(user):
    install(user, f"{package('*.whl')}[torch]")
    user.check_job("numpy_job.py")
    user.check_job("torch_job.py")


def test_the_wheel_with_the_oldest_packages(user):
    needs = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
    install(user, "--only-binary=:all:", package("*.whl"), *(n.replace(">=", "==") for n in needs))
    user.check_job("numpy_job.py")


def test_pip_builds_the_last_commit_and_leaves_nothing_of_bazel(user, tmp_path):
    def output_bases():
        return set(Path(sys.prefix, "share/bazel").glob("*/execroot"))

    before, scratch = output_bases(), tmp_path / "tmp"
    scratch.mkdir()
    install(user, f"git+{Path.cwd().as_uri()}", TMPDIR=str(scratch))
    assert output_bases() == before
    assert not list(scratch.iterdir())
    assert (
        user.attempt('pgrep -f -- "--output_base=$SCRATCH"', SCRATCH=str(scratch)).returncode == 1
    )
    user.check_job("numpy_job.py")
