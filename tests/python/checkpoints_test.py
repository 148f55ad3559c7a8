"""Saving and loading, with the positions of batches."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradkv
from tests.python import jobs

FEATURES = np.random.default_rng(0).standard_normal((50, 1200)).astype(np.float32)
PLAN = {"size": 50, "global_batch": 12, "seed": 5, "tail": "exact"}


@pytest.fixture
def place():
    """A folder that no other test uses."""
    return jobs.new_job()


def train(kv, compression, after_step=lambda step: None, checkpoint=None):
    """Returns the final values, and this rank's batches."""
    group = gradkv.Group("model", max_norm=1)
    options = {"reduce": "mean", "optimizer": gradkv.AdamW(0.01)}
    kv.init(["w", "b"], [FEATURES[0], 0.0], group=group, compression=compression, **options)
    kv.init_table("t", 4, init=gradkv.RowInit("normal", 0.1), **options)
    if checkpoint:
        kv.load(checkpoint)
    seen = []
    for batch in kv.batches("train", epochs=3, **PLAN):
        ids, (w, b) = batch.indices, kv.pull(["w", "b"])
        error = FEATURES[ids] @ w + b + kv.pull_rows("t", ids % 7).sum(axis=1) - 1
        count = max(len(ids), 1)
        kv.set_optimizer("w", gradkv.AdamW(0.01 / (1 + batch.epoch_detail)))
        gradients = [error @ FEATURES[ids] / count, float(error.sum()) / count]
        kv.push(["w", "b"], gradients, weight=len(ids))
        kv.push_rows("t", ids % 7, error[:, None].repeat(4, 1) / count, weight=len(ids))
        seen.append(ids.tolist())
        after_step(len(seen))
    return np.hstack([*kv.pull(["w", "b"]), kv.pull_rows("t", range(7)).ravel()]), seen


@pytest.mark.parametrize("compression", [None, "int8"])
def test_a_run_that_is_killed_resumes_bit_for_bit(serve, address, folder, compression):
    def start_cluster():
        flags = ["--insecure", "--coordinator", address, "--data-dir", folder]
        daemons = [serve("--listen", listen, *flags) for listen in (address, "127.0.0.1:0")]
        daemons[1].await_daemons(2)
        return daemons, [daemon.address for daemon in daemons]

    def doomed(kv):
        def after_step(step):
            if step == 7:
                kv.save("run")
            if (step, kv.rank) == (9, 0):
                for daemon in daemons:
                    daemon.kill()

        train(kv, compression, after_step)

    daemons, addresses = start_cluster()
    unbroken = jobs.run(addresses, 3, lambda kv: train(kv, compression))
    with pytest.raises(gradkv.UnavailableError):
        jobs.run(addresses, 3, doomed)
    _, addresses = start_cluster()
    resumed = jobs.run(addresses, 3, lambda kv: train(kv, compression, checkpoint=folder / "run"))
    for (values, seen), (expected, all_seen) in zip(resumed, unbroken, strict=True):
        assert seen == all_seen[7:]
        assert_array_equal(values, expected)


def test_another_number_of_hosts_and_workers_goes_on_with_the_same_batches(run, place):
    def saving(kv):
        return train(kv, None, lambda step: step == 7 and kv.save(Path(place)))

    unbroken = run(3, saving)
    [(values, seen)] = run(1, lambda kv: train(kv, None, checkpoint=place))
    whole = zip(*(batches[7:] for _, batches in unbroken), strict=True)
    assert list(map(sorted, seen)) == [sorted(itertools.chain(*parts)) for parts in whole]
    assert_allclose(values, unbroken[0][0], atol=1e-4)


def indices(batches, count=None):
    return [batch.indices.tolist() for batch in itertools.islice(batches, count)]


def test_batches_go_on_whether_made_before_or_after_the_load(run, place):
    def first(kv):
        everything = indices(kv.batches("all", epochs=2, **PLAN))
        for name, count in {"before": 7, "after": 2, "sampled": 0}.items():
            indices(kv.batches(name, epochs=2, **PLAN), count)
        len(kv.batches("after", **PLAN))  # Batches that give nothing move no position.
        kv.save(place)
        return everything

    def second(kv):
        before = kv.batches("before", epochs=2, **PLAN)
        sampled = kv.batches("sampled", epochs=2, **PLAN)
        indices(sampled, 3)
        kv.load_async(place).result()
        kv.save(place)  # It hands on the positions of batches that are not made yet.
        kv.load(place)
        assert len(kv.batches("after", epochs=2, **PLAN)) == 8
        later = [kv.batches(name, epochs=2, **PLAN) for name in ("after", "all")]
        went_on = list(map(indices, [before, *later, sampled]))
        return went_on, indices(kv.batches("after", epochs=2, **PLAN))

    for whole, (went_on, afresh) in zip(run(2, first), run(2, second), strict=True):
        assert went_on == [whole[7:], whole[2:], [], whole]
        assert afresh == whole


def test_a_load_inside_a_loop_turns_it_back(kv, place):
    kv.init("steps", 0.0, optimizer=gradkv.Sgd(1))
    seen = []
    for batch in kv.batches("train", **PLAN):
        kv.push("steps", -1.0)
        seen.append(batch.indices.tolist())
        if len(seen) == 1:
            kv.save_async(place)
        if len(seen) == 3:
            kv.load(place)
            assert kv.keys()[0].round == 1
            with pytest.raises(gradkv.InvalidArgumentError, match='"steps", round 2'):
                kv.push("steps", 1)
    whole = indices(kv.batches("other", **PLAN))
    assert seen == whole[:3] + whole[1:]
    assert kv.pull("steps") == len(whole)
    assert len(kv.batches("train", **PLAN)) == len(whole)


