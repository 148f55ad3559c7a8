"""What DataParallel does with each kind of model."""

import copy
import dataclasses
import gc
import types
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradkv
from gradkv.torch import DataParallel
from tests.torch.reference import (
    Custom,
    assert_all_match,
    backward,
    check,
    gradients,
    loss,
    mlp,
    rows,
    wrap,
)


def stateful(seed):
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    module[0].bias.requires_grad_(False)
    values = torch.rand(3, 5) * 50 + seed
    for dtype in torch.bool, torch.uint8, torch.int16, torch.bfloat16, torch.complex64:
        module.register_buffer(str(dtype)[6:] + "s", (values * seed).to(dtype).T)
    module.register_buffer("nothing", torch.empty(0, 2))
    module.register_buffer("scratch", values.clone(), persistent=False)
    module[1].num_batches_tracked += seed
    return module


def test_starts_from_rank_0(run):
    modules = [stateful(seed) for seed in (1, 0, 2)]
    expected = copy.deepcopy([*modules[0].parameters(), *modules[0].buffers()])
    models = run(3, lambda kv: DataParallel(modules[kv.rank], kv))
    assert_all_match([[*m.parameters(), *m.buffers()] for m in models], expected, rtol=0, atol=0)
    assert models[1].module is modules[1]
    assert list(models[1].state_dict()) == [f"module.{key}" for key in modules[1].state_dict()]
    models[1].load_state_dict(models[0].state_dict())


def test_sync_buffers(run):
    module, parts = nn.BatchNorm1d(4).double(), rows(5, 3)

    def worker(kv):
        model = wrap(module, kv)
        backward(model, parts[kv.rank])
        model.sync_buffers()
        return model.module.running_mean

    assert_all_match(run(2, worker), 0.1 * parts[0].mean(0))


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (nn.Linear(3, 2, bias=False), r'parameter "weight" \(float32\[2, 3\].*float32\[3, 2\]'),
        (nn.Linear(2, 3, bias=False).double(), "float64"),
        (nn.Linear(2, 3, bias=False).requires_grad_(False), "frozen"),
        (nn.Linear(2, 3), 'parameter "bias".* nothing more'),
    ],
)
def test_every_rank_refuses_models_that_differ(run, other, words):
    def worker(kv):
        with pytest.raises(gradkv.InvalidArgumentError, match=f"rank 2 has .*{words}"):
            DataParallel(other if kv.rank == 2 else nn.Linear(2, 3, bias=False), kv)

    run(3, worker)


@pytest.mark.parametrize(
    ("module", "options", "words"),
    [
        (nn.Sequential(nn.Embedding(5, 2, sparse=True)), {}, '"0.weight" has sparse gradients'),
        (nn.LazyLinear(3), {}, '"weight" has no shape yet'),
        (mlp, {}, "module must be"),
        (mlp(), {"bucket_cap_mb": -1}, "bucket_cap_mb"),
        (mlp(), {"dim": -1}, "dim"),
    ],
)
def test_refusals(join, module, options, words):
    with pytest.raises(gradkv.InvalidArgumentError, match=words):
        DataParallel(module, *join(1), **options)


def test_sparse_gradient_of_a_function_is_refused(join):
    module = Custom(lambda m, x: nn.functional.embedding(x, m.a.weight, sparse=True))
    with pytest.raises(gradkv.InvalidArgumentError, match=r'"a\.weight" has sparse'):
        backward(wrap(module, *join(1)), torch.tensor([1, 2]))


def test_only_the_module_can_be_copied(join):
    model = wrap(mlp(), *join(1))
    backward(model, *rows(2))
    with pytest.raises(TypeError, match=r"\.module"):
        copy.deepcopy(model)
    backward(copy.deepcopy(model.module), *rows(2))


@pytest.mark.parametrize("sizes", [(4, 4), (128, 16), (5, 0, 2), (3,)])
def test_gradient_is_that_of_the_global_batch(run, sizes):
    scaled = Custom(lambda m, x: m.a(x).square().mean() * m.b.bias.sum())  # Its output is the loss.
    check(run, scaled, rows(*sizes), lambda model, x: model(x).backward())
    check(run, mlp(), rows(*sizes), backward)


