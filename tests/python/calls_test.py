"""What each call does when all goes well, alone, in lists, and from several threads."""

import concurrent.futures
import queue
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradkv
from tests.cli.program import PATIENCE, wait_for
from tests.python import jobs

# In the message, in a shared slab, and in a segment or in several parts.
SIZES = [3, 5000, 700_001]


def ramp(size, scale=1):
    return np.arange(size, dtype=np.float32) % 251 * scale


@pytest.mark.parametrize("size", SIZES)
def test_sgd_on_a_weighted_mean(either, size):
    def work(kv):
        kv.init("w", ramp(size) + kv.rank, reduce="mean", optimizer=gradkv.Sgd(lr=0.5))
        gradient = np.empty(size, np.float32)
        for step in range(1, 4):
            gradient[:] = ramp(size, [4, 8, np.nan][kv.rank])
            pushed = kv.push("w", gradient, weight=[3, 1, 0][kv.rank])
            gradient[:] = -1
            assert_array_equal(kv.pull("w"), ramp(size, 1 - 2.5 * step))
            assert pushed.total_weight() == 4
        return kv.keys()

    info = gradkv.KeyInfo("w", "float32", (size,), "mean", gradkv.Sgd(0.5), 3)
    assert jobs.run(either, 3, work) == [[info]] * 3


@pytest.mark.parametrize("size", SIZES)
def test_outputs(either, size):
    def work(kv):
        kv.init("k", ramp(size))
        x = ramp(size)
        assert_array_equal(kv.push_pull("k", x), ramp(size, 2))
        assert_array_equal(x, ramp(size))
        assert kv.push_pull("k", x, out=x) is x
        assert_array_equal(x, ramp(size, 2))
        assert kv.all_reduce("a", x) is x
        assert_array_equal(x, ramp(size, 4))
        assert kv.pull("k", out=x) is x
        assert_array_equal(x, ramp(size, 2))

    jobs.run(either, 2, work)


@pytest.mark.parametrize("size", SIZES)
def test_broadcast_and_gather(either, size):
    def work(kv):
        got = kv.broadcast(ramp(size) if kv.rank == 1 else None, root=1)
        assert_array_equal(got, ramp(size), strict=True)
        got += 1
        return kv.gather(parts[kv.rank], root=2)

    parts = [np.ones(3, np.float16), np.arange(size), np.zeros((0, 2))]
    first, second, gathered = jobs.run(either, 3, work)
    assert first == second == []
    for got, part in zip(gathered, parts, strict=True):
        assert_array_equal(got, part, strict=True)
        assert got.flags.aligned


def test_lists_and_integer_keys(run):
    def work(kv):
        keys = [7, "b", np.int64(9)]
        values = [ramp(size) for size in SIZES]
        kv.init(keys, values)
        order = slice(None, None, 1 if kv.rank else -1)
        kv.push(keys[order], (value for value in values[order])).result()
        for got, value in zip(kv.pull(["7", "b", 9]), values, strict=True):
            assert_array_equal(got, 2 * value)
        [out] = kv.push_pull(range(7, 8), values[:1], out=values[:1])
        assert out is values[0]
        assert kv.pull([]) == kv.push_pull([], []) == []
        kv.delete([7, 9])
        kv.init(7, np.int32(5))
        return [info.key for info in kv.keys()], kv.pull(7)

    assert run(2, work) == [(["7", "b"], 5)] * 2


def test_keys_that_share_slabs_keep_apart(kv):
    values = [np.full(1100 + key, key, np.float32) for key in range(300)]
    kv.init(range(300), values)
    kv.push(range(300), [-value for value in values])
    for got, value in zip(kv.pull(range(300)), values, strict=True):
        assert_array_equal(got, -value)


def test_a_list_of_keys_that_comes_in_parts(kv):
    names = [f"{number:01024}" for number in range(1200)]
    kv.init(names, [0] * len(names))
    assert [info.key for info in kv.keys()] == names


def test_a_key_that_another_rank_made(pair):
    first, second = pair
    first.init("k", np.zeros(5000))
    wait_for(second.keys, "the key")
    first.push("k", np.ones(5000))
    assert_array_equal(second.push_pull("k", np.ones(5000)), np.full(5000, 2))


