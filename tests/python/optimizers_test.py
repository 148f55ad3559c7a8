"""The store's optimizers against torch.optim."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.testing import assert_close

import gradkv
from gradkv import Adagrad, Adam, AdamW, Group, Sgd

STEPS = 6
SHAPES = {"a": (3, 5), "b": (1500,), "c": ()}

OPTIMIZERS = [
    Sgd(0.1),
    Sgd(0.1, 0.9, weight_decay=0.05),
    Sgd(0.1, 0.9, nesterov=True, grad_scale=0.25, clip_value=0.2),
    Adam(),
    Adam(0.05, (0.8, 0.9), 1e-3, 0.1, grad_scale=-2),
    AdamW(),
    AdamW(0.05, (0.5, 0.75), 1e-4, 0.3, clip_value=0.5),
    Adagrad(),
    Adagrad(0.2, 0.1, 0.05, 0.5, 1e-3, grad_scale=3, clip_value=1),
]


def noise(shape, *seed, dtype=torch.float32):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape)).to(dtype)


def tensors(*seed, dtype=torch.float32):
    return [noise(shape, *seed, n, dtype=dtype) for n, shape in enumerate(SHAPES.values())]


class Reference:
    """Plain PyTorch, with a float32 copy of half-precision values."""

    def __init__(self, values, optimizer, max_norm=None):
        self.values = [x.to(torch.promote_types(x.dtype, torch.float32), copy=True) for x in values]
        self._max_norm = max_norm or math.inf
        kind = getattr(torch.optim, type(optimizer).__name__.replace("Sgd", "SGD"))
        self._torch = kind(self.values, **self._take(optimizer))

    def _take(self, optimizer):
        options = dataclasses.asdict(optimizer)
        self._scale, self._clip = options.pop("grad_scale"), options.pop("clip_value")
        return options

    def set_optimizer(self, optimizer):
        self._torch.param_groups[0].update(self._take(optimizer))

    def step(self, gradients):
        for value, gradient in zip(self.values, gradients, strict=True):
            value.grad = gradient.to(value.dtype) * self._scale
        norm = clip_grad_norm_(self.values, self._max_norm)
        if self._clip:
            clip_grad_value_(self.values, self._clip)
        self._torch.step()
        return norm.item()


def mean_of_ranks(step, dtype=torch.float32):
    """Rank r has the weight r + 1."""
    each = zip(*(tensors(step, rank, dtype=dtype) for rank in range(3)), strict=True)
    return [(x + 2 * y + 3 * z) / 6 for x, y, z in each]


def test_the_defaults_are_torchs():
    for ours in (Sgd(1e-3), Adam(), AdamW(), Adagrad()):
        kind = getattr(torch.optim, type(ours).__name__.replace("Sgd", "SGD"))
        theirs = kind([torch.zeros(1)]).defaults | {"grad_scale": 1, "clip_value": None}
        assert dataclasses.asdict(ours).items() <= theirs.items()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
def test_a_weighted_mean_on_two_hosts(run, optimizer, dtype):
    def work(kv):
        kv.init(SHAPES, tensors(99, dtype=dtype), reduce="mean", optimizer=optimizer)
        for step in range(STEPS):
            kv.push(SHAPES, tensors(step, kv.rank, dtype=dtype), weight=kv.rank + 1)
        assert [info.optimizer for info in kv.keys()] == [optimizer] * 3
        return kv.pull(SHAPES)

    reference = Reference(tensors(99, dtype=dtype), optimizer)
    for step in range(STEPS):
        reference.step(mean_of_ranks(step, dtype))
    first, *others = run(3, work)
    tolerance = 1e-5 if dtype == torch.float32 else 1e-12
    assert_close(first, reference.values, rtol=tolerance, atol=tolerance)
    assert_close(others, [first, first], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("optimizer", [Sgd(1e-4, 0.5), AdamW(1e-4), Adagrad(2e-4)], ids=str)
def test_master_weights_keep_updates_that_half_precision_would_round_away(kv, optimizer, dtype):
    start, gradient = torch.full([100], 1.5, dtype=dtype), torch.ones(100, dtype=dtype)
    kv.init("w", start, optimizer=optimizer)
    reference = Reference([start], optimizer)
    for _ in range(150):
        kv.push("w", gradient)
        reference.step([gradient])
    assert_close(kv.pull("w"), reference.values[0].to(dtype), rtol=0, atol=0)
    assert (kv.pull("w") < start).all()


@pytest.mark.parametrize("optimizer", OPTIMIZERS[2::2], ids=str)
@pytest.mark.parametrize("max_norm", [0.5, 1000])
def test_a_group_is_clipped_by_its_norm(run, optimizer, max_norm):
    def work(kv):
        group = Group("model", max_norm=max_norm)
        kv.init(SHAPES, tensors(99), reduce="mean", optimizer=optimizer, group=group)
        assert {info.group for info in kv.keys()} == {dataclasses.replace(group, size=3)}
        pushes = [
            kv.push(SHAPES, tensors(step, kv.rank), weight=kv.rank + 1) for step in range(STEPS)
        ]
        assert not any(push.skipped() for push in pushes)
        return kv.pull(SHAPES), [push.grad_norm() for push in pushes]

    reference = Reference(tensors(99), optimizer, max_norm)
    norms = [reference.step(mean_of_ranks(step)) for step in range(STEPS)]
    first, *others = run(3, work)
    assert_close(first, (reference.values, norms), rtol=1e-5, atol=1e-5)
    assert_close(others, [first, first], rtol=0, atol=0)


@pytest.mark.parametrize("poison", [math.inf, math.nan])
def test_one_bad_element_skips_the_whole_group_and_its_step_count(run, poison):
    def work(kv):
        group = Group("model", skip_nonfinite=True)
        kv.init(SHAPES, tensors(99), reduce="mean", optimizer=Adam(0.1), group=group)
        skips = []
        for step in range(STEPS):
            gradients = tensors(step, kv.rank)
            if (step, kv.rank) == (2, 1):
                gradients[1][1234] = poison
            pushed = kv.push_pull_async(SHAPES, gradients, weight=kv.rank + 1)
            skips.append(pushed.skipped())
            assert math.isfinite(pushed.grad_norm()) != pushed.skipped()
        return pushed.result(), skips

    reference = Reference(tensors(99), Adam(0.1))
    for step in set(range(STEPS)) - {2}:
        reference.step(mean_of_ranks(step))
    for values, skips in run(3, work):
        assert skips == [step == 2 for step in range(STEPS)]
        assert_close(values, reference.values, rtol=1e-5, atol=1e-5)


def test_a_group_over_several_calls_waits_for_its_last_key(kv):
    group = Group("g", 2, max_norm=1)
    for key in "ab":
        kv.init(key, 0.0, optimizer=Sgd(1), group=group)
    kv.init("alone", 0.0, optimizer=Sgd(1))
    first = kv.push("a", 3.0)
    kv.set_optimizer("a", Sgd(2))  # It must neither wait for that push nor change it.
    alone = kv.push("alone", 7.0)
    assert (alone.grad_norm(), alone.skipped(), first.done()) == (None, False, False)
    assert kv.push(["alone", "b"], [0.0, 4.0]).grad_norm() == first.grad_norm() == 5
    assert kv.pull(["a", "b"]) == pytest.approx([-0.6, -0.8])


@pytest.mark.parametrize("optimizer", OPTIMIZERS[1::2], ids=str)
def test_a_schedule_keeps_the_state_and_waits_for_nothing(run, optimizer):
    schedule = [dataclasses.replace(optimizer, lr=0.2 / (1 + step)) for step in range(STEPS)]

    def work(kv):
        kv.init(SHAPES, tensors(99), reduce="mean", optimizer=optimizer)
        for step, current in enumerate(schedule):
            kv.set_optimizer_async(SHAPES, current)
            kv.push(SHAPES, tensors(step, kv.rank), weight=kv.rank + 1)
        values = kv.pull(SHAPES)
        assert kv.keys()[0].optimizer == schedule[-1]
        return values

    reference = Reference(tensors(99), optimizer)
    for step, current in enumerate(schedule):
        reference.set_optimizer(current)
        reference.step(mean_of_ranks(step))
    assert_close(run(3, work), [reference.values] * 3, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("odd_rank", [1, 2], ids=["another host", "the same host"])
def test_workers_that_disagree_on_the_optimizer_end_the_job(run, odd_rank):
    def work(kv):
        kv.init("w", np.ones(3), optimizer=Sgd(0.5))
        if kv.rank == odd_rank:
            kv.set_optimizer("w", Sgd(0.25))
        kv.push_pull("w", np.ones(3))

    with pytest.raises(gradkv.AbortedError, match=r'"w".*Sgd\(lr=0\.25\)'):
        run(3, work)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
def test_a_table_whose_rows_are_all_pushed_is_a_dense_parameter(run, optimizer, mode):
    ids = torch.arange(40) * 7919

    def work(kv):
        init = gradkv.RowInit("normal", 1, seed=3)
        kv.init_table("t", 5, optimizer=optimizer, mode=mode, init=init)
        start = kv.pull_rows("t", ids)
        kv.barrier()
        for step in range(STEPS):
            if mode == "sync":
                mine = slice(kv.rank, None, 2)
                kv.push_rows("t", ids[mine], noise((40, 5), step)[mine])
            elif kv.rank == 1:
                kv.push_rows("t", ids, noise((40, 5), step)).result()
        kv.barrier()
        return start, kv.pull_rows("t", ids)

    (start, end), other = run(2, work)
    reference = Reference([start], optimizer)
    for step in range(STEPS):
        reference.step([noise((40, 5), step)])
    assert_close(end, reference.values[0], rtol=1e-5, atol=1e-5)
    assert_close(other, (start, end), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize(
    ("ours", "theirs"), [(Sgd(0.1), torch.optim.SGD), (Adagrad(0.1), torch.optim.Adagrad)]
)
def test_a_table_against_a_sparse_embedding(kv, ours, theirs):
    kv.init_table("t", 4, optimizer=ours, init=gradkv.RowInit("uniform", 0.5))
    everything = torch.arange(30)
    embedding = torch.nn.Embedding.from_pretrained(
        kv.pull_rows("t", everything), freeze=False, sparse=True
    )
    optimizer = theirs(embedding.parameters(), lr=0.1)
    for step in range(STEPS):
        ids = torch.tensor(np.random.default_rng(step).integers(0, 20, (4, 3)))
        rows = kv.pull_rows("t", ids).requires_grad_()
        rows.sin().sum().backward()
        kv.push_rows("t", ids, rows.grad)
        optimizer.zero_grad()
        embedding(ids).sin().sum().backward()
        optimizer.step()
    assert_close(kv.pull_rows("t", everything), embedding.weight.detach())
