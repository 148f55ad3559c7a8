"""Batches whose order or arrays come from one rank."""

import numpy as np
import pytest
import torch

import gradkv
from tests.python import jobs


def from_root(kv, root, *, common=None, **only_root):
    options = {"global_batch": 4, "root": root} | (common or {})
    return kv.batches("b", **options, **(only_root if kv.rank == root else {}))


@pytest.mark.parametrize("form", [list, iter, np.int32, torch.tensor])
@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        ("exact", [[[0, 1], [2], [10, 11], [12]], [[0, 1], [], [10, 11], []]]),
        ("drop", [[[0, 1], [10, 11]], [[0, 1], [10, 11]]]),
        ("wrap", [[[0, 1], [2, 10], [11, 20]], [[0, 1], [10, 11], [12, 20]]]),
    ],
)
def test_the_roots_order(run, form, tail, expected):
    asked = []

    def order(epoch):
        asked.append(epoch)
        return form([10 * epoch + index for index in (0, 0, 1, 1, 2)])

    def work(kv):
        batches = from_root(kv, 1, common={"epochs": 2, "tail": tail}, size=5, order=order)
        return [batch.indices.tolist() for batch in batches]

    assert run(2, work) == expected
    assert asked == ([0, 1, 2] if tail == "wrap" else [0, 1])


def test_an_order_of_several_parts_resumes_from_a_state(either):
    size = 300_000

    def work(kv):
        batches = from_root(kv, 0, size=size, order=lambda _: np.arange(size)[::-1])
        batches.load_state_dict(batches.state_dict() | {"left": [[size - 4, size]]})
        return [batch.indices.tolist() for batch in batches]

    assert jobs.run(either, 2, work) == [[[3, 1]], [[2, 0]]]


@pytest.mark.parametrize("restores", [False, True])
def test_an_epoch_that_was_begun_keeps_its_random_order(kv, restores):
    draw = np.random.default_rng(0)
    batches = from_root(kv, 0, size=11, tail="wrap", order=lambda _: draw.permutation(11))
    samples = []
    while batches.epoch < 3:
        samples += next(iter(batches)).indices.tolist()
        if restores:
            batches.load_state_dict(batches.state_dict())
    epochs = np.reshape(samples[:33], (3, 11))
    assert np.sort(epochs).tolist() == [list(range(11))] * 3


def test_a_repeated_plan_takes_the_new_order(kv):
    for order in [0, 1, 2, 3], [3, 2, 1, 0]:
        [batch] = from_root(kv, 0, size=4, order=lambda _, order=order: order)
        assert batch.indices.tolist() == order


def test_only_the_roots_size_counts(run):
    def work(kv):
        return len(kv.batches("b", size=[100, 8][kv.rank], global_batch=4, root=1))

    assert run(2, work) == [2, 2]


@pytest.mark.parametrize("common", [{"tail": "exact"}, {"deal": "same"}, {"deal": "block"}])
def test_each_rank_gets_its_rows(either, common):
    images = np.random.default_rng(0).integers(256, size=(9, 41, 41), dtype=np.uint8)
    halves = torch.arange(9).bfloat16()

    def load(indices):
        return {"image": images[indices].transpose(0, 2, 1), "half": halves[indices]}

    def work(kv):
        batches = list(from_root(kv, 1, common=common, size=9, load=load))
        for batch in batches:
            expected = load(batch.indices)
            np.testing.assert_array_equal(batch.arrays["image"], expected["image"], strict=True)
            torch.testing.assert_close(batch.arrays["half"], expected["half"])
        return len(batches)

    assert jobs.run(either, 3, work) == [3] * 3


def test_arrays_keep_their_form(run):
    def work(kv):
        [one] = from_root(kv, 0, size=4, load=lambda i: i > 1, order=lambda _: range(4))
        [two] = from_root(kv, 0, size=4, load=lambda i: (i, -i), order=lambda _: range(4))
        assert isinstance(two.arrays, tuple)
        return one.arrays.tolist(), [array.tolist() for array in two.arrays]

    assert run(2, work) == [([False, True], [[0, 2], [0, -2]]), ([False, True], [[1, 3], [-1, -3]])]


def fail(*_):
    raise OSError("the disk is gone")


@pytest.mark.parametrize(
    ("options", "raised", "phrase"),
    [
        ({"load": fail}, OSError, "the disk is gone"),
        ({"load": lambda i: i[1:]}, gradkv.InvalidArgumentError, "must have 4 rows"),
        ({"load": lambda i: None}, gradkv.InvalidArgumentError, "not NoneType"),
        ({"order": lambda e: fail() if e else range(8)}, OSError, "the disk is gone"),
        ({"order": lambda e: range(7)}, gradkv.InvalidArgumentError, "must return size=8 integers"),
        ({"order": lambda e: np.ones(8)}, gradkv.InvalidArgumentError, "float64"),
        ({"order": lambda e: range(-1, 7)}, gradkv.InvalidArgumentError, "indices from 0"),
        ({"order": [1, 2]}, gradkv.InvalidArgumentError, "order"),
        ({"size": None}, gradkv.InvalidArgumentError, "size"),
    ],
)
def test_the_roots_failure_reaches_every_rank(run, options, raised, phrase):
    def work(kv):
        with pytest.raises(raised if kv.rank == 1 else gradkv.AbortedError, match=phrase) as caught:
            list(from_root(kv, 1, common={"epochs": 2}, **{"size": 8} | options))
        assert kv.rank == 1 or "rank 1" in str(caught.value)
        kv.barrier()

    run(3, work)


def test_a_failed_step_can_be_tried_again(run):
    loads = iter([fail, np.negative])

    def work(kv):
        batches = from_root(kv, 0, size=4, load=lambda indices: next(loads)(indices))
        with pytest.raises((OSError, gradkv.AbortedError)):
            list(batches)
        [batch] = batches
        assert batch.arrays.tolist() == (-batch.indices).tolist()

    run(2, work)
