"""Elastic jobs at the edges of memory, of message sizes and of precision."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradkv
from tests.cli.program import PATIENCE
from tests.python import elastic_jobs, jobs
from tests.python.elastic_jobs import connect, in_background, meet, one_step


def test_a_worker_that_its_daemon_has_no_room_for_is_refused_alone(serve):
    address, job = serve("--memory-limit", "65MiB").address, jobs.new_job()
    with connect(address, job) as kv:
        kv.init("w", np.zeros(10 << 17))
        with pytest.raises(gradkv.ResourceExhaustedError, match="cannot join"):
            connect(address, job, timeout=PATIENCE).close()
        with one_step(kv) as step:
            assert step.commit()


def test_a_daemon_with_no_room_for_the_workers_state_fails_only_its_own(serve, address):
    flags, job = ["--insecure", "--coordinator", address], jobs.new_job()
    large = serve("--listen", address, *flags)
    small = serve("--listen", "127.0.0.1:0", "--memory-limit", "8MiB", *flags)

    def join():
        with connect(small.address, job) as kv:
            kv.share_state(bytes, len)
            meet(kv, 2)

    with connect(large.address, job) as kv:
        kv.share_state(lambda: bytes(16 << 20), len)
        meet(kv, 1)
        joiner = in_background(join)
        for step in kv.steps("meet", size=1, global_batch=1):
            if step.commit() and joiner.done():
                break
    assert isinstance(joiner.exception(), gradkv.ResourceExhaustedError)


def test_a_finished_loop_frees_its_order_and_one_too_large_fails_alone(serve):
    with connect(serve("--memory-limit", "8MiB").address) as kv:
        for number in range(20):
            for step in kv.steps(f"pass {number}", size=100_000, global_batch=100_000, epochs=1):
                assert step.commit()
        with pytest.raises(gradkv.ResourceExhaustedError):
            next(iter(kv.steps("large", size=10**8, global_batch=1)))
        with one_step(kv) as step:
            assert step.commit()


def test_the_largest_steps_look_less_far_ahead(addresses):
    def work(kv, _):
        for step in kv.steps("train", size=10**9, global_batch=1 << 18, ahead=16):
            return len(step.ahead), step.commit()

    assert elastic_jobs.run(addresses, work) == [(0, True)] * 2


def test_a_newcomer_gets_more_keys_than_one_message_lists(addresses):
    job, names = jobs.new_job(), [f"key {number}" for number in range(2100)]
    with connect(addresses[0], job) as first:
        first.init(names, [np.float32([number]) for number in range(len(names))])
        with connect(addresses[1], job) as second:
            assert_array_equal(np.ravel(second.pull(names)), range(len(names)))


def test_a_step_pushes_keys_whose_names_no_one_message_can_hold(addresses):
    names = [f"{number:1024}" for number in range(16_500)]
    ones = list(np.ones((len(names), 1), np.float32))

    def work(kv, i):
        kv.init(names, [one * 0 for one in ones])
        with one_step(kv) as step:
            if i == 0:  # So the other host knows of them only from the list.
                kv.push(names, ones)
            return step.commit(), np.ravel(kv.pull(names)).tolist()

    assert elastic_jobs.run(addresses, work) == [(True, [1] * len(names))] * 2


def test_half_precision_micro_batches_add_up_in_float32(addresses):
    with connect(addresses[0]) as kv:
        kv.init("w", np.zeros(3, np.float16))
        with one_step(kv) as step:
            for value in [1.0] + [4e-4] * 100:
                kv.push("w", np.full(3, value, np.float16))
            assert step.commit()
        assert_allclose(kv.pull("w"), 1.04, rtol=1e-3)


def test_a_checkpoint_holds_the_optimizer_that_was_set_for_the_next_step(addresses):
    def train(stop):
        with connect(addresses[0], checkpoint="optimizer", every=2) as kv:
            kv.init("w", np.zeros(1), optimizer=gradkv.Sgd(1))
            for step in kv.steps("train", size=4, global_batch=1, epochs=1):
                if step.number == stop:
                    break
                kv.push("w", np.ones(1))
                if step.commit() and step.number == 1:
                    kv.set_optimizer("w", gradkv.Sgd(0.1))
            return kv.pull("w")

    assert_allclose(train(stop=2), -2)
    assert_allclose(train(stop=None), -2.2)
