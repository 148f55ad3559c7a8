"""Elastic jobs that lose nobody: their loops, newcomers, shared state and checkpoints."""

import contextlib
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradkv
from tests.cli.program import PATIENCE
from tests.python import elastic_jobs, jobs
from tests.python.elastic_jobs import (
    EPOCHS,
    GLOBAL_BATCH,
    SIZE,
    STEPS,
    assert_undisturbed,
    connect,
    global_batches,
    in_background,
    meet,
    once,
    train,
)
from tests.python.scripts import INTERRUPTED


def test_three_workers_train_as_one_process_does(addresses, either):
    trainings = elastic_jobs.run((3 * either)[:3], lambda kv, _: train(kv))
    assert_undisturbed(addresses[0], *trainings)
    for number, whole in enumerate(global_batches(addresses[0])):
        steps = sorted((each.attempts[number][0] for each in trainings), key=lambda s: s.rank)
        assert [step.indices.tolist() for step in steps] == [
            whole[i::3].tolist() for i in (0, 1, 2)
        ]
        assert [step.is_leader for step in steps] == [True, False, False]
        for step in steps:
            assert (step.number, step.world_size, step.global_size) == (number, 3, len(whole))
            assert (step.epoch, step.is_new_epoch) == (number // 5, number % 5 == 4)
            assert step.epoch_detail == pytest.approx(
                step.epoch + min(GLOBAL_BATCH * (number % 5 + 1), SIZE) / SIZE
            )
            assert step.fresh == (number == 0)
            assert len(step.micro_batches) == min(len(step.indices), 1)


def test_each_worker_has_its_own_cap_and_sees_ahead(addresses):
    caps = [4, None]
    trainings = elastic_jobs.run(addresses, lambda kv, i: train(kv, max_batch=caps[i], ahead=2))
    assert_undisturbed(addresses[0], *trainings)
    for training, parts in zip(trainings, [2, 1], strict=True):
        steps = [step for step, _ in training.attempts]
        assert len(steps[0].micro_batches) == parts
        for number, step in enumerate(steps):
            assert_array_equal(np.concatenate(step.micro_batches), step.indices)
            following = [later.indices.tolist() for later in steps[number + 1 : number + 3]]
            assert [indices.tolist() for indices in step.ahead] == following


def test_ranks_come_from_steps_and_not_from_the_environment(addresses, monkeypatch):
    monkeypatch.setenv("RANK", "7")
    monkeypatch.setenv("WORLD_SIZE", "nonsense")

    def work(kv, _):
        assert (kv.elastic, kv.rank, kv.world_size, kv.is_leader) == (True, 0, 1, False)
        train(kv)
        return kv.rank, kv.world_size, kv.is_leader

    assert sorted(elastic_jobs.run(addresses, work)) == [(0, 2, True), (1, 2, False)]
    monkeypatch.setenv("LOCAL_RANK", "nonsense")
    with pytest.raises(gradkv.InvalidArgumentError, match="LOCAL_RANK must be"):
        connect(addresses[0])


def test_a_job_begins_only_with_min_workers(addresses):
    with pytest.raises(gradkv.DeadlineExceededError):
        connect(addresses[0], min_workers=2, timeout=0.3)


def test_a_loops_timeout_ends_its_wait_for_more_workers(addresses):
    def work(kv, index):
        meet(kv, 2)
        if index == 0:
            steps = kv.steps("train", size=1, global_batch=1, timeout=0.2)
            with pytest.raises(gradkv.DeadlineExceededError, match=r"0\.2 s"):
                [step.commit() for step in steps]

    elastic_jobs.run(addresses, work)


def test_a_second_run_starts_afresh(addresses):
    job = jobs.new_job()
    for _ in range(2):
        trainings = elastic_jobs.run(addresses, lambda kv, _: train(kv), job=job)
        assert [len(training.attempts) for training in trainings] == [STEPS] * 2
        assert_undisturbed(addresses[0], *trainings)


@pytest.mark.parametrize("host", [0, 1])
def test_a_newcomer_joins_between_two_steps(addresses, host):
    job, newcomers = jobs.new_job(), []

    def come():
        with connect(addresses[host], job) as late:
            meet(late, 2)
            return train(late)

    def let_in():
        newcomers.append(in_background(come))
        meet(kv, 2)

    with connect(addresses[0], job) as kv:
        first = train(kv, once("committed", 2, let_in))
        second = newcomers[0].result(PATIENCE)
    assert_undisturbed(addresses[0], first, second)
    assert [step.world_size for step, _ in first.attempts] == [1] * 3 + [2] * (STEPS - 3)
    assert first.failed == second.failed == []


def test_who_comes_after_the_end_gets_no_steps(addresses):
    job = jobs.new_job()
    with connect(addresses[0], job) as kv:
        first = train(kv)
        with connect(addresses[1], job) as late:
            second = train(late)
            assert not late.is_leader
    assert second.attempts == []
    assert_undisturbed(addresses[0], first, second)


def test_an_evaluation_between_two_training_steps(addresses):
    def work(kv, _):
        counts = []

        def evaluate(moment, step):
            if moment != "committed" or not step.is_new_epoch:
                return
            counts.append(np.zeros(7, np.int64))
            epochs = {"first_epoch": step.epoch, "epochs": step.epoch + 1}
            for part in kv.steps("test", size=7, global_batch=4, shuffle=False, **epochs):
                seen = kv.all_reduce("seen", np.bincount(part.indices, minlength=7))
                assert part.commit()
                counts[-1] += seen

        training = train(kv, evaluate)
        assert_array_equal(counts, np.ones((2, 7)))
        return training

    assert_undisturbed(addresses[0], *elastic_jobs.run(addresses, work))


@pytest.mark.parametrize("commits", [False, True])
def test_a_loop_goes_on_after_a_break(addresses, commits):
    def work(kv, _):
        kv.init("k", 0.0, optimizer=gradkv.Sgd(1))
        steps = kv.steps("train", size=6, global_batch=2, epochs=1)
        for step in steps:
            kv.push("k", -1.0)
            if commits:
                assert step.commit()
            break
        assert kv.pull("k") == 2 * commits
        with pytest.raises(gradkv.FailedPreconditionError, match="already" if commits else "left"):
            step.commit()
        return [step.number for step in steps if step.commit()]

    assert elastic_jobs.run(addresses, work) == [[1, 2] if commits else [0, 1, 2]] * 2


def test_a_break_fails_the_step_for_all(addresses):
    def work(kv, i):
        elastic_jobs.init(kv)
        if i == 1:
            for _ in kv.steps("train", size=SIZE, global_batch=GLOBAL_BATCH, epochs=EPOCHS):
                kv.barrier()
                break
        return train(kv)

    trainings = elastic_jobs.run(addresses, work)
    assert [training.failed for training in trainings] == [[0], []]
    assert_undisturbed(addresses[0], *trainings)


class Tally:
    """State that workers keep themselves: the sum of every committed step's indices."""

    def __init__(self, kv, ballast=b""):
        self.sums, self.ballast, self.restores = [], ballast, 0
        self._kv = kv
        kv.share_state(lambda: pickle.dumps((self.sums, self.ballast)), self._restore)

    def _restore(self, data):
        self.sums, self.ballast = pickle.loads(data)
        self.restores += 1

    def steps(self, **options):
        for step in self._kv.steps("train", size=10, global_batch=2, shuffle=False, **options):
            total = self._kv.all_reduce("sum", int(step.indices.sum()))
            if step.commit():
                self.sums.append(total)
                yield step


@pytest.mark.parametrize("size", [1, 3_000_001])
def test_a_newcomer_gets_the_shared_state(either, size):
    job, ballast = jobs.new_job(), np.random.default_rng(0).bytes(size)

    def come():
        with connect(either[-1], job) as late:
            tally = Tally(late)
            assert next(tally.steps()).fresh
            return tally

    with connect(either[0], job) as kv:
        first = Tally(kv, ballast)
        for step in first.steps():
            if step.number == 2:
                newcomer = in_background(come)
            if step.world_size == 2:
                break
        second = newcomer.result(PATIENCE)
    assert first.sums[:5] == [1, 5, 9, 13, 17][: len(first.sums)]
    assert (second.sums, second.ballast) == (first.sums, ballast)
    assert (first.restores, second.restores) == (0, 1)


def test_a_checkpoint_holds_the_keys_and_the_position(addresses):
    options = {"job": jobs.new_job(), "checkpoint": jobs.new_job(), "every": 2}

    def stop():
        raise InterruptedError

    with connect(addresses[0], **options) as kv, contextlib.suppress(InterruptedError):
        train(kv, once("committed", 4, stop))
    trainings = elastic_jobs.run(addresses, lambda kv, _: train(kv), **options)
    assert [training.attempts[0][0].number for training in trainings] == [4, 4]
    assert_undisturbed(addresses[0], *trainings)


def test_a_checkpoint_holds_the_shared_state(cluster, addresses):
    options = {"job": jobs.new_job(), "checkpoint": cluster[0].data / jobs.new_job()}

    def work(kv, epochs):
        tally = Tally(kv)
        return [step.number for step in tally.steps(epochs=epochs)], tally.sums

    sums = [1, 5, 9, 13, 17]
    with connect(addresses[0], **options) as kv:
        assert work(kv, 1) == ([0, 1, 2, 3, 4], sums)
    second = elastic_jobs.run(addresses, lambda kv, _: work(kv, 2), **options)
    assert second == [([5, 6, 7, 8, 9], 2 * sums)] * 2


def test_a_checkpoint_that_cannot_be_written_is_a_warning(cluster, addresses):
    folder = cluster[0].data / jobs.new_job()
    with connect(addresses[0], checkpoint=folder, every=4) as kv:
        with contextlib.suppress(FileNotFoundError):
            folder.rmdir()
        folder.touch()
        with pytest.warns(RuntimeWarning, match=folder.name) as caught:
            training = train(kv)
    assert caught[0].filename == elastic_jobs.__file__
    assert_undisturbed(addresses[0], training)


def test_ctrl_c_interrupts_a_commit_and_the_wait_for_a_step(script, addresses):
    worker = script(
        """
        with gradkv.connect(elastic=True, min_workers=2) as kv:
            steps = kv.steps("train", size=4, global_batch=2, epochs=1)
            with interrupted(kv):
                next(iter(steps))  # Nobody holds this step when it opens, so it is abandoned.
            say("interrupted")
            for step in steps:
                if step.number == 1:
                    with interrupted():
                        step.commit()
                    say("interrupted")
                assert step.commit()
        """,
        first=INTERRUPTED,
    )
    outcomes = []
    with connect(addresses[1], worker.job, min_workers=2) as kv:
        worker.expect("interrupted")
        for step in kv.steps("train", size=4, global_batch=2, epochs=1):
            if step.number == 1:
                worker.expect("interrupted")
            outcomes.append((step.number, step.commit()))
    assert outcomes[-2:] == [(0, True), (1, True)]
    assert worker.end() == (0, "")


def test_a_forked_child_leaves_the_open_step_alone(script):
    worker = script("""
        with gradkv.connect(elastic=True) as kv:
            for step in kv.steps("train", size=2, global_batch=1, epochs=1):
                if os.fork() == 0:
                    try:
                        step.commit()
                    except gradkv.FailedPreconditionError as error:
                        sys.exit(0 if "forked" in str(error) else 1)  # Out of the loop, too.
                    sys.exit("no error")
                assert os.wait()[1] == 0
                assert step.commit()
    """)
    assert worker.end() == (0, "")
