"""Runs the C++ blocks, which BUILD takes from their page and scenes.cc surrounds."""

from pathlib import Path

import pytest

from tests.cli.program import gradkv
from tests.docs.manual import unmarked

SCENES = "tests/docs/scenes"


@pytest.fixture
def launch(folder):
    """Returns the last line that the first worker printed."""

    def launch(*command, flags=("--hosts", 2, "--workers", 2)):
        result = gradkv("launch", *flags, "--data-dir", folder, "--", *command)
        assert result.returncode == 0, result.stderr
        lines = [line.partition("] ") for line in result.stdout.splitlines()]
        return [text for prefix, _, text in lines if prefix.endswith(" 0")][-1]

    return launch


def test_every_block_is_compiled():
    compiled = {path.read_text() for path in Path("tests/docs/blocks").iterdir()}
    assert not [str(block) for block in unmarked("cpp") if block.text not in compiled]


def test_the_example_fits_its_line(launch):
    _, _, slope, _, _, offset = launch("tests/docs/fit").split()
    assert (float(slope), float(offset)) == pytest.approx((3, 1), abs=1e-3)


def test_a_group_tells_its_norm(launch):
    assert float(launch(SCENES, "group")) == pytest.approx(5, rel=0.01)


def test_batches_start_afresh_and_then_resume(launch):
    assert [launch(SCENES, "load") for _ in range(2)] == ["at 0.25", "at 0.5"]


def test_steps_train(launch):
    assert launch(SCENES, "steps", flags=["--elastic", "--workers", 1]) == "w = 3, 1"


def test_shared_state_outlasts_a_run(launch):
    flags = ["--elastic", "--workers", 1]
    assert launch(SCENES, "first epoch", flags=flags) == "model xx"
    assert launch(SCENES, "second epoch", flags=flags) == "model xxxx"
