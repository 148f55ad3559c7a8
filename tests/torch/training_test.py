"""What DataParallel does in each kind of training loop."""

import contextlib
import copy
import threading

import pytest
import torch
from torch import nn

import gradkv
from tests.cli.program import PATIENCE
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


def accumulate(model, micro_batches, finish=True):
    for number, x in enumerate(micro_batches, 1):
        last = finish and number == len(micro_batches)
        with contextlib.nullcontext() if last else model.no_sync():
            (loss(model(x)) / len(micro_batches)).backward()


@pytest.mark.parametrize("before", ["none", "zeros", "synced", "discarded", "discarded as zeros"])
@pytest.mark.parametrize(
    "sizes",
    [
        [(4, 4), (4, 4)],
        [(7, 1, 3), (2, 9, 5)],
        [(0, 3, 0), (2, 0, 0), (0, 0, 0)],
        [(8, 8, 8, 3), (2,)],
    ],
    ids=["equal", "unequal", "empty", "other counts"],
)
def test_accumulation_gives_the_mean_over_all_samples(run, sizes, before):
    module, earlier = mlp(), rows(*range(1, len(sizes) + 1))
    micro_batches = [rows(*counts) for counts in sizes]

    def worker(kv):
        model = wrap(module, kv)
        if before != "none":
            accumulate(model, [earlier[kv.rank]], finish="discarded" not in before)
        if before != "synced":
            model.zero_grad(set_to_none="zeros" not in before)
        accumulate(model, micro_batches[kv.rank])
        return gradients(model)

    results = run(len(sizes), worker)
    if before == "synced":
        backward(module, torch.cat(earlier))
    backward(module, torch.cat([x for own in micro_batches for x in own]))
    assert_all_match(results, gradients(module))


def test_no_sync_waits_for_nobody(run):
    module, (x,) = mlp(), rows(3)

    def worker(kv):
        model = wrap(module, kv)
        if kv.rank == 0:
            accumulate(model, [x], finish=False)
        return gradients(model)

    results = run(2, worker)
    backward(module, x)
    torch.testing.assert_close(results[0], gradients(module))


def test_parameter_used_only_under_no_sync(run):
    module = Custom(lambda m, x, i: [m.a, m.b][i](x))
    parts = [rows(2, 5), rows(4, 1)]

    def worker(kv):
        model = wrap(module, kv)
        with model.no_sync():
            (loss(model(parts[kv.rank][0], kv.rank)) / 2).backward()
        (loss(model(parts[kv.rank][1], 0)) / 2).backward()
        return gradients(model)

    results = run(2, worker)
    outputs = [module(own[0], rank) for rank, own in enumerate(parts)]
    loss(torch.cat(outputs + [module(own[1], 0) for own in parts])).backward()
    assert_all_match(results, gradients(module))


@pytest.mark.parametrize("micro_batches", [1, 2])
def test_weights_count_tokens(run, micro_batches):
    module = mlp()
    x = torch.randn(3, 2, 5, 4, dtype=torch.float64)  # Rank, sequence, token.
    mask = torch.arange(5) < torch.tensor([[5, 1], [0, 0], [0, 3]]).unsqueeze(2)

    def token_mean(model, x, mask):
        return (model(x).square().sum(-1) * mask).sum() / mask.sum()

    def worker(kv):
        model = wrap(module, kv)
        for number in range(micro_batches):
            own, counted = (t[kv.rank].chunk(micro_batches)[number] for t in (x, mask))
            model.require_backward_grad_sync = number == micro_batches - 1
            model.set_weight(counted.sum())
            (token_mean(model, own, counted) / micro_batches).backward()
        backward(model, x[kv.rank, 0, : kv.rank + 1])  # By samples again.
        return gradients(model)

    results = run(3, worker)
    token_mean(module, x, mask).backward()
    backward(module, torch.cat([x[rank, 0, : rank + 1] for rank in range(3)]))
    assert_all_match(results, gradients(module))


