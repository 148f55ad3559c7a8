"""The scenes of the blocks that use the plain Python client."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradkv
from tests.docs.stage import Scenes

SCENES = Scenes()
W0 = np.zeros(2)
BEST = np.array([3.0, 1.0])
NAMES = ["a", "b"]


def gradient(w, _indices=None):
    return w - BEST


@SCENES.of("batches", "kv.batches(")
def trains_on_batches(stage):
    kv = stage.connect()
    kv.init("w", W0, reduce="mean", optimizer=gradkv.Sgd(lr=0.5))
    assert stage.run(gradient=gradient).batch.epoch_detail == 3
    assert_allclose(kv.pull("w"), BEST)


@SCENES.of("elastic", "kv.steps(", workers=1)
def trains_in_steps(stage):
    names = stage.run(w0=W0, gradient=gradient)
    assert names.step.epoch_detail == 3
    assert_allclose(names.w, BEST, rtol=1e-4)


@SCENES.of("checkpoints", "kv.save(")
def saves_and_loads(stage):
    kv = stage.connect()
    kv.init("w", BEST)
    stage.run()
    kv.push("w", W0)
    kv.load("run-7")
    assert_array_equal(kv.pull("w"), BEST)


@SCENES.of("checkpoints", "load_file")
def reads_the_files(stage):
    kv = stage.connect()
    kv.init("layer/w", BEST, optimizer=gradkv.Adam())
    kv.save("run-7")
    assert {key: x.tolist() for key, x in stage.run().weights.items()} == {"layer/w": [3, 1]}


@SCENES.of("store", "gradkv.Group(")
def clips_a_group(stage):
    kv = stage.connect()
    stage.run(names=NAMES, weights=[W0, W0])
    assert kv.push(NAMES, [np.array([3.0, 0]), np.array([0, 4.0])]).grad_norm() == 5
    assert_allclose(kv.pull("a"), [-5e-4, 0], rtol=1e-5)


@SCENES.of("store", "init_table")
def updates_rows(stage):
    kv, ids = stage.connect(), [7, 10**12]
    before = stage.run(ids=ids, gradients=np.ones((2, 64), np.float32), batch=ids).rows
    assert_allclose(kv.pull_rows("users", ids), before - 0.05, atol=1e-6)


@SCENES.of("store", "reader=True", workers=1)
def follows_a_job(stage):
    trainer, seen = stage.connect(job="run-7", keep=True), []
    trainer.init("w", 0.0)

    def evaluate(model):
        seen.append(model["w"])
        if len(seen) < 3:
            trainer.push("w", float(len(seen))).result()
        else:
            trainer.close()

    with pytest.raises(gradkv.OutOfRangeError):
        stage.run(evaluate=evaluate)
    assert seen == [0, 1, 2]


@SCENES.of("mxnet", "init_table")
def imports_rows(stage):
    kv, trained = stage.connect(), np.arange(12, dtype=np.float32).reshape(4, 3)
    stage.run(trained=trained)
    assert_array_equal(kv.pull_rows("words", [3, 0, 3]), trained[[3, 0, 3]])
    kv.push_rows("words", [1], np.ones((1, 3), np.float32))
    assert_allclose(kv.pull_rows("words", [1, 2]), [trained[1] - 0.2, trained[2]], rtol=1e-6)


@SCENES.of("python", "dataclasses.replace")
def follows_a_schedule(stage):
    kv = stage.connect()
    stage.run(
        names=NAMES,
        weights=[W0, W0],
        schedule=lambda step: 1 / (step + 10),
        gradients=lambda values: list(map(gradient, values)),
    )
    assert np.abs(gradient(kv.pull("b"))).max() < 2


@SCENES.of("python", "b.load_state_dict")
def resumes_batches(stage):
    kv = stage.connect()
    earlier, b = (kv.batches(name, size=8, global_batch=4) for name in NAMES)
    earlier.set_epoch(7)
    next(iter(earlier))
    names = stage.run(b=b, checkpoint={"batches": earlier.state_dict()})
    assert (names.epoch, names.batch.epoch_detail) == (9, 10)


@SCENES.of("python", "NotFoundError")
def starts_afresh_and_saves(stage):
    kv = stage.connect()
    assert stage.run(w0=W0, gradient=gradient).batch.epoch_detail == 3
    trained = kv.pull("w")
    kv.delete("w")
    kv.load("run-7")
    assert_array_equal(kv.pull("w"), trained)


@SCENES.of("python", "first_epoch=k")
def evaluates_between_steps(stage):
    kv = stage.connect(job="run-7", elastic=True, min_workers=2)
    steps = kv.steps("train", size=4, global_batch=4, epochs=2)
    assert [stage.run(step=step, count_right=len).total for step in steps] == [10000] * 2
