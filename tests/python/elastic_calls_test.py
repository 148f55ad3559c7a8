"""The calls of an elastic worker in and between steps, what is refused, and readers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradkv
from gradkv._tensors import Spec
from tests.cli.program import PATIENCE
from tests.python import elastic_jobs, jobs
from tests.python.elastic_jobs import connect, one_step

X = np.ones(3)


@pytest.fixture
def alone(addresses):
    with connect(addresses[0]) as kv:
        kv.init("k", X)
        kv.init("async", X, mode="async")
        kv.init_table("t", 3, "float64")
        kv.init_table("async t", 3, "float64", mode="async")
        yield kv


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"job": None}, "needs a name"),
        ({"keep": True}, "cannot have keep"),
        ({"reader": True}, "a reader is no worker"),
        ({"min_workers": 0}, "min_workers must be"),
        ({"every": 5}, "every needs checkpoint"),
        ({"checkpoint": "c", "every": 0}, "every must be"),
        ({"checkpoint": ""}, "checkpoint must be"),
        ({"checkpoint": 7}, "checkpoint must be"),
        ({"elastic": False, "min_workers": 2}, "need elastic=True"),
        ({"elastic": False, "checkpoint": "c"}, "need elastic=True"),
    ],
)
def test_connect_refuses(addresses, options, phrase):
    with pytest.raises(gradkv.InvalidArgumentError, match=phrase):
        gradkv.connect(addresses[0], **{"job": jobs.new_job(), "elastic": True} | options)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"batch_sizes": np.array([1, 1])}, "batch_sizes, which depends on the number of workers"),
        ({"balance": True}, "balance, which depends"),
        ({"tail": "pad"}, "tail, which depends"),
        ({"deal": "block"}, "deal, which depends"),
        ({"root": 0}, "root, which depends"),
        ({"size": None}, "size must be"),
        ({"global_batch": 0}, "global_batch must be"),
        ({"max_batch": 0}, "max_batch must be"),
        ({"epochs": -1}, "epochs must be"),
        ({"first_epoch": 0.5}, "first_epoch must be"),
        ({"ahead": 17}, "ahead must be a whole number from 0 to 16"),
    ],
)
def test_steps_refuses(alone, options, phrase):
    with pytest.raises(gradkv.InvalidArgumentError, match=phrase):
        alone.steps("train", **{"size": 4, "global_batch": 2} | options)


def test_an_unknown_option_is_a_type_error(alone):
    with pytest.raises(TypeError, match="epoch'"):
        alone.steps("train", size=4, global_batch=2, epoch=1)


def test_what_an_elastic_job_lacks(alone):
    for name, call in {
        "batches": lambda: alone.batches("b", size=4, global_batch=2),
        "broadcast": lambda: alone.broadcast(X, root=1),
        "gather": lambda: alone.gather_async(X),
        "save": lambda: alone.save("c"),
        "load": lambda: alone.load("c"),
        "delete": lambda: alone.delete("k"),
    }.items():
        with pytest.raises(gradkv.FailedPreconditionError, match=f"elastic job has no {name};"):
            call()
    with one_step(alone) as step:
        for call in (lambda: alone.push_pull("k", X), lambda: alone.delete_rows("t", [1])):
            with pytest.raises(gradkv.FailedPreconditionError, match="elastic"):
                call()
        assert step.commit()


def test_what_a_fixed_job_lacks(pair):
    assert [(kv.elastic, kv.is_leader) for kv in pair] == [(False, True), (False, False)]
    with pytest.raises(gradkv.FailedPreconditionError, match="elastic=True"):
        pair[0].steps("train", size=4, global_batch=2)
    with pytest.raises(gradkv.FailedPreconditionError, match="elastic=True"):
        pair[0].share_state(bytes, print)


def test_synchronous_calls_belong_in_a_step(alone):
    for call in (
        lambda: alone.push("k", 2 * X),
        lambda: alone.push(["async", "k"], [X, X]),
        lambda: alone.push_rows("t", 1, X),
        lambda: alone.all_reduce("a", 1),
        alone.barrier,
    ):
        with pytest.raises(gradkv.FailedPreconditionError, match="step"):
            call()
    assert_array_equal(alone.pull(["k", "async"]), [X, X])


def test_asynchronous_pushes_belong_between_steps(alone):
    with one_step(alone) as step:
        for call in (alone.push, alone.push_pull):
            with pytest.raises(gradkv.FailedPreconditionError, match="after commit"):
                call("async", X)
        with pytest.raises(gradkv.FailedPreconditionError, match="after commit"):
            alone.push_rows("async t", 1, X)
        assert step.commit()
        assert_array_equal(alone.push_pull("async", X), 2 * X)


def test_a_key_that_was_pushed_cannot_be_pulled_until_the_commit(alone):
    with one_step(alone) as step:
        alone.push("k", 2 * X)
        with pytest.raises(gradkv.FailedPreconditionError, match='"k"'):
            alone.pull("k")
        alone.push("k", 3 * X)
        assert step.commit()
    assert_array_equal(alone.pull("k"), 5 * X)


def test_a_step_needs_its_commit_before_the_next(alone):
    steps = alone.steps("train", size=4, global_batch=2)
    loop = iter(steps)
    next(loop)
    alone.push("k", 2 * X)
    with pytest.raises(gradkv.FailedPreconditionError, match=r'0 of .*"train" is open; commit'):
        list(alone.steps("test", size=1, global_batch=1, epochs=1))
    with pytest.raises(gradkv.FailedPreconditionError, match="step 0 with no commit"):
        next(loop)
    assert_array_equal(alone.pull("k"), X)
    assert next(iter(steps)).number == 0


def test_a_commit_raises_the_failure_of_a_push(alone):
    alone._catalog.lanes["k"].spec = Spec(X.dtype, (4,))
    with one_step(alone) as step:
        alone.push("k", np.ones(4))  # The client has been misled, so only the daemon objects.
        with pytest.raises(gradkv.InvalidArgumentError, match="commit of step 0: a push failed"):
            step.commit()
    with one_step(alone) as step:
        assert step.number == 0


def test_a_newcomer_with_other_arguments_is_refused(addresses):
    job = jobs.new_job()
    with connect(addresses[0], job) as kv, connect(addresses[1], job) as late:
        steps = iter(kv.steps("train", size=4, global_batch=2))
        assert next(steps).commit()
        refused = elastic_jobs.in_background(list, late.steps("train", size=4, global_batch=1))
        while not refused.done():
            next(steps).commit()
        with pytest.raises(gradkv.InvalidArgumentError, match="global_batch"):
            refused.result()


def test_shared_state_must_be_functions_and_bytes(addresses):
    with connect(addresses[0], checkpoint=jobs.new_job()) as kv:
        with pytest.raises(gradkv.InvalidArgumentError, match="dump must be a function"):
            kv.share_state(b"", print)
        kv.share_state(dict, print)
        with pytest.raises(gradkv.InvalidArgumentError, match="must return bytes, not dict"):
            [step.commit() for step in kv.steps("train", size=1, global_batch=1, epochs=1)]


def test_groups_schedules_and_tables_in_steps(addresses):
    def work(kv, _):
        group = gradkv.Group("g", max_norm=1, skip_nonfinite=True)
        kv.init(["a", "b"], [0.0, 0.0], optimizer=gradkv.Sgd(1), group=group)
        kv.init_table("t", 3, "float64", optimizer=gradkv.Sgd(1))
        updates = []
        for step in kv.steps("train", size=6, global_batch=2, epochs=1):
            kv.set_optimizer(["a", "b"], gradkv.Sgd(10**step.number))
            kv.push(["a", "b"], [3.0, np.inf if step.number == 1 else 4.0])
            for _ in range(2):
                kv.push_rows("t", [step.rank, 9], np.ones((2, 3)))
            assert step.groups == {}
            assert step.commit()
            updates.append(step.groups["g"])
        assert updates[0] == updates[2] == gradkv.GroupUpdate(grad_norm=10, skipped=False)
        assert updates[1].skipped
        assert_allclose(kv.pull(["a", "b"]), [-0.6 * 101, -0.8 * 101], rtol=1e-5)
        assert_array_equal(kv.pull_rows("t", [0, 1, 9]), [-6 * X, -6 * X, -12 * X])

    elastic_jobs.run(addresses, work)


@pytest.mark.parametrize("host", [0, 1], ids=["member", "other"])
def test_a_reader_follows_the_commits(addresses, host):
    job = jobs.new_job()
    with (
        connect(addresses[0], job) as kv,
        gradkv.connect(addresses[host], job=job, reader=True) as reader,
    ):
        kv.init(["a", "b"], [0.0, 0.0], optimizer=gradkv.Sgd(1))
        for step in kv.steps("train", size=3, global_batch=1, epochs=1):
            kv.push(["a", "b"], [-1.0, -2.0]).result()
            assert reader.pull("a") == step.number
            before = reader.snapshot()
            assert before == {"a": step.number, "b": 2 * step.number}
            after = reader.snapshot_async(newer_than=before.round)
            assert step.commit()
            assert after.result(PATIENCE) == {"a": step.number + 1, "b": 2 * step.number + 2}
        assert [info.key for info in reader.keys()] == ["a", "b"]
