"""The archive's script and programs on simulated GPUs, where they must pass and be able to fail."""

import re
import sys
from pathlib import Path

import pytest

from tests.gpu.table import run_check, write_program

FILES = {
    "check": "tests/gpu/check",
    "pcie_only.txt": "tests/gpu/pcie_only.txt",
    "rows": "tests/gpu/rows",
    "dgx1_v100.txt": "examples/topologies/dgx1_v100.txt",
    "bin/device_test": "tests/device/device_on_doubles_test",
    "bin/gradkv": "tests/device/gradkv_on_doubles",
    "bin/gpu_checks": "tests/gpu/gpu_checks_on_doubles",
}
DOUBLES = Path("tests/doubles").absolute()


@pytest.fixture
def check(tmp_path):
    (tmp_path / "bin").mkdir()
    for place, file in FILES.items():
        (tmp_path / place).symlink_to(Path(file).absolute())

    def run(row, fail="", gpus=1, **environment):
        doubles = {
            "LD_LIBRARY_PATH": DOUBLES,
            "GRADKV_DOUBLE_GPUS": gpus,
            "GRADKV_DOUBLE_FAIL": fail,
        }
        table = run_check(tmp_path, tmp_path, "--mib", "4", row, **(doubles | environment))
        assert table.code == (table.results[row] == "FAILED")
        return f"{table.results[row]}: {table.details[row]}"

    return run


@pytest.mark.parametrize(
    "row", ["discovery", "kernels", "contract", "ipc", "eight", "pinned", "auto"]
)
def test_passes_on_one_gpu(check, row):
    assert check(row).startswith("passed")


@pytest.mark.parametrize(
    "row", ["discovery", "trees", "daemons", "mixed", "nccl", "auto", "killed"]
)
def test_passes_on_four_gpus_in_two_islands(check, row):
    assert check(row, gpus=4, GRADKV_DOUBLE_ISLAND=2).startswith("passed")


def test_the_fallback_passes_with_renumbered_gpus(check):
    assert check("fallback", gpus=4, CUDA_VISIBLE_DEVICES="3,1").startswith("passed")


@pytest.mark.parametrize(
    ("row", "fault", "detail"),
    [
        ("kernels", "kernels", "element .* not"),
        ("ipc", "kernels", "the sum of .* not"),
        ("killed", "kernels", "the sum of .* not"),
        ("ipc", "ipc-order", "the sum of .* not"),
        ("nccl", "nccl-weights", "the weighted mean of .* not"),
        ("ipc", "init", "CUDA cannot start"),
        # These rows fail only after every result has proved right.
        ("ipc", "ipc-open", "no IPC: .*through host memory"),
        ("ipc", "ipc-export", "no IPC: .*through host memory"),
        ("nccl", "nccl-init", "trees are used instead"),
    ],
)
def test_a_fault_fails_its_row(check, row, fault, detail):
    assert re.match(f"FAILED: .*{detail}", check(row, fail=fault, gpus=2))


@pytest.mark.parametrize(("row", "copy"), [("add", "device"), ("down", "pinned"), ("up", "pinned")])
def test_bandwidth_is_judged_against_a_plain_copy(check, row, copy):
    verdict = re.match(rf"(\w+): .* GB/s, (\d+)% of a {copy} copy's .*; target 85%", check(row))
    assert verdict[1] == ("passed" if int(verdict[2]) >= 85 else "FAILED")


def test_finds_nccl_among_pythons_packages(check, tmp_path):
    for name, folder in {"libcuda.so.1": "driver", "libnccl.so.2": "site/nvidia/nccl/lib"}.items():
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / name).symlink_to(DOUBLES / name)
    python = {"PYTHON": sys.executable, "PYTHONPATH": tmp_path / "site"}
    assert check("nccl", LD_LIBRARY_PATH=tmp_path / "driver", **python).startswith("passed")


def test_the_sanitizer_decides_its_row(check, tmp_path):
    sanitizer = tmp_path / "bin/compute-sanitizer"
    write_program(sanitizer, 'shift 4; "$@"; echo "========= ERROR SUMMARY: 0 errors"')
    assert check("sanitizer") == "passed: no errors"
    write_program(sanitizer, 'shift 4; "$@"; echo "========= ERROR SUMMARY: 2 errors"; exit 1')
    assert check("sanitizer") == "FAILED: ========= ERROR SUMMARY: 2 errors"


def test_torch_with_no_cuda_is_skipped(check):
    assert re.fullmatch("skipped: .* without CUDA", check("torch", PYTHON=sys.executable))


def test_a_program_that_says_nothing_has_not_passed(check, tmp_path):
    (tmp_path / "bin/gradkv").unlink()
    write_program(tmp_path / "bin/gradkv", "exit 0")
    assert check("ipc") == "FAILED: not all 2 workers finished their checks"