def test_async_forms_do_not_wait_for_other_workers(pair):
    for kv in pair:
        kv.init_async(["a", "b", "c"], [1, 1, 1]).result()

    def start(kv):
        return [
            kv.push("a", 2),
            kv.pull_async("a"),
            kv.push_pull_async("b", 3),
            kv.delete_async("c"),
            kv.all_reduce_async("r", 1.0 + 3 * kv.rank, reduce="mean", weight=1 + kv.rank),
            kv.barrier_async(),
            kv.broadcast_async(kv.rank + 8, root=1),
            kv.gather_async(kv.rank),
        ]

    early = start(pair[0])
    assert len(pair[0].keys_async().result()) == 3
    assert not any(future.done() or future.cancel() for future in early)
    with pytest.raises(concurrent.futures.TimeoutError):
        early[0].result(timeout=0.01)
    start(pair[1])
    assert not concurrent.futures.wait(early, PATIENCE).not_done
    assert [future.result() for future in early] == [None, 4, 6, None, 3.0, None, 9, [0, 1]]
    assert early[4].total_weight() == 3
    for kv in pair:
        assert kv.leave_async().result() is kv.close_async().result() is None


def test_pulls_between_pushes_each_see_their_own_round(run):
    def work(kv):
        kv.init("k", np.zeros(5000))
        pulls = []
        for step in range(20):
            kv.push("k", np.full(5000, float(step)))
            pulls.append([kv.pull_async("k") for _ in range(2)])
        for step, both in enumerate(pulls):
            for pull in both:
                assert_array_equal(pull.result(), np.full(5000, 2 * step))

    run(2, work)


def test_each_key_of_a_list_is_free_again_once_it_is_answered(pair):
    first, second = pair
    for kv in pair:
        kv.init(["a", "b"], [0, 0])
    both = first.push_pull_async(["a", "b"], [1, 2])
    assert second.push_pull("b", 10) == 12
    first.push("b", 3)
    assert second.push_pull("b", 10) == 13
    assert not both.done()
    second.push("a", 10)
    assert both.result(PATIENCE) == [11, 12]


def test_leave_lets_the_others_go_on_and_change_a_key(pair):
    stays, leaves = pair
    for kv in pair:
        kv.init("k", np.zeros(5000))
    leaves.leave()
    assert stays.all_reduce_async("a", 1.0).total_weight() == 1
    stays.delete("k")
    stays.init("k", np.ones(7))
    wait_for(lambda: [info.shape for info in leaves.keys()] == [(7,)], "the new key")
    assert_array_equal(leaves.pull("k"), np.ones(7))


def test_threads_share_a_client(run):
    def work(kv):
        kv.init(["x", "y"], [np.zeros(5000)] * 2, optimizer=gradkv.Sgd(lr=1))

        def thread(number):
            for step in range(15):
                own = kv.all_reduce(number, np.full(2000 + step, number + step))
                assert_array_equal(own, np.full(2000 + step, 2 * (number + step)))
                kv.push(["x", "y"] if number % 2 else ["y", "x"], [np.ones(5000)] * 2)
                assert len(np.unique(kv.pull("x"))) == 1

        jobs.on_each(range(4), thread)
        return [value[0] for value in kv.pull(["x", "y"])]

    assert run(2, work) == [[-120, -120]] * 2


def test_callbacks_may_block_on_the_client_in_any_order(pair):
    results = queue.Queue()
    blocked = threading.Event()

    def follow_up(kv, name):
        def callback(future):
            later = kv.all_reduce_async(name, future.result())
            blocked.set()
            results.put(later.result())

        return callback

    # Rank 0 blocks on "p" before its other callback, which rank 1 needs first, is due.
    first, second = pair
    first.all_reduce_async("a", 1).add_done_callback(follow_up(first, "p"))
    first.all_reduce_async("b", 10).add_done_callback(follow_up(first, "q"))
    second.all_reduce("a", 1)
    assert blocked.wait(PATIENCE)
    second.all_reduce("b", 10)
    assert second.all_reduce("q", 0) == 20
    assert second.all_reduce("p", 0) == 2
    assert {results.get(timeout=PATIENCE) for _ in range(2)} == {2, 20}


def test_callbacks_run_in_order_and_may_close(pair):
    heard = queue.Queue()
    future = pair[0].barrier_async()
    future.add_done_callback(lambda _: heard.put(pair[0].close()))
    future.add_done_callback(heard.put)
    pair[1].barrier()
    assert [heard.get(timeout=PATIENCE) for _ in range(2)] == [None, future]
    future.add_done_callback(heard.put)
    assert heard.get_nowait() is future


def test_seconds_waited_counts_a_blocked_caller(pair):
    future = pair[0].barrier_async()
    before = pair[0].seconds_waited
    with pytest.raises(concurrent.futures.TimeoutError):
        future.result(timeout=0.1)
    assert pair[0].seconds_waited - before >= 0.09