def test_unused_parameters(run):
    def route(m, x):
        return m.a(x) + (m.b(x) if (x[:, 0] > 0).all() else 0)

    module, parts = Custom(route), rows(3, 5, 0)
    parts[0][:, 0], parts[1][:, 0] = 1, -1

    def worker(kv):
        model = wrap(module, kv)
        backward(model, parts[kv.rank])
        first = gradients(model)
        model.zero_grad()
        backward(model, parts[2 if kv.rank == 2 else 1])  # Only the empty batch goes through b.
        return first + gradients(model)

    results = run(3, worker)
    loss(torch.cat([module(part) for part in parts])).backward()
    expected = gradients(module)
    module.zero_grad()
    backward(module, parts[1])
    expected += gradients(module)
    assert [i for i, g in enumerate(expected) if g is None] == [4, 5, 8, 9, 10, 11]
    assert_all_match(results, expected)


def test_rank_that_uses_no_parameter(run):
    module, parts = Custom(lambda m, x, use: m.a(x) if use else x * 2), rows(3, 5)

    def worker(kv):
        model = wrap(module, kv)
        loss(model(parts[kv.rank].clone().requires_grad_(), kv.rank == 0)).backward()
        return gradients(model)

    results = run(2, worker)
    loss(torch.cat([module(parts[0], True), module(parts[1], False)])).backward()
    assert_all_match(results, gradients(module))


def test_output_outside_the_loss_leaves_its_parameters_unused(run):
    module = Custom(lambda m, x: (m.a(x), m.b(x)))
    result = check(run, module, rows(3, 5), lambda model, x: loss(model(x)[0]).backward())
    assert result[2] is None


def test_tied_and_frozen_parameters(run):
    module = Custom(lambda m, x: m.c(m.b(m.a(x).tanh()).tanh()))
    module.c.weight = module.a.weight
    module.b.weight.requires_grad_(False)
    assert check(run, module, rows(3, 5), backward)[2] is None


def test_freezing_and_converting_after_wrapping(run):
    def step(model, x):
        first, *_, last = model.parameters()
        backward(model, x)
        first.requires_grad_(True)
        last.requires_grad_(False)
        backward(model, x)
        backward(model.float(), x.float())

    module = mlp()
    module[0].weight.requires_grad_(False)
    check(run, module, rows(3, 5), step)


def test_accumulating_after_a_conversion_there_and_back(run):
    module, parts = mlp(), rows(6, 4)

    def worker(kv):
        model, x = wrap(module, kv), parts[kv.rank]
        backward(model, x)
        model.zero_grad()
        with torch.no_grad():
            model.float()(x.float())
        model.double()
        with model.no_sync():
            (loss(model(x[:1])) / 2).backward()
        (loss(model(x[1:])) / 2).backward()
        return gradients(model)

    results = run(2, worker)
    backward(module.float().double(), torch.cat(parts))
    assert_all_match(results, gradients(module))


def test_adding_a_layer_after_wrapping(run):
    extra = nn.Linear(8, 8).double()

    def step(model, x):
        backward(model, x)
        getattr(model, "module", model).insert(1, copy.deepcopy(extra))
        backward(model, x)

    check(run, mlp(), rows(3, 5), step)


def test_mixed_dtypes(run):
    dtypes = torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64

    class Mixed(nn.Module):
        def forward(self, x):
            return sum((x.to(p.dtype) * p).abs().double() for p in self.factors)

    module, parts = Mixed(), rows(3, 9)
    module.factors = nn.ParameterList(torch.randn(4, dtype=dtype) for dtype in dtypes * 2)

    def worker(kv):
        model = wrap(module, kv, bucket_cap_mb=25)
        backward(model, parts[kv.rank])
        return gradients(model)

    results = run(2, worker)
    backward(module, torch.cat(parts))
    for index, p in enumerate(module.factors):
        rtol = 8 * torch.finfo(p.dtype).eps
        assert_all_match([result[index] for result in results], p.grad, rtol=rtol, atol=0)


