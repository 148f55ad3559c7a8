"""Dealing, epochs and saved positions, as a worker sees them."""

import itertools
import json
import random
import threading
import types

import numpy as np
import pytest
from torch.utils.data import BatchSampler, DistributedSampler

import gradkv
from gradkv import _batches, _future


def lists(batches):
    return [batch.indices.tolist() for batch in batches]


def real_samples(batches):
    return [
        int(i) for batch in batches for i in batch.indices[: len(batch.indices) - batch.padding]
    ]


def dealt(run, world, **options):
    """Each rank's batches."""
    return run(world, lambda kv: list(kv.batches("b", **options)))


def order_of(size, seed, epoch):
    sampler = DistributedSampler(range(size), 1, 0, seed=seed)
    sampler.set_epoch(epoch)
    return list(sampler)


@pytest.mark.parametrize("world", [1, 2, 3, 5, 7])
def test_equals_distributed_sampler(run, world):
    def work(kv):
        draw = random.Random(world)
        for case in range(12):
            size = draw.choice([draw.randint(1, 8), draw.randint(9, 200)])
            seed = draw.choice([0, -5, 2**32 - 1, draw.getrandbits(63)])
            each, shuffle, drop = draw.randint(1, 30), case % 2 == 0, case % 4 < 2
            ours = kv.batches(
                case,
                size=size,
                global_batch=each * world,
                seed=seed,
                shuffle=shuffle,
                tail="drop" if drop else "pad",
            )
            sampler = DistributedSampler(range(size), world, kv.rank, shuffle, seed, drop)
            theirs = BatchSampler(sampler, each, drop_last=False)
            for epoch in (0, 1, draw.randint(0, 1000)):
                ours.set_epoch(epoch)
                sampler.set_epoch(epoch)
                assert len(ours) == len(theirs)
                assert lists(ours) == list(theirs), (size, seed, each, shuffle, drop, epoch)

    run(world, work)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"tail": "pad"}, [[[0, 3], [6]], [[1, 4], [0]], [[2, 5], [1]]]),
        ({"tail": "drop"}, [[[0, 3]], [[1, 4]], [[2, 5]]]),
        ({"tail": "exact"}, [[[0, 3], [6]], [[1, 4], []], [[2, 5], []]]),
        ({"tail": "wrap"}, [[[0, 3], [6, 2]], [[1, 4], [0, 3]], [[2, 5], [1, 4]]]),
        ({"deal": "block"}, [[[0, 1], [2]], [[3, 4], [5]], [[6, 0], [1]]]),
        ({"deal": "same"}, [[[0, 1, 2, 3, 4, 5], [6]]] * 3),
    ],
)
def test_tails_and_deals(run, options, expected):
    ranks = dealt(run, 3, size=7, global_batch=6, shuffle=False, **options)
    assert list(map(lists, ranks)) == expected
    assert {batch.indices.dtype for rank in ranks for batch in rank} == {np.dtype(np.int64)}
    if options.get("tail") in (None, "pad", "exact"):
        samples = [real_samples(rank) for rank in ranks[: 1 if "same" in options.values() else 3]]
        assert sorted(itertools.chain(*samples)) == list(range(7))


def test_epoch_details(kv):
    batches = list(kv.batches("b", size=10, global_batch=4, epochs=2, tail="wrap"))
    assert [batch.epoch_detail for batch in batches] == pytest.approx([0.4, 0.8, 1.2, 1.6, 2])
    assert [b.previous_epoch_detail for b in batches] == pytest.approx([0, 0.4, 0.8, 1.2, 1.6])
    assert [batch.epoch for batch in batches] == [0, 0, 0, 1, 1]
    assert [batch.is_new_epoch for batch in batches] == [False, False, True, False, True]
    assert {(batch.global_size, batch.arrays) for batch in batches} == {(4, None)}


@pytest.mark.parametrize(
    ("options", "sizes"),
    [({"batch_sizes": np.array([8, 1, 2])}, [8, 1, 2]), ({"global_batch": 11}, [4, 4, 3])],
)
def test_unequal_sizes_keep_the_global_batch(run, options, sizes):
    steps = list(zip(*map(lists, dealt(run, 3, size=33, seed=4, **options)), strict=True))
    assert [list(map(len, step)) for step in steps] == [sizes] * 3
    windows = np.reshape(order_of(33, 4, 0), (3, 11))
    assert [sorted(itertools.chain(*step)) for step in steps] == np.sort(windows).tolist()