@pytest.mark.parametrize("weight", [-1, float("nan"), float("inf"), "3"])
def test_bad_weight(join, weight):
    with pytest.raises(gradkv.InvalidArgumentError, match="weight"):
        wrap(mlp(), *join(1)).set_weight(weight)


def test_step_with_no_samples_adds_zeros(run):
    def step(model, x):
        backward(model, x[:0])
        assert all(gradient.eq(0).all() for gradient in gradients(model))
        backward(model, x)
        backward(model, x[:0])

    check(run, mlp(), rows(3, 5), step)


def test_others_go_on_after_a_rank_leaves(run):
    module, parts = mlp(), rows(3, 5, 2)

    def worker(kv):
        model = wrap(module, kv)
        if kv.rank == 0:
            return kv.leave()
        backward(model, parts[kv.rank])
        return gradients(model)

    results = run(3, worker)
    backward(module, torch.cat(parts[1:]))
    assert_all_match(results[1:], gradients(module))


def test_several_forwards_before_one_backward(run):
    module, parts = mlp(), [rows(2, 7), rows(6, 1)]

    def worker(kv):
        model = wrap(module, kv)
        loss(torch.cat([model(x) for x in parts[kv.rank]])).backward()
        return gradients(model)

    results = run(2, worker)
    backward(module, torch.cat(parts[0] + parts[1]))
    assert_all_match(results, gradients(module))


def test_each_backward_has_the_weight_of_its_own_forward(run):
    def step(model, x):
        first, second = model(x), model(x[x[:, 0] > 0])
        loss(first).backward(retain_graph=True)
        loss(second).backward()
        first.mean().backward()

    check(run, mlp(), rows(9, 14), step)


def test_forwards_on_one_rank_alone_do_not_count(run):
    def step(model, x):
        output = model(x)
        if len(x) == 3:
            with torch.no_grad():
                model(x)
            with torch.inference_mode():
                model(x)
            _kept = model.eval()(x.repeat(9, 1))
            probe = x.clone().requires_grad_()
            torch.autograd.grad(model(probe).sum(), [probe, *model.parameters()])
        loss(output).backward()

    check(run, mlp(), rows(3, 5), step)


def test_penalties(run):
    def step(model, x):
        x = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        (
            loss(model(x)) + loss(slope) + sum(p.square().sum() for p in model.parameters())
        ).backward()
        sum(p.abs().sum() for p in model.parameters()).backward()
        loss(model(x)).backward(inputs=list(model.parameters())[:2])

    check(run, mlp(), rows(3, 5), step)


def test_two_models_whose_backward_order_differs_by_rank(run):
    modules, parts = [mlp(), mlp()], rows(3, 5)
    for module in modules:  # So that each has a bucket left at the end.
        module.register_parameter("unused", nn.Parameter(torch.ones(2)))

    def worker(kv):
        models = [wrap(module, kv) for module in modules]
        loss(sum(model(parts[kv.rank]) for model in models[:: 1 - 2 * kv.rank])).backward()
        return [gradients(model) for model in models]

    results = run(2, worker)
    loss(sum(module(torch.cat(parts)) for module in modules)).backward()
    assert_all_match(results, [gradients(module) for module in modules])


def test_one_model_feeding_another_that_is_frozen_in_turns(run):
    modules, parts = [nn.Linear(4, 4).double(), mlp()], rows(3, 5)

    def train(maker, critic, x):
        for _ in range(2):
            loss(critic.requires_grad_(True)(maker(x).detach())).backward()
            loss(critic.requires_grad_(False)(maker(x))).backward()
        return gradients(maker) + gradients(critic)

    results = run(2, lambda kv: train(*(wrap(m, kv) for m in modules), parts[kv.rank]))
    assert_all_match(results, train(*modules, torch.cat(parts)))


