"""Modes, compression, priority, readers and snapshots, and what the store refuses."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gradkv
from gradkv import Adam, Compression, Group, KeyInfo, RowInit, Sgd
from tests.python import jobs

X = np.ones(3, np.float32)


def test_keys_tell_their_whole_rule(kv):
    top_k, group = Compression("top_k", ratio=0.25), Group("g", 1, max_norm=2, skip_nonfinite=True)
    rows = RowInit("uniform", 0.5, 2**64 - 1)
    kv.init("a", X, mode="async", staleness=0)
    kv.init("b", X, reduce="mean", optimizer=Sgd(0), compression=top_k, group=group)
    kv.init("c", X, compression="two_bit")
    kv.init_table("d", 7, torch.bfloat16, mode="async", optimizer=Adam(0, (0, 0), 0), init=rows)
    kv.init_table("e", 1, np.float64)
    assert kv.keys() == [
        KeyInfo("a", "float32", (3,), "sum", None, 0, "async", staleness=0),
        KeyInfo("b", "float32", (3,), "mean", Sgd(0), 0, compression=top_k, group=group),
        KeyInfo("c", "float32", (3,), "sum", None, 0, compression=Compression("two_bit")),
        KeyInfo("d", "bfloat16", (7,), "sum", Adam(0, (0, 0), 0), 0, "async", table=rows),
        KeyInfo("e", "float64", (1,), "sum", None, 0, table=RowInit()),
    ]


@pytest.mark.parametrize("size", [3, 300_000])
def test_asynchronous_pushes_wait_for_nobody_and_add_up(either, size):
    def work(kv):
        kv.init("sum", np.zeros(size), mode="async")
        kv.init("sgd", np.zeros(size), mode="async", optimizer=Sgd(0.5))
        for count in range(1, 2 * kv.rank + 1):
            kv.push(["sum", "sgd"], [np.ones(size)] * 2)
            assert kv.pull("sum").min() >= count
            assert kv.pull("sgd").max() <= -count / 2
        kv.barrier()
        return [np.unique(value).tolist() for value in kv.pull(["sum", "sgd"])]

    assert jobs.run(either, 3, work) == [[[6], [-3]]] * 3


def test_a_retried_push_counts_once(pair):
    for kv in pair:
        kv.init("k", 0, mode="async")
    assert pair[0].push_pull("k", 1, retry_id=2**64 - 1) == 1
    assert pair[1].push_pull("k", 1, retry_id=2**64 - 1) == 1
    pair[1].push("k", 10, retry_id=1)
    pair[1].push("k", 10, retry_id=1)
    assert pair[1].pull("k") == 11


def test_staleness_holds_back_the_worker_that_is_ahead(pair):
    fast, slow = pair
    for kv in pair:
        kv.init("k", 0, mode="async", staleness=1)
    assert fast.push_pull("k", 1) == 1
    fast.push("k", 1).result()
    with pytest.raises(gradkv.DeadlineExceededError, match="rank 1"):
        fast.pull("k", timeout=0.1)
    waiting = fast.pull_async("k")
    slow.push("k", 10)
    assert waiting.result() == 12


@pytest.mark.parametrize("loaded", [False, True])
def test_a_pull_that_staleness_holds_back_holds_no_push(run, loaded):
    x, place = np.ones(10_000), jobs.new_job()

    def create(kv):
        kv.init("k", x * 0, mode="async", staleness=0)
        kv.save(place)

    def work(kv):
        kv.load(place) if loaded else create(kv)
        if kv.rank == 1:
            kv.barrier()
            kv.push("k", x * 100)
            return kv.push_pull("k", x * 0)
        kv.push("k", x).result()
        held = kv.pull_async("k")
        kv.push("k", x * 10)
        assert not held.done()
        kv.barrier()
        return held.result()

    if loaded:
        run(2, create)
    assert_array_equal(run(2, work), [x * 101, x * 111])


def test_two_bit_sends_thresholds_and_keeps_the_rest(kv):
    compression = Compression("two_bit", threshold=2)
    kv.init("k", X * 0.1, compression=compression)
    assert_array_equal(kv.pull("k"), X * 0.1)
    pushes = [1.5, 0.5, 0.75, 1.25]
    assert [kv.push_pull("k", X * x)[0] for x in pushes] == [0, 2, 0, 2]
    assert [kv.all_reduce("a", X * x, compression=compression)[0] for x in pushes] == [0, 2, 0, 2]


def test_top_k_sends_its_ratio(kv):
    x = np.arange(1, 101, dtype=np.float32)
    sent = kv.all_reduce("a", x.copy(), compression=Compression("top_k", ratio=0.25))
    assert_array_equal(sent, np.where(x > 75, x, 0))


@pytest.mark.parametrize(
    "codec", ["float16", "bfloat16", "int8", "two_bit", "one_bit", Compression("top_k", ratio=0.5)]
)
def test_each_codec_loses_something_in_a_round_and_little_over_many(run, codec):
    x, rounds = np.random.default_rng(0).uniform(-0.4, 0.4, 2000).astype(np.float32), 50

    def work(kv):
        kv.init("k", x * 0, optimizer=Sgd(1), compression=codec)
        sums = [kv.all_reduce("a", x.copy(), compression=codec) for _ in range(rounds)]
        for _ in range(rounds):
            kv.push("k", x)
        return np.array([sums[0], np.mean(sums, axis=0), kv.pull("k") / -rounds])

    (first, *means), other = run(2, work)
    assert_array_equal([first, *means], other)
    assert not np.array_equal(first, 2 * x)
    assert_allclose(means, [2 * x] * 2, atol=0.1)


def test_priority_goes_with_each_call(kv, monkeypatch):
    kv.init("k", X)
    kv.init_table("t", 3)
    stream, requests = kv._connection.line.attachment.session._stream, []
    send = stream.send
    monkeypatch.setattr(stream, "send", lambda *sent: (requests.append(sent[0]), send(*sent)))
    kv.push("k", X, priority=-(2**31))
    assert_array_equal(kv.push_pull("k", 2 * X, priority=2), 2 * X)
    assert_array_equal(kv.all_reduce("a", 3 * X, priority=3), 3 * X)
    kv.push_rows("t", 5, X, priority=2**31 - 1).result()
    calls = [getattr(request, request.WhichOneof("call")) for request in requests]
    assert [call.priority for call in calls] == [-(2**31), 2, 3, 2**31 - 1]


@pytest.mark.parametrize("size", [3, 300_000])
def test_a_reader_follows_training_in_consistent_snapshots(either, size):
    job, rounds = jobs.new_job(), 30
    with (
        jobs.clients(either[:1], 1, job=job) as [trainer],
        gradkv.connect(either[-1], job=job, reader=True) as reader,
    ):
        trainer.init(["a", "b"], [np.zeros(size), torch.zeros(2, dtype=torch.float16)])
        trainer.init("counter", 0, mode="async")

        def train():
            for step in range(1, rounds + 1):
                trainer.push("a", np.full(size, step, float))
                trainer.push("b", torch.full([2], step, dtype=torch.float16))

        def follow():
            seen = 0
            while seen < rounds:
                snapshot = reader.snapshot(["b", "a"], newer_than=seen)
                assert list(snapshot) == ["b", "a"]
                assert snapshot.round > seen
                seen = snapshot.round
                assert [np.unique(x).tolist() for x in snapshot.values()] == [[seen]] * 2

        jobs.on_each([train, follow], lambda part: part())
        kinds = {key: type(x) for key, x in trainer.snapshot().items()}
        assert kinds == {"a": np.ndarray, "b": torch.Tensor}
        assert list(reader.snapshot("b")) == ["b"]
        with pytest.raises(gradkv.DeadlineExceededError):
            reader.snapshot(newer_than=rounds, timeout=0.05)
        with pytest.raises(gradkv.NotFoundError, match='"typo"'):
            reader.snapshot(["a", "typo"])


def test_readers_in_a_kept_job(addresses):
    job = jobs.new_job()
    jobs.run(addresses, 2, lambda kv: kv.init("w", X), job=job, keep=True)
    with (
        gradkv.connect(addresses[0], job=job, reader=True) as first,
        gradkv.connect(addresses[1], job=job, reader=True) as second,
    ):
        first.init("counts", np.zeros(5000), mode="async")
        first.init_table("t", 3, mode="async")
        for reader in (first, second):
            reader.push("counts", np.ones(5000)).result()
            reader.push_rows("t", [8], X[None]).result()
        second.set_optimizer("counts", Sgd(0.5))
        assert_array_equal(first.push_pull("counts", np.ones(5000)), np.full(5000, 1.5))
        assert_array_equal(first.pull("counts"), np.full(5000, 1.5))
        assert_array_equal(first.pull_rows("t", 8), 2 * X)
        for call in (lambda: first.init("new", X), lambda: first.push_pull("w", X)):
            with pytest.raises(gradkv.FailedPreconditionError):
                call()
        with pytest.raises(gradkv.OutOfRangeError):
            second.snapshot(newer_than=0)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"optimizer": torch.optim.SGD([torch.zeros(1)])}, "must be a gradkv.Sgd, Adam"),
        ({"optimizer": Adam}, "must be a gradkv.Sgd, Adam"),
        ({"optimizer": Adam(betas=0.9)}, "betas must be a pair"),
        ({"optimizer": Adam(betas=(0.9, 1))}, "each of betas"),
        ({"optimizer": Adam(eps="1e-8")}, "eps must be"),
        ({"optimizer": Sgd(0.1, nesterov=True)}, "with nesterov, momentum"),
        ({"optimizer": Sgd(0.1, grad_scale=np.nan)}, "grad_scale must be"),
        ({"optimizer": Sgd(0.1, clip_value=0)}, "clip_value must be"),
        ({"mode": "stale"}, 'mode must be one of "sync", "async"'),
        ({"staleness": 2}, "staleness needs the async mode"),
        ({"mode": "async", "staleness": -1}, "staleness must be"),
        ({"compression": "fp16"}, 'compression must be one of "float16"'),
        ({"group": Group("g"), "optimizer": Sgd(1), "mode": "async"}, "needs the sync mode"),
        ({"compression": Compression("int8", threshold=1)}, "only two_bit has a threshold"),
        ({"compression": Compression("top_k", ratio=10)}, "ratio must be"),
        ({"group": "g"}, "group must be a gradkv.Group"),
        ({"group": Group("g")}, "needs an optimizer"),
        ({"group": Group("", 1), "optimizer": Sgd(1)}, "a group's name"),
        ({"group": Group("g", 0), "optimizer": Sgd(1)}, "a group's size"),
        ({"group": Group("g", max_norm=0), "optimizer": Sgd(1)}, "max_norm must be"),
    ],
)
def test_a_bad_rule_creates_nothing(kv, options, phrase):
    with pytest.raises(gradkv.InvalidArgumentError, match=phrase):
        kv.init("k", X, **options)
    assert kv.keys() == []


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda kv: kv.init("k", X, optimizer=Sgd(1), mode="async"), "async"),
        (lambda kv: kv.push("k", X, priority=2**31), "priority must be"),
        (lambda kv: kv.push("k", X, retry_id=0), "retry_id must be"),
        (lambda kv: kv.all_reduce("a", 1, compression="int8"), "floating-point"),
        (lambda kv: kv.set_optimizer("k", None), "optimizer must be"),
        (lambda kv: kv.set_optimizer("k", Sgd(np.inf)), "lr must be"),
        (lambda kv: kv.set_optimizer(["k", "count"], Sgd(2)), '"count".*floating-point'),
        (lambda kv: kv.set_optimizer(["k", "typo"], Sgd(2)), '"typo".*no such key'),
        (lambda kv: kv.snapshot([]), "the list of keys is empty"),
        (lambda kv: kv.snapshot(["k", "count"]), '"count"'),
        (lambda kv: kv.snapshot(newer_than=-1), "newer_than must be"),
        (lambda kv: kv.empty(1, device="meta"), "device must be"),
        (lambda kv: kv.empty(1, device="gpu"), "device must be"),
        (lambda kv: kv.empty(1, device="cuda:99"), "torch sees"),
    ],
)
def test_a_bad_call_changes_nothing(kv, call, phrase):
    kv.init("k", X, optimizer=Sgd(1))
    kv.init("count", 0, mode="async")
    with pytest.raises((gradkv.InvalidArgumentError, gradkv.NotFoundError), match=phrase):
        call(kv)
    assert_array_equal(kv.push_pull("k", X), 0 * X)