def test_channels_last(run):
    module = nn.Conv2d(3, 5, 2).double().to(memory_format=torch.channels_last)
    parts = [torch.randn(count, 3, 4, 4).double() for count in (2, 0, 5)]
    assert check(run, module, parts, backward)[0].stride() == module.weight.stride()


@dataclasses.dataclass(frozen=True)
class Record:
    value: torch.Tensor


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda y: {"label": "y", "all": [None, (y,)]}, lambda out: out["all"][1][0]),
        (Record, lambda out: out.value),
        (lambda y: types.SimpleNamespace(value=y), lambda out: out.value),
        (lambda y: y.view(-1, 2, 2), lambda out: out.mul_(3)),
    ],
    ids=["containers", "dataclass", "opaque", "view changed in place"],
)
def test_kinds_of_input_and_output(run, pack, unpack):
    def step(model, x):
        y = unpack(model(torch.tensor(2.0), batch={"x": Record(x)}))
        loss(y).backward(retain_graph=True)
        loss(y + 1).backward()

    module = Custom(lambda m, scale, batch: pack(m.a(batch["x"].value * scale)))
    check(run, module, rows(3, 5), step)


def test_batch_dimension(run):
    module, parts = mlp(), [torch.randn(2, count, 4).double() for count in (1, 6)]

    def worker(kv):
        model = wrap(module, kv, dim=1)
        model(parts[kv.rank]).mean().backward()
        return gradients(model)

    results = run(2, worker)
    module(torch.cat(parts, 1)).mean().backward()
    assert_all_match(results, gradients(module))


def test_input_with_no_batch_dimension_needs_a_weight(join):
    model = wrap(Custom(lambda m: m.a.bias.sum()), *join(1))
    with pytest.raises(gradkv.InvalidArgumentError, match="set_weight"):
        model().backward()
    model.set_weight(1)
    model().backward()
    assert model.module.a.bias.grad.tolist() == [1] * 4


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("opaque", [False, True])
def test_checkpoints_that_share_a_layer(run, reentrant, opaque):
    def forward(m, x, repeats):
        x = m.a(x)
        for layer in [m.b] * repeats + [m.c]:
            x = checkpoint(nn.Sequential(layer, nn.Tanh()), x, use_reentrant=reentrant)
        return types.SimpleNamespace(y=x) if opaque else {"y": x}

    def output(model, x, repeats):
        return model(x, repeats).y if opaque else model(x, repeats)["y"]

    module, parts = Custom(forward), rows(3, 5)
    steps = [(1, 2), (2, 2), (3, 1), (1, 0)]  # How often each rank goes through b.

    def worker(kv):
        model = wrap(module, kv)
        for repeats in steps:
            loss(output(model, parts[kv.rank], repeats[kv.rank])).backward()
        return gradients(model)

    results = run(2, worker)
    for repeats in steps:
        loss(torch.cat([output(module, parts[r], repeats[r]) for r in range(2)])).backward()
    assert_all_match(results, gradients(module))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_around_the_wrapper(run, reentrant):
    def step(model, x):
        x = x.clone().requires_grad_()
        for _ in range(2):
            loss(checkpoint(model, x, use_reentrant=reentrant)).backward()

    check(run, mlp(), rows(3, 5), step)


def test_keeps_no_graph_and_no_wrapper_alive(run):
    module, parts = mlp(), rows(3, 5)

    def worker(kv):
        model = wrap(module, kv)
        backward(model, parts[kv.rank])
        x = parts[kv.rank].clone()
        model(x)
        x = weakref.ref(x)
        assert x() is None

        model(parts[kv.rank])
        inner, model = model.module, weakref.ref(model)
        gc.collect()
        assert model() is None
        backward(inner, parts[0])  # Local again.
        inner.zero_grad()
        backward(again := DataParallel(inner, kv), parts[kv.rank])
        return gradients(again)

    results = run(2, worker)
    backward(module, torch.cat(parts))
    assert_all_match(results, gradients(module))
