"""The archive, unpacked elsewhere, on a machine that shows it no GPU."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

from tests.gpu.table import run_check, write_program

ARCHIVE = Path("tests/gpu/gradkv-gpu-check.tar.gz")
GLIBC = r"(linux-vdso|ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv))\.so"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with a space")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder / "gradkv-gpu-check"


@pytest.fixture
def check(unpacked, tmp_path):
    return lambda *arguments, **environment: run_check(
        unpacked, tmp_path, *arguments, CUDA_VISIBLE_DEVICES="", **environment
    )


def python_without(tmp_path, *packages):
    """The environment's Python, with all its packages but these."""
    site = tmp_path / "site"
    site.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if package.name not in packages:
            (site / package.name).symlink_to(package)
    script = f'PYTHONPATH="$PYTHONPATH:{site}" exec {sys.executable} -S "$@"'
    return write_program(tmp_path / "python", script)


def test_is_under_40_mb():
    assert ARCHIVE.stat().st_size < 40_000_000


def test_needs_only_an_old_glibc(unpacked):
    for file in [*unpacked.glob("bin/*"), *unpacked.glob("lib/**/*.so*")]:
        loaded = subprocess.check_output([shutil.which("ldd"), file], env={}, text=True)
        for line in loaded.splitlines():
            assert str(unpacked) in line or re.search(GLIBC, line) or "static" in line, file
        needed = re.findall(rb"\0GLIBC_2\.(\d+)", file.read_bytes())
        assert max(map(int, needed), default=0) <= 28, file


def test_gpu_rows_are_skipped_and_the_others_run_with_its_own_grpc_and_protobuf(check, tmp_path):
    table = check(PYTHON=python_without(tmp_path, "grpc", "google"))
    assert table.results.pop("cpu") == table.results.pop("cpu-torch") == "passed"
    assert set(table.results.values()) == {"skipped"}
    assert all("CUDA finds no GPU" in table.details[name] for name in table.results)
    assert (table.summary, table.code) == ("2 passed, 0 failed, 18 skipped", 0)


def test_says_what_python_lacks(check, tmp_path):
    table = check("cpu-torch", PYTHON=python_without(tmp_path, "torch"))
    assert table.results == {"cpu-torch": "skipped"}
    assert "No module named 'torch'" in table.details["cpu-torch"]
    assert "set PYTHON" in check("cpu-torch", PYTHON="/no/python").details["cpu-torch"]


def test_a_row_that_hangs_fails_in_time(check, tmp_path):
    hangs = write_program(tmp_path / "python", "exec sleep 600")
    table = check("--seconds", "3", "cpu-torch", PYTHON=hangs)
    assert (table.results, table.code) == ({"cpu-torch": "FAILED"}, 1)
    assert re.fullmatch("no result in . s|not run.*", table.details["cpu-torch"])


@pytest.mark.parametrize("arguments", [["nosuchrow"], ["--mib"], ["--mib", "0"], [""]])
def test_refuses_bad_arguments(check, arguments):
    table = check(*arguments)
    assert (table.results, table.code) == ({}, 2)