def test_loops_resume_and_then_go_on_to_further_epochs(kv):
    batches = kv.batches("b", size=6, global_batch=4, epochs=2)
    assert len(batches) == 4
    first = next(iter(batches))
    assert len(batches) == 3
    assert real_samples([first, *batches]) == order_of(6, 0, 0) + order_of(6, 0, 1)
    assert real_samples(batches) == order_of(6, 0, 2) + order_of(6, 0, 3)


def test_a_loop_that_gave_its_last_batch_is_finished(kv):
    batches = kv.batches("b", size=10, global_batch=2)
    for epoch in range(3):
        assert batches
        assert len(batches) == 5
        assert real_samples(itertools.islice(batches, 5)) == order_of(10, 0, epoch)


def test_next_async_ends_each_loop_with_none(kv):
    batches = kv.batches("b", size=2, global_batch=2)
    for epoch in range(2):
        assert batches.next_async().result().epoch == epoch
        assert len(batches) == 1
        assert batches.next_async().result() is None


def test_only_given_epochs_are_an_end_for_a_restored_position(kv):
    batches = kv.batches("b", size=6, global_batch=2)
    state = batches.state_dict() | {"epoch": 2, "left": [[2, 6]]}
    batches.load_state_dict(state)
    assert [[b.epoch for b in batches] for _ in range(batches.epoch, 4)] == [[2, 2], [3, 3, 3]]
    for epochs, expected in (1, []), (2, []), (4, [2, 2, 3, 3, 3]):
        batches = kv.batches("b", size=6, global_batch=2, epochs=epochs)
        batches.load_state_dict(state)
        assert [batch.epoch for batch in batches] == expected


def test_a_repeated_epoch_is_balanced_anew(run):
    def work(kv):
        batches = kv.batches("b", size=1500, global_batch=10, balance=True)
        counts = []
        for seconds in [1, 4], [4, 1]:
            batches.set_epoch(0)
            for batch in batches:
                count = len(batch.indices)
                assert kv.all_reduce("count", count) == 10
                batches.report_pace(count, count * seconds[kv.rank])
            counts.append(count)
        return counts

    assert run(2, work) == [[8, 2], [2, 8]]


def test_set_epoch_restarts_an_epoch_that_was_begun(kv):
    batches = kv.batches("b", size=6, global_batch=4, epochs=None)
    next(iter(batches))
    batches.set_epoch(0)
    assert real_samples(batches) == order_of(6, 0, 0)
    assert real_samples(batches) == order_of(6, 0, 1)


def test_set_epoch_does_not_repeat_what_was_borrowed(kv):
    batches = kv.batches("b", size=10, global_batch=4, tail="wrap")
    samples = []
    for epoch in range(2):
        batches.set_epoch(epoch)
        samples += real_samples(batches)
    assert samples == order_of(10, 0, 0) + order_of(10, 0, 1)


def test_ten_billion_samples_without_end(run):
    size = 10**10

    def work(kv):
        assert len(kv.batches("one", size=size, global_batch=1000)) == 10**7
        batches = kv.batches("b", size=size, global_batch=1000, epochs=None)
        assert batches
        with pytest.raises(TypeError, match="endless"):
            len(batches)
        return real_samples(itertools.islice(batches, 3))

    samples = list(itertools.chain(*run(2, work)))
    assert len(set(samples)) == 3000
    assert 0 <= min(samples) < 2**32 < max(samples) < size


