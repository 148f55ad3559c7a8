"""Tables of rows, and every way to give their ids."""

import collections

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import gradkv
from tests.python import jobs

ROW = np.ones((1, 2), np.float32)
HASH = 2**64 - 5


def exported(kv, key="t"):
    return {
        id: row
        for ids, rows in kv.export_rows(key)
        for id, row in zip(ids.tolist(), rows.tolist(), strict=True)
    }


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_random_pushes_against_a_dict(either, mode):
    counts = [0, 3, 400, 30_000, 35_000, 50]  # In the message, in slots that grow, and in parts.

    def batch(step, rank):
        random = np.random.default_rng([step, rank])
        ids = random.integers(-2000, 2000, counts[(step + rank) % len(counts)])
        return ids, random.integers(-9, 9, (len(ids), 8)).astype(np.float32)

    def work(kv):
        kv.init_table("t", 8, optimizer=gradkv.Sgd(1), mode=mode)
        for step in range(len(counts)):
            ids, rows = batch(step, kv.rank)
            pushed = kv.push_rows("t", ids, rows)
            ids[:], rows[:] = 0, np.nan
        pushed.result()
        kv.barrier()
        return kv.pull_rows("t", np.arange(-2000, 2001)), kv.rank or exported(kv)

    expected = collections.defaultdict(lambda: np.zeros(8))
    for step, rank in np.ndindex(len(counts), 2):
        for id, row in zip(*batch(step, rank), strict=True):
            expected[id] -= row
    (first, stored), (second, _) = jobs.run(either, 2, work)
    assert stored == {id: row.tolist() for id, row in expected.items()}
    assert_array_equal([first, second], [[expected[id] for id in range(-2000, 2001)]] * 2)


def test_a_weighted_mean_counts_missing_rows_as_zeros(run):
    def work(kv):
        kv.init_table("t", 2, reduce="mean")
        ids, value = [([1, 2], 4), ([2], 8), ([3], np.nan)][kv.rank]
        pushed = kv.push_rows("t", ids, ROW.repeat(len(ids), 0) * value, weight=[3, 1, 0][kv.rank])
        return pushed.total_weight(), exported(kv)

    assert run(3, work) == [(4, {1: [3, 3], 2: [5, 5]})] * 3