@pytest.mark.parametrize("saved_after", range(6))
def test_later_loops_end_where_they_would_have(kv, saved_after):
    place, batches = jobs.new_job(), kv.batches("train", size=2, global_batch=2, epochs=2)
    for _ in range(3):
        for batch in batches:
            if batch.epoch == saved_after:
                kv.save(place)
    kv.load(place)
    assert [batch.epoch for _ in range(3) for batch in batches] == [*range(saved_after + 1, 6)]


def test_batches_that_are_not_resumable_are_neither_saved_nor_moved(kv, place):
    first = indices(kv.batches("unsaved", resumable=False, **PLAN), 2)
    indices(kv.batches("saved", **PLAN), 2)
    before = kv.batches("saved", resumable=False, **PLAN)
    kv.save(place)
    kv.load(place)
    after = kv.batches("saved", resumable=False, **PLAN)
    for batches in before, after, kv.batches("unsaved", **PLAN):
        assert indices(batches, 2) == first
    assert len(kv.batches("saved", **PLAN)) == 3


def test_a_save_behind_a_load_holds_the_loaded_position(run, place):
    def work(kv):
        batches = kv.batches("train", **PLAN)
        indices(batches, 1)
        kv.save(place)
        indices(batches, 2)
        kv.load_async(place)
        kv.save(f"{place} again")
        kv.load(f"{place} again")
        return len(batches)

    assert run(2, work) == [4, 4]


def test_a_load_behind_a_save_gets_the_position_at_that_call(run, place):
    def work(kv):
        kv.init("w", np.ones(100_000))
        batches = kv.batches("train", **PLAN)
        indices(batches, 1)
        kv.save_async(place)
        kv.save_async(f"{place} again")
        kv.load(place)
        return len(batches)

    assert run(2, work) == [4, 4]


def test_close_waits_for_a_load_to_move_the_batches(kv, place):
    batches = kv.batches("train", **PLAN)
    kv.save(place)
    indices(batches, 2)
    loading = kv.load_async(place)
    kv.close()
    assert (loading.result(0), len(batches)) == (None, 5)


def test_close_raises_the_failure_of_a_load_that_nobody_read(kv):
    kv.load_async("missing")
    with pytest.raises(gradkv.NotFoundError, match="missing"):
        kv.close()


def test_a_batch_that_was_only_fetched_ahead_does_not_count(kv, place):
    batches = kv.batches("train", **PLAN)
    batches.next_async().result()
    ahead = batches.next_async()
    assert ahead.exception() is None
    kv.save(place)
    second = ahead.result()
    kv.load(place)
    assert indices(batches, 1) == [second.indices.tolist()]


def test_a_keeper_has_the_last_word_on_the_position(kv, place):
    class Keeper:
        def state_dict(self):
            return self.state

        def load_state_dict(self, state):
            self.state = state

    batches, keeper = kv.batches("train", **PLAN), Keeper()
    batches._hand_to(keeper)
    trained, *_ = batches
    keeper.state = batches.state_dict(after=trained)
    kv.save(place)
    keeper.state = None
    kv.load(place)
    assert keeper.state == batches.state_dict(after=trained)


def test_batches_of_another_plan_are_refused_by_name(kv, place):
    kv.init("w", 1)
    indices(kv.batches("train", **PLAN), 1)
    kv.save(place)
    kv.push("w", 2)
    other = kv.batches("train", size=60, global_batch=5)
    with pytest.raises(gradkv.InvalidArgumentError, match=r'restored the keys.*"train".*size=50'):
        kv.load(place)
    assert (kv.pull("w"), len(other)) == (1, 12)
    with pytest.raises(gradkv.InvalidArgumentError, match=r"seed=5.*seed=6.*another name"):
        kv.batches("train", **PLAN | {"seed": 6})


def test_a_load_creates_keys_which_the_next_calls_can_use(run, place):
    def first(kv):
        kv.init("w", np.ones(5000), optimizer=gradkv.Sgd(0.5))
        kv.init("count", 0, mode="async")
        kv.init_table("t", 1, "float64", mode="async")
        kv.push(["w", "count"], [np.ones(5000), 1])
        kv.push_rows("t", [3], np.ones((1, 1)))
        kv.save(place)

    def second(kv):
        loading = kv.load_async(place)
        w = kv.push_pull("w", np.ones(5000))
        loading.result()
        return np.unique(w).tolist(), kv.pull("count"), kv.pull_rows("t", 3).tolist()

    run(2, first)
    assert run(3, second) == [([-1.5], 2, [2])] * 3


def test_failures_change_nothing_and_the_job_goes_on(run, cluster, place):
    def work(kv):
        kv.init("w", np.ones(100))
        kv.save(place)
        kv.push("w", np.full(100, 2.0))
        if kv.rank == 0:
            [file] = (cluster[0].data / place).rglob("*.safetensors")
            file.write_bytes(file.read_bytes()[:-1] + b"!")
        for call, folder, error, phrase in [
            (kv.load, place, gradkv.DataLossError, "safetensors"),
            (kv.load, "missing", gradkv.NotFoundError, "missing"),
            (kv.save, "../outside", gradkv.InvalidArgumentError, "outside"),
            (kv.save, None, gradkv.InvalidArgumentError, "folder must be"),
            (kv.load, "\udc80", gradkv.InvalidArgumentError, "folder must be"),
        ]:
            with pytest.raises(error, match=phrase):
                call(folder)
        return kv.pull("w")[0]

    assert run(2, work) == [4, 4]


def test_a_daemon_with_no_data_dir_says_so(serve):
    with (
        gradkv.connect(serve().address) as kv,
        pytest.raises(gradkv.FailedPreconditionError, match="--data-dir"),
    ):
        kv.save("run")