@pytest.mark.parametrize("deals", list(itertools.product(["strided", "block"], repeat=2)))
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_restores_at_another_world_size(run, deals, sets_epoch):
    common = {"size": 53, "seed": 9, "epochs": 3}

    def before(kv):
        batches = kv.batches("b", global_batch=9, deal=deals[0], **common)
        ahead = list(itertools.islice(batches, 10))
        assert batches.state_dict() == batches.state_dict(after=ahead[-1])
        return ahead[:8], json.dumps(batches.state_dict(after=ahead[7]))

    def after(kv):
        batches = kv.batches("b", batch_sizes=[5, 2], deal=deals[1], **common)
        batches.load_state_dict(json.loads(state))
        if not sets_epoch:
            return list(batches)
        seen = []
        for epoch in range(batches.epoch, 3):
            batches.set_epoch(epoch)
            seen += batches
        return seen

    early, states = zip(*run(3, before), strict=True)
    [state] = set(states)
    every = list(itertools.chain(*early, *run(2, after)))
    for epoch in range(3):
        assert sorted(real_samples(b for b in every if b.epoch == epoch)) == list(range(53))


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"format": 2}, "has format 2.*upgrade"),
        ({"format": None}, "the state's format"),
        ({"size": 11}, "saved with size=11"),
        ({"size": 0}, "the state's size"),
        ({"seed": 1}, "seed=1"),
        ({"epoch": "1"}, "the state's epoch"),
        ({"left": []}, "the state's left"),
        ({"left": [4, 10]}, "the state's left"),
        ({"left": [[4]]}, "the state's left"),
        ({"left": [[4, 11]]}, "damaged"),
        ({"left": [[4, 8], [6, 10]]}, "damaged"),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(kv, change, phrase):
    batches = kv.batches("b", size=10, global_batch=4, shuffle=False)
    next(iter(batches))
    with pytest.raises(gradkv.InvalidArgumentError, match=phrase):
        batches.load_state_dict(batches.state_dict() | change)
    assert lists(batches) == [[4, 5, 6, 7], [8, 9]]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"size": 0}, "size must"),
        ({"size": None}, "size must"),
        ({"size": 1e3}, "size must"),
        ({"global_batch": None}, "global_batch or batch_sizes"),
        ({"global_batch": 0}, "global_batch must"),
        ({"global_batch": 10**6}, "global_batch must"),
        ({"batch_sizes": [2, 2]}, "batch_sizes has 2 entries"),
        ({"batch_sizes": []}, "batch_sizes must"),
        ({"batch_sizes": 4}, "batch_sizes must"),
        ({"batch_sizes": [3]}, "batch_sizes add up to 3"),
        ({"seed": 2**64}, "seed must"),
        ({"epochs": -1}, "epochs must"),
        ({"tail": "last"}, 'tail must be one of "pad", "drop", "exact", "wrap"'),
        ({"deal": None}, "deal must"),
        ({"max_batch_size": 8}, "max_batch_sizes? needs balance"),
        ({"balance": True, "max_batch_size": [4, 4]}, "max_batch_sizes? has 2 entries"),
        ({"max_batch_size": 8, "max_batch_sizes": 8}, "another name"),
        ({"root": 1}, "root must"),
        ({"order": range}, "order and load need root"),
    ],
)
def test_bad_options_are_named(kv, options, phrase):
    with pytest.raises(gradkv.InvalidArgumentError, match=phrase):
        kv.batches("b", **{"size": 10, "global_batch": 4} | options)


def test_batches_count_their_steps_from_each_move(kv):
    batches = kv.batches("b", size=10, global_batch=4, epochs=2)
    assert [batch.step for batch in batches] == list(range(6))
    batches.set_epoch(5)
    assert [batch.step for batch in batches] == [0, 1, 2]


def test_ranks_that_disagree_are_told(pair):
    next(iter(pair[0].batches("b", size=10, global_batch=4)))
    with pytest.raises(gradkv.InvalidArgumentError, match="seed=1"):
        next(iter(pair[1].batches("b", size=10, global_batch=4, seed=1)))


@pytest.mark.parametrize(("cap", "expected"), [(None, [80, 20]), ([60, 100], [60, 40])])
def test_balances_by_reported_paces(run, cap, expected):
    def work(kv):
        batches = kv.batches("b", size=3000, global_batch=100, balance=True, max_batch_sizes=cap)
        for batch in batches:
            count = len(batch.indices)
            assert kv.all_reduce("count", count) == batch.global_size == 100
            batches.report_pace(count, count * [1, 4][kv.rank])
        return count

    assert run(2, work) == pytest.approx(expected, abs=1)


def test_a_loop_times_itself_without_its_waits(run, monkeypatch):
    """By each thread's made-up clock, rank 0 works four times as fast but waits for ages."""
    clock = threading.local()
    wait = _future.Gate.wait

    def slow_wait(gate, timeout):
        wait(gate, timeout)
        clock.now = now() + getattr(clock, "per_wait", 0)

    def now():
        return getattr(clock, "now", 0)

    def work(kv):
        clock.per_wait = [1000, 0][kv.rank]
        for batch in kv.batches("b", size=3000, global_batch=100, balance=True):
            clock.now = now() + len(batch.indices) * [1, 4][kv.rank]
            kv.barrier()
        return len(batch.indices)

    monkeypatch.setattr(_future.Gate, "wait", slow_wait)
    for module in (_batches, _future):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=now))
    assert run(2, work) == pytest.approx([80, 20], abs=1)
