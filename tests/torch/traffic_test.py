"""The priority and the compression of DataParallel's buckets."""

import itertools

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import gradkv
from tests.torch.reference import (
    Custom,
    assert_all_match,
    backward,
    gradients,
    loss,
    mlp,
    record,
    rows,
    wrap,
)

A_QUARTER = gradkv.Compression("top_k", ratio=0.25)


def scaled_backward(model, x, factor):
    model.zero_grad()
    (loss(model(x)) * factor).backward()
    return gradients(model)


@pytest.mark.parametrize("order", ["abc", "cab", "bcab"])
@pytest.mark.parametrize("compression", [None, "float16"])
def test_priority_follows_the_forward_pass(join, order, compression):
    def forward(m, x):
        for layer in order:
            x = (x @ getattr(m, layer).weight).tanh()
        return x

    (kv,), module = join(1), Custom(forward)
    model = wrap(module, kv, compression=compression)
    calls = record(kv, "all_reduce_async")
    backward(model, *rows(3))

    def layer_in(buffer):
        weights = {layer: getattr(model.module, layer).weight for layer in "abc"}
        return [layer for layer, w in weights.items() if torch.equal(buffer, w.grad.flatten())]

    *buckets, (_, votes) = calls
    buckets.sort(key=lambda call: -call[1]["priority"])
    found = [layer_in(buffer) for (_, buffer), _ in buckets]
    assert found == [[layer] for layer in dict.fromkeys(order)] + [[]] * 3  # The unused biases.
    assert len({options["priority"] for _, options in buckets}) == 4
    assert votes["priority"] > buckets[0][1]["priority"]


@pytest.mark.parametrize(
    "compression",
    [
        "bfloat16",
        "int8",
        "one_bit",
        gradkv.Compression("two_bit", threshold=0.5),
        A_QUARTER,
    ],
    ids=str,
)
def test_compressed_gradients_agree_on_all_ranks_and_add_up_over_time(run, compression):
    module, parts, steps = mlp(), rows(3, 0, 5), 40
    module.register_parameter("unused", nn.Parameter(torch.ones(2).double()))

    def worker(kv):
        model = wrap(module, kv, bucket_cap_mb=25, compression=compression)
        history = [scaled_backward(model, parts[kv.rank], 1) for _ in range(steps)]
        assert all(unused is None for unused, *_ in history)
        return torch.stack([torch.cat([g.flatten() for g in used]) for _, *used in history])

    results = run(3, worker)
    assert_all_match(results, results[0])
    exact = torch.cat([g.flatten() for g in scaled_backward(module, torch.cat(parts), 1)[1:]])
    first, mean = (results[0][0] - exact).norm(), (results[0].mean(0) - exact).norm()
    assert first > 1e-4 * exact.norm()
    assert mean < first / 2  # With no residual, the two would be equal.


def test_a_residual_does_not_go_to_a_parameter_that_is_unfrozen(join):
    module = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(2))).double()
    module[1].requires_grad_(False)
    model, (x,) = wrap(module, *join(1), compression=A_QUARTER), rows(3)
    assert scaled_backward(model, x, 1)[0].count_nonzero() == 4
    model.requires_grad_(True)
    assert not scaled_backward(model, x, 0)[1].any()


def test_a_frozen_parameters_old_gradient_takes_no_room(join):
    module, (x,) = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(2))).double(), rows(3)
    model = wrap(module, *join(1), bucket_cap_mb=25, compression=A_QUARTER)
    backward(model, x)
    model.module[1].requires_grad_(False).weight.grad.fill_(1e6)
    model.module[0].zero_grad()
    backward(model, x)
    assert model.module[0].weight.grad.any()


@pytest.mark.parametrize("repeats", [(2, 2), (1, 2)])
def test_a_layer_in_several_checkpoints_is_not_counted_twice(join, repeats):
    def forward(m, x):
        x = m.a(x)
        for _ in range(next(counts)):
            x = checkpoint(m.b, x, use_reentrant=True)
        return x

    module, (x,) = Custom(forward), rows(3)
    (kv,) = join(1)
    model, calls = wrap(module, kv, compression=A_QUARTER), record(kv, "all_reduce_async")
    counts = itertools.chain(repeats[:1], itertools.repeat(repeats[1]))
    total = sum(scaled_backward(model, x, factor)[2] for factor in (0, 1, 0, 0, 0, 0))
    assert_close(total, scaled_backward(module, x, 1)[2], rtol=1e-6, atol=0)
    exact = [
        name for (name, _), options in calls if "bucket" in name and not options["compression"]
    ]
    assert len(exact) == (0 if repeats[0] == repeats[1] else 2)


def test_a_gradient_that_is_not_finite_shows_on_every_rank_and_only_once(run):
    module, parts = mlp(), rows(3, 5)

    def worker(kv):
        model = wrap(module, kv, compression="int8")
        steps = [scaled_backward(model, parts[kv.rank], f) for f in ([1, torch.inf][kv.rank], 1)]
        return [all(g.isfinite().all() for g in step) for step in steps]

    assert run(2, worker) == [[False, True]] * 2


def test_wrong_and_unequal_codecs_are_refused(run):
    def worker(kv):
        with pytest.raises(gradkv.InvalidArgumentError, match="compression must be one of"):
            gradkv.torch.HookState(kv, compression="zip")
        with pytest.raises(gradkv.InvalidArgumentError, match="compression must be one of"):
            wrap(mlp(), kv, compression="zip")
        with pytest.raises(gradkv.InvalidArgumentError, match=r"rank 1 has compression.*int8"):
            wrap(mlp(), kv, compression=[None, "int8"][kv.rank])
        wrap(mlp(), kv, compression=["int8", gradkv.Compression("int8")][kv.rank])

    run(2, worker)