def test_clipping_and_a_scaler_that_skips_a_step_on_every_rank(run):
    module = mlp(torch.float32)
    steps = [rows(3, 5, dtype=torch.float32) for _ in range(4)]
    steps[1][1][0, 0] = float("nan")

    def train(model, batches):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        scaler = torch.amp.GradScaler("cpu", init_scale=64)
        for x in batches:
            optimizer.zero_grad()
            scaler.scale(loss(model(x))).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 32
        return list(model.parameters())

    results = run(2, lambda kv: train(wrap(module, kv), [parts[kv.rank] for parts in steps]))
    assert_all_match(results, train(copy.deepcopy(module), map(torch.cat, steps)))


def test_autocast(run):
    def step(model, x):
        with torch.autocast("cpu", torch.bfloat16):
            output = model(x)
        assert output.dtype == torch.bfloat16
        loss(output.float()).backward()

    check(run, mlp(torch.float32), rows(2, 14, dtype=torch.float32), step, rtol=0.02, atol=0.005)


def test_compiled(join):
    module, (x,) = mlp(), rows(3)
    model = wrap(module, *join(1))
    model.compile(backend="aot_eager")
    accumulate(model, [x[:1], x[1:]])
    backward(module, x)
    torch.testing.assert_close(gradients(model), gradients(module))


def test_buckets_are_reduced_in_shared_memory_before_backward_ends(run):
    module, parts = mlp(), rows(3, 5)

    def worker(kv):
        buffers, rounds, done_early = [], [], []
        empty, all_reduce = kv.empty, kv.all_reduce_async
        kv.empty = lambda *args: buffers.append(empty(*args)) or buffers[-1]
        kv.all_reduce_async = lambda *a, **k: rounds.append(all_reduce(*a, **k)) or rounds[-1]
        model = wrap(module, kv)
        hidden = []
        model.module[0].register_forward_hook(lambda _, __, y: hidden.append(y))
        output = model(parts[kv.rank])
        hidden[0].register_hook(lambda _: done_early.extend(r.result(PATIENCE) for r in rounds))
        loss(output).backward()
        assert len(done_early) == 4  # All but the first layer's.
        assert all(any(result is buffer for buffer in buffers) for result in done_early)

    run(2, worker)


class Lost(Exception):
    pass


def test_failure_of_the_job_comes_out_of_backward(daemon):
    module, (x,) = mlp(), rows(3)
    options = {"address": daemon.address, "job": "failing", "world_size": 2}

    def victim():
        with contextlib.suppress(Lost), gradkv.connect(rank=1, **options) as kv:
            backward(wrap(module, kv), x)
            kv.barrier()
            sent.wait(PATIENCE)
            raise Lost

    sent = threading.Event()
    (thread := threading.Thread(target=victim)).start()
    kv = gradkv.connect(rank=0, **options)
    model = wrap(module, kv)
    backward(model, x)
    kv.barrier()
    model.module[0].weight.register_hook(lambda _: sent.set())
    for _ in range(3):
        with pytest.raises(gradkv.UnavailableError, match="rank 1"):
            backward(model, x)
    with pytest.raises(gradkv.UnavailableError):
        kv.close()
    thread.join()


def raise_lost(_):
    raise Lost


def test_backward_that_raised_before_sending_can_be_repeated(run):
    def step(model, x):
        if len(x) == 3:
            hook = list(model.parameters())[-1].register_hook(raise_lost)
            with pytest.raises(Lost):
                backward(model, x)
            hook.remove()
            model.zero_grad()
        backward(model, x)

    check(run, mlp(), rows(3, 5), step)


def test_backward_that_raised_after_sending_is_not_passed_over(join):
    model, (x,) = wrap(mlp(), *join(1)), rows(3)
    hook = model.module[0].weight.register_hook(raise_lost)
    with pytest.raises(Lost):
        backward(model, x)
    hook.remove()
    with pytest.raises(gradkv.FailedPreconditionError, match="out of step"):
        backward(model, x)
