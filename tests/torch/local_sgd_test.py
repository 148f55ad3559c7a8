import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import gradkv
from gradkv.torch import LocalSgd
from tests.torch.reference import assert_all_match, backward, mlp, rows


def inner_steps(model, optimizer, x):
    for _ in range(3):
        optimizer.zero_grad()
        backward(model, x)
        optimizer.step()


def inner_optimizer(model):
    return torch.optim.AdamW(model.parameters(), lr=0.01)


def in_one_process(module, rounds, outer_rates):
    shared, copies = copy.deepcopy(module), [copy.deepcopy(module) for _ in rounds[0]]
    inner = list(map(inner_optimizer, copies))
    outer = torch.optim.SGD(shared.parameters(), momentum=0.9, nesterov=True)
    for parts, rate in zip(rounds, outer_rates, strict=True):
        for p in shared.parameters():
            p.grad = torch.zeros_like(p)
        for model, optimizer, x in zip(copies, inner, parts, strict=True):
            model.load_state_dict(shared.state_dict())
            inner_steps(model, optimizer, x)
            for p, own in zip(shared.parameters(), model.parameters(), strict=True):
                p.grad += (p - own).detach() * len(x) / sum(map(len, parts))
        outer.param_groups[0]["lr"] = rate
        outer.step()
    return shared.state_dict()


def test_equals_diloco_in_one_process(run):
    modules, rounds = [mlp() for _ in range(3)], [rows(3, 5, 9), rows(4, 4, 1), rows(2, 7, 2)]
    for module in modules:
        module[0].bias.requires_grad_(False)
        module.register_buffer("constant", torch.randn(2))
    expected = in_one_process(modules[0], rounds, [0.7, 0.7, 0.2])

    def worker(kv):
        model = modules[kv.rank]
        local, optimizer = LocalSgd(model, kv), inner_optimizer(model)
        assert len(local.keys) == 5
        for number, parts in enumerate(rounds):
            inner_steps(model, optimizer, parts[kv.rank])
            if number == 2:
                kv.set_optimizer(local.keys, gradkv.Sgd(0.2, 0.9, nesterov=True))
            local.sync(len(parts[kv.rank]))
        return model.state_dict()

    assert_all_match(run(3, worker), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64])
def test_averaging_leaves_out_weight_0_and_ranks_that_have_left(run, dtype):
    def worker(kv):
        model = nn.ParameterList([torch.ones(2, 3, dtype=dtype), torch.ones((), dtype=dtype)])
        model.append(model[0])
        local = LocalSgd(model, kv, gradkv.Sgd(lr=1))
        if kv.rank == 3:
            return kv.leave()
        for p in model.parameters():
            p.detach().fill_([2, torch.nan, 6][kv.rank])
        local.sync([3, 0, 1][kv.rank])
        return list(model.parameters())

    expected = [torch.full(shape, 3, dtype=dtype) for shape in [(2, 3), ()]]
    assert_all_match(run(4, worker)[:3], expected)


def test_compressed_changes_arrive_over_time(join):
    model = nn.ParameterList([torch.zeros(4)])
    half = gradkv.Compression("top_k", ratio=0.5)
    local = LocalSgd(model, *join(1), gradkv.Sgd(lr=1), compression=half)
    model[0].detach().copy_(torch.tensor([1, 4, 2, 3]))
    for expected in [0, 4, 0, 3], [1, 4, 2, 3]:
        local.sync()
        assert model[0].tolist() == expected


@pytest.mark.parametrize("loads_first", [False, True])
def test_checkpoint_holds_the_parameters_and_the_outer_momentum(join, loads_first):
    def outer_step(model, local):
        inner_steps(model, inner_optimizer(model), x)
        local.sync()

    (kv,), (later,), (x,), first, second = join(1), join(1), rows(3), mlp(), mlp()
    local = LocalSgd(first, kv)
    outer_step(first, local)
    kv.save("local")
    outer_step(first, local)

    if loads_first:
        later.load("local")
    local = LocalSgd(second, later)
    if not loads_first:
        later.load("local")
        local.pull()
    outer_step(second, local)
    assert_close(second.state_dict(), first.state_dict(), rtol=0, atol=0)


def test_refusals(run):
    def worker(kv):
        for module, options, words in [
            (nn.Linear(2, 2 + kv.rank), {}, "models differ"),
            (nn.LazyLinear(2), {}, "no shape yet"),
            (mlp().requires_grad_(False), {}, "no trainable parameter"),
            (mlp(), {"optimizer": None}, "optimizer must be"),
        ]:
            with pytest.raises(gradkv.InvalidArgumentError, match=words):
                LocalSgd(module, kv, **options)
        model = mlp()
        model[0].bias.requires_grad_(False)
        local = LocalSgd(model, kv, name="outer")
        model.requires_grad_(True)
        with pytest.raises(gradkv.FailedPreconditionError, match=r'"outer/0\.bias" was'):
            local.sync()

    run(2, worker)
