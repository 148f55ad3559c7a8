"""The sample of format 2, which elastic jobs write."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradkv

SAMPLE = "tests/data/format_2"


def train(address, folder, epochs):
    """The sample is the checkpoint of this with one epoch. Returns its steps and results."""
    state, steps = {"seen": []}, []
    with gradkv.connect(address, job=folder, elastic=True, checkpoint=folder) as kv:
        kv.share_state(
            lambda: json.dumps(state).encode(), lambda got: state.update(json.loads(got))
        )
        kv.init("w", np.zeros(3, np.float32), optimizer=gradkv.Adam(0.1))
        kv.init_table("counts", 1, optimizer=gradkv.Sgd(1.0))
        for step in kv.steps("train", size=10, global_batch=4, seed=3, epochs=epochs):
            indices = [int(index) for index in step.indices]
            kv.push("w", np.float32([sum(indices), min(indices), 1]))
            kv.push_rows("counts", indices, np.full((len(indices), 1), -1, np.float32))
            assert step.commit()
            state["seen"] += indices
            steps.append((step.number, indices))
        return steps, state, kv.pull("w"), kv.pull_rows("counts", list(range(10)))


@pytest.fixture
def daemon(serve, data):
    shutil.copytree(SAMPLE, data / "sample")
    return serve("--data-dir", data).address


def test_the_sample_goes_on_like_an_unbroken_run(daemon, data):
    steps, state, weights, counts = train(daemon, "sample", epochs=2)
    all_steps, all_state, all_weights, _ = train(daemon, "unbroken", epochs=2)
    assert (steps, state) == (all_steps[3:], all_state)
    assert_array_equal(weights, all_weights)
    assert_array_equal(counts, 2)
    assert json.loads((data / "unbroken/manifest.json").read_text())["format"] == 2


def test_a_finished_run_gives_its_leader_the_state(daemon):
    steps, state, _, _ = train(daemon, "sample", epochs=1)
    assert (steps, sorted(state["seen"])) == ([], list(range(10)))


def test_a_fixed_job_loads_the_sample_and_saves_format_1(daemon, data):
    with gradkv.connect(daemon) as kv:
        kv.load("sample")
        assert_array_equal(kv.pull_rows("counts", list(range(10))), 1)
        batch = next(iter(kv.batches("train", size=10, global_batch=4, seed=3)))
        assert batch.epoch == 1
        kv.save("fixed")
    assert json.loads((data / "fixed/manifest.json").read_text())["format"] == 1


def test_an_elastic_job_goes_on_from_a_fixed_jobs_checkpoint(serve, data):
    shutil.copytree("tests/data/format_1", data / "fixed")
    address = serve("--data-dir", data).address
    with gradkv.connect(address, job="j", elastic=True, checkpoint="fixed") as kv:
        assert kv.pull("count") == 4
        sizes = []
        for step in kv.steps("train", size=20, global_batch=4, seed=3, epochs=1):
            assert step.commit()
            sizes.append(len(step.indices))
    assert sizes == [4, 4, 4]