@pytest.mark.parametrize(
    ("ids", "meant"),
    [
        ([3, 1], [3, 1]),
        (range(2), [0, 1]),
        ((id for id in (4, 2)), [4, 2]),
        ([HASH, 1], [-5, 1]),
        ([HASH, -1], [-5, -1]),
        ([np.uint64(HASH), np.int8(-1)], [-5, -1]),
        ([2**63 - 1, -(2**63)], [2**63 - 1, -(2**63)]),
        (np.array([HASH, 2**53 + 1], np.uint64), [-5, 2**53 + 1]),
        (np.array([HASH, 1], ">u8"), [-5, 1]),
        (np.array([2**32 - 1, 0], np.uint32), [2**32 - 1, 0]),
        (np.array([-1, 9, 7], np.int8)[::-2], [7, -1]),
        (torch.tensor([255, 0], dtype=torch.uint8), [255, 0]),
        (torch.tensor([HASH, 1], dtype=torch.uint64), [-5, 1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_ids_keep_their_bits(kv, ids, meant):
    kv.init_table("t", 1, "float64")
    kv.push_rows("t", ids, np.array([[1.0], [2.0]]))
    assert kv.pull_rows("t", meant).tolist() == [[1], [2]]


def test_rows_have_the_shape_of_the_ids_and_their_kind(kv):
    kv.init_table("t", 2)
    kv.init_table("half", 3, torch.bfloat16)
    kv.push_rows("t", [[1, 2], [3, 1]], np.arange(8, dtype=">f4").reshape(2, 2, 2).T.copy().T)
    kv.push_rows("half", 7, torch.ones(3, dtype=torch.bfloat16))
    assert kv.pull_rows("t", np.int32(1)).tolist() == [6, 8]
    assert kv.pull_rows("t", [[2], [9]]).tolist() == [[[2, 3]], [[0, 0]]]
    assert kv.pull_rows("t", []).shape == (0, 2)
    assert isinstance(kv.pull_rows("t", [1]), np.ndarray)
    assert kv.pull_rows_async("t", torch.tensor([1])).result().dtype == torch.float32
    assert kv.pull_rows("half", [7]).dtype == torch.bfloat16
    [(ids, rows)] = kv.export_rows("half")
    assert (ids.dtype, ids.tolist(), rows.tolist()) == (torch.int64, [7], [[1, 1, 1]])


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_row_is_stored_from_its_push_until_it_is_deleted(run, mode):
    def work(kv):
        init = gradkv.RowInit("uniform", 0.25, seed=7)
        kv.init_table("t", 2, optimizer=gradkv.Sgd(1), mode=mode, init=init)
        unseen = kv.pull_rows("t", range(100))
        assert 0.2 < abs(unseen).max() <= 0.25
        assert exported(kv) == {}
        kv.barrier()
        kv.push_rows("t", [kv.rank, kv.rank + 2], ROW.repeat(2, 0))
        kv.delete_rows("t", [0, 50] if kv.rank == 0 else [])
        kv.barrier()
        assert exported(kv) == {id: (unseen[id] - 1).tolist() for id in (1, 2, 3)}
        assert_array_equal(kv.pull_rows("t", 0), unseen[0])
        kv.barrier()
        kv.delete("t")
        kv.init("t", 5)
        return unseen.tolist(), kv.push_pull("t", 1)

    first, second = run(2, work)
    assert first == second


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_with_no_ids_any_empty_rows_will_do(run, mode):
    nothing = [[], (), np.array([]), np.empty((0, 5), np.uint8), torch.tensor([])]

    def work(kv):
        kv.init_table("t", 2, optimizer=gradkv.Sgd(1), mode=mode)
        for empty in nothing:
            kv.push_rows("t", *[([1], ROW), (empty, empty)][kv.rank]).result()
        kv.barrier()
        return exported(kv)

    assert run(2, work) == [{1: [-5, -5]}] * 2


def test_a_retried_push_of_rows_counts_once(kv):
    kv.init_table("t", 2, mode="async")
    for retry_id in (1, 2, 1):
        kv.push_rows("t", [5], ROW, retry_id=retry_id)
    assert kv.pull_rows("t", 5).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda kv: kv.push_rows("t", [1.0], ROW), "ids must be an array of integers"),
        (lambda kv: kv.pull_rows("t", np.ones(1)), "ids must be integers, but are float64"),
        (lambda kv: kv.pull_rows("t", torch.ones(1)), "ids must be integers, but are float32"),
        (lambda kv: kv.pull_rows("t", [True]), "ids must be integers, but are bool"),
        (lambda kv: kv.pull_rows("t", "12"), "ids must be an array of integers"),
        (lambda kv: kv.pull_rows("t", [[1], [2, 3]]), "ids must be an array of integers"),
        (lambda kv: kv.delete_rows("t", None), "ids must be an array of integers"),
        (lambda kv: kv.pull_rows("t", [2**64]), "must fit in 64 bits"),
        (lambda kv: kv.push_rows("t", [1, 2], ROW), r"the shape of ids, \[2\]"),
        (lambda kv: kv.push_rows("t", 1, 1.0), r"the shape of ids, \[\]"),
        (lambda kv: kv.push_rows("t", [1], np.ones((1, 2))), r"are float32\[2\].*float64\[2\]"),
        (lambda kv: kv.push_rows("t", [1], ROW[:, :1]), r"these are float32\[1\]"),
        (lambda kv: kv.push_rows("t", [], ROW), r"the shape of ids, \[0\]"),
        (lambda kv: kv.push_rows("k", [], []), "not a table"),
        (lambda kv: kv.push("t", ROW[0]), "it is a table"),
        (lambda kv: kv.pull("t"), "table"),
        (lambda kv: kv.push_rows("k", [1], ROW), "not a table"),
        (lambda kv: kv.pull_rows("k", [1]), "table"),
        (lambda kv: kv.init_table("t", 3), r"float32\[3\]"),
        (lambda kv: kv.init_table("k", 2), "table"),
        (lambda kv: kv.init_table("n", 0), "width must be"),
        (lambda kv: kv.init_table("n", 2, "int64"), "floating-point"),
        (lambda kv: kv.init_table("n", 2, init="normal"), "init must be a gradkv.RowInit"),
        (lambda kv: kv.init_table("n", 2, init=gradkv.RowInit("xavier")), "distribution must be"),
        (lambda kv: kv.init_table("n", 2, init=gradkv.RowInit("normal")), "scale must be"),
        (lambda kv: kv.init_table("n", 2, init=gradkv.RowInit(scale=1)), "scale must be 0"),
    ],
)
def test_a_bad_call_fails_alone(kv, call, phrase):
    kv.init_table("t", 2)
    kv.init("k", ROW[0])
    with pytest.raises(gradkv.InvalidArgumentError, match=phrase):
        call(kv)
    kv.push_rows("t", [3], ROW)
    assert kv.pull_rows("t", [1, 3]).tolist() == [[0, 0], [1, 1]]
    assert [info.key for info in kv.keys()] == ["k", "t"]


def test_an_unknown_table(kv):
    for call in (kv.pull_rows, kv.delete_rows, lambda key, ids: kv.push_rows(key, ids, ROW)):
        with pytest.raises(gradkv.NotFoundError, match='"typo"'):
            call("typo", [1])
    with pytest.raises(gradkv.NotFoundError, match='"typo"'):
        kv.export_rows("typo")


def test_a_pull_reports_a_refused_push_of_rows(kv):
    kv.init_table("t", 2)
    kv.leave()
    kv.push_rows("t", [1], ROW)
    with pytest.raises(gradkv.FailedPreconditionError, match="its latest push failed"):
        kv.pull_rows("t", [1])
    assert kv.pull_rows("t", [1]).tolist() == [[0, 0]]
