"""The steps of an elastic job, with workers that are threads."""

import copy
import itertools
import multiprocessing
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradkv
from gradkv.torch import Elastic, Embedding
from gradkv.torch._prefetch import Prefetcher
from tests.cli.program import wait_for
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

Refused = gradkv.FailedPreconditionError


def one_step(run, data, **options):
    return run.steps("train", data, global_batch=len(data), epochs=1, **options)


def gradients_alone(module, x):
    backward(module := copy.deepcopy(module), x)
    return gradients(module)


def shared_layer(model, x):
    for _ in range(2):
        x = checkpoint(model.b, model.a(x), use_reentrant=True)
    return x  # `c` is never used.


@pytest.mark.parametrize(
    ("workers", "samples", "max_batch"), [(1, 7, 2), (2, 7, 3), (3, 7, None), (3, 2, 1)]
)
@pytest.mark.parametrize("make", [mlp, lambda: Custom(shared_layer)])
def test_gradient_is_the_global_batchs(run_elastic, make, workers, samples, max_batch):
    module, (data,) = make(), rows(samples)

    def worker(kv):
        model = wrap(module, kv)
        steps = Elastic(kv, model=model).steps(
            "train", data, global_batch=samples, epochs=2, max_batch=max_batch
        )
        for step in steps:
            for x, indices in zip(step, step.micro_batches, strict=True):
                assert torch.equal(x, data[indices])
                assert 0 < len(x) <= (max_batch or samples)
                backward(model, x)
            assert step.commit()
        return gradients(model)

    assert_all_match(run_elastic(workers, worker), gradients_alone(module, data))


def test_weights_may_be_given_and_micro_batches_passed_over(run_elastic):
    module, (data,) = mlp(), rows(8)

    def worker(kv):
        model = wrap(module, kv)
        for step in one_step(Elastic(kv, model=model), range(8), max_batch=2, shuffle=False):
            for ids in step:
                if ids[0] != 4:  # Rank 0's last micro-batch is [4, 6].
                    model.set_weight((ids != 1).sum())
                    backward(model, data[ids[ids != 1]])
            assert step.commit()
        return gradients(model)

    assert_all_match(run_elastic(2, worker), gradients_alone(module, data[[0, 2, 3, 5, 7]]))


def test_buckets_go_out_in_the_last_backward_and_only_of_trained_models(alone):
    model, idle = wrap(mlp(), alone), wrap(mlp(), alone)
    calls, sent = record(alone, "all_reduce_async"), []
    for step in one_step(Elastic(alone, model=model, idle=idle), *rows(6), max_batch=2):
        for x in step:
            backward(model, x)
            sent.append(len(calls))
        assert step.commit()
    assert sent == [0, 0, 6]
    assert sum("bucket" in name for (name, _), _ in calls) == 6
    assert gradients(idle) == [None] * 6


def test_workers_begin_with_the_leaders_state_and_buckets(run_elastic):
    modules, (data,) = [mlp(), mlp()], rows(4)
    modules[0][2].requires_grad_(False)
    turns = itertools.count()

    def worker(kv):
        model = wrap(module := modules[next(turns)], kv, bucket_cap_mb=1, compression="bfloat16")
        for step in one_step(Elastic(kv, model=model), data):
            for x in step:
                backward(model, x)
            assert step.commit()
        return step.rank, module, gradients(model)

    (_, leaders, first), (_, _, second) = sorted(run_elastic(2, worker))
    assert_all_match([first, second], gradients_alone(leaders, data), rtol=0.01, atol=0.001)


def test_buckets_after_freezing_are_those_of_a_newcomer(run_elastic):
    def bucket_sizes(kv, freeze_at):
        model = wrap(mlp(), kv, bucket_cap_mb=1)
        calls = record(kv, "all_reduce_async")
        for step in Elastic(kv, model=model).steps("train", *rows(2), global_batch=1, epochs=1):
            model.module[0].requires_grad_(step.number < freeze_at)
            calls.clear()
            for x in step:
                backward(model, x)
            assert step.commit()
        return [(name, len(x)) for (name, x), _ in calls]

    veteran, newcomer = (run_elastic(1, lambda kv, n=n: bucket_sizes(kv, n)) for n in (1, 0))
    assert veteran == newcomer


def test_failed_step_leaves_nothing_and_buffers_are_the_leaders(run_elastic):
    module, (data,) = nn.Sequential(mlp(), nn.BatchNorm1d(3).double()), rows(8)

    def worker(kv):
        model, scaler = wrap(module, kv), torch.amp.GradScaler("cpu")
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        run = Elastic(kv, model=model, optimizer=optimizer, scaler=scaler)
        steps, scale = one_step(run, data, shuffle=False), scaler.state_dict()
        for step in steps:
            for x in step:
                scaler.scale(loss(model(x))).backward()
            if step.rank == 0:
                assert not step.commit()
                with pytest.raises(Refused, match=r"optimizer.step\(\) belongs after"):
                    optimizer.step()
            break
        assert gradients(model) == [None] * 8
        assert scaler.state_dict() == scale
        torch.testing.assert_close(model.module.state_dict(), module.state_dict(), rtol=0, atol=0)
        for step in steps:
            for x in step:
                backward(model, x)
            assert step.commit()
        return list(model.buffers())

    results = run_elastic(2, worker)
    module(data[::2])
    assert_all_match(results, list(module.buffers()))


def test_buffer_that_one_worker_changes_between_steps_is_put_right(run_elastic):
    def worker(kv):
        module = nn.Module()
        module.register_buffer("flags", torch.zeros(3, dtype=torch.bool))
        module.register_buffer("constant", torch.ones(1000))
        calls, sizes = record(kv, "all_reduce_async"), []
        for step in Elastic(kv, module=module).steps("train", range(3), global_batch=1, epochs=1):
            list(step)
            assert step.commit()
            assert not module.flags.any()
            module.flags[0] = step.rank == 1 and step.number == 0
            sizes.append(sum(len(x) for (_, x), _ in calls))
            calls.clear()
        return sizes[1:]

    assert run_elastic(2, worker) == [[2 + 3, 2]] * 2


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_embedding_gets_the_global_batchs_gradient(run_elastic, mode):
    ids, head = torch.tensor([1, 2, 1, 3, 1, 2, 0]), mlp()

    def worker(kv):
        table = Embedding(kv, "rows", 4, gradkv.Sgd(lr=1), dtype=torch.float64, mode=mode)
        model = gradkv.torch.DataParallel(nn.Sequential(table, copy.deepcopy(head)), kv)
        before = table(torch.arange(4)).detach()
        steps = Elastic(kv, model=model).steps(
            "train", ids, global_batch=6, epochs=1, max_batch=2, shuffle=False
        )
        for step in steps:  # The second has one sample.
            for x in step:
                backward(model, x)
            assert step.commit()
        return before, table(torch.arange(4)).detach()

    results = run_elastic(2 if mode == "sync" else 1, worker)
    table = nn.Embedding.from_pretrained(results[0][0].clone(), freeze=False)
    optimizer = torch.optim.SGD(table.parameters(), lr=1)
    for x in ids.split(6):
        optimizer.zero_grad()
        backward(nn.Sequential(table, head), x)
        optimizer.step()
    assert_all_match([after for _, after in results], table.weight.detach())


def test_model_is_published_within_a_step(alone):
    model, copied = wrap(mlp(), alone), mlp()
    publisher = gradkv.torch.Publisher(model, alone)
    nn.init.ones_(model.module[0].bias)
    for step in one_step(Elastic(alone, model=model), range(1)):
        list(step)
        publisher.publish()
        assert step.commit()
    assert gradkv.torch.load_published(copied, alone) == 1
    torch.testing.assert_close(copied.state_dict(), model.module.state_dict())


def test_evaluation_has_its_own_modes_and_passes(run_elastic):
    def worker(kv):
        model = nn.Sequential(nn.Dropout(), nn.Dropout().eval())
        run = Elastic(kv, model=model)

        def score(ids):
            assert not torch.is_grad_enabled()
            return {"sum": model(ids.float()).sum(), "samples": len(ids)}

        totals = [
            run.evaluate("test", range(7), score, number=number, global_batch=6, max_batch=2)
            for number in (0, 5, 5)
        ]
        return totals, [part.training for part in model]

    totals = {"sum": 21, "samples": 7}
    assert run_elastic(2, worker) == [([totals, totals, None], [True, False])] * 2


@pytest.mark.parametrize(
    ("score", "message"),
    [(len, "must be a dict"), (lambda ids: {str(ids): 1}, "same names and shapes")],
)
def test_bad_scores_are_refused(alone, score, message):
    with pytest.raises(gradkv.InvalidArgumentError, match=message):
        Elastic(alone).evaluate("test", range(2), score, number=0, global_batch=2, max_batch=1)


class Counted:
    """Counts the loads of each sample, in all processes."""

    def __init__(self):
        self.loads = multiprocessing.Array("i", 100)

    def __len__(self):
        return 100

    def __getitem__(self, index):
        with self.loads.get_lock():
            self.loads[index] += 1
        return index


def test_loader_runs_ahead_and_loads_each_sample_once(alone):
    data, seen = Counted(), []
    options = {"global_batch": 10, "epochs": 1, "max_batch": 4, "shuffle": False}
    for step in Elastic(alone).steps("train", data, num_workers=2, **options):
        seen += torch.cat(list(step)).tolist()
        following = min(len(seen), 99)
        wait_for(lambda index=following: data.loads[index], "the next step's data")
        assert step.commit()
    assert seen == list(range(100))
    assert list(data.loads) == [1] * 100
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("num_workers", [0, 2])
def test_loader_discards_what_a_new_deal_made_stale(num_workers):
    prefetcher = Prefetcher(range(100), 2, {"num_workers": num_workers})
    for taken, (own, *ahead) in [
        (2, ([0, 2, 4], [6, 8, 10], [12, 14, 16])),
        (1, ([6, 8, 10], [12, 14, 16], [18])),  # It fails halfway.
        (3, ([6, 7, 8, 9, 10, 11], [12, 13], [18])),
        (1, ([12, 13], [18])),
        (1, ([12, 13], [18])),  # Again, with the same deal.
        (0, ([], [20], [22])),
        (1, ([20],)),
        (1, ([23],)),
    ]:
        step = types.SimpleNamespace(indices=np.array(own), ahead=list(map(np.array, ahead)))
        parts, data = prefetcher.load(step)
        assert [index for part in parts for index in part] == own
        assert [next(data).tolist() for _ in range(taken)] == [p.tolist() for p in parts[:taken]]
    prefetcher.close()


def fail_in_backward(t):
    output = t.model(next(t.batches))
    t.model.module[0].weight.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loss(output).backward()
    t.train()


MISTAKES = {
    r"optimizer.step\(\) belongs after": lambda t: (t.train(), t.optimizer.step()),
    r"scheduler.step\(\) belongs after": lambda t: (t.train(), t.scheduler.step()),
    r"scaler.unscale_\(\) belongs after": lambda t: (t.train(), t.scaler.unscale_(t.optimizer)),
    r"evaluate\(\) belongs": lambda t: t.run.evaluate("e", [0], dict, number=0, global_batch=1),
    "clip after": lambda t: (t.train(), nn.utils.clip_grad_norm_(t.model.parameters(), 1)),
    "were zeroed": lambda t: [(t.model.zero_grad(), backward(t.model, x)) for x in t.batches],
    "takes one backward": lambda t: [backward(t.model, y) for x in t.batches for y in (x, x)],
    "belongs in the loop": lambda t: backward(t.model, torch.cat(list(t.batches))),
    "an exception ended": fail_in_backward,
    "1 more micro-batches": lambda t: next(t.batches),
    "only once": lambda t: iter(t.step),
    "is over": lambda t: (t.train(), t.step.commit()),
    '"0.bias" is trainable here': lambda t: (
        t.train(),
        t.model.module[0].bias.requires_grad_(False),
    ),
    'buffer "model.new" came': lambda t: (t.train(), t.model.register_buffer("new", torch.ones(1))),
}


@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")
@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_in_the_loop_are_named(alone, message):
    t = types.SimpleNamespace(model=wrap(mlp(), alone), scaler=torch.amp.GradScaler("cpu"))
    t.optimizer = torch.optim.SGD(t.model.parameters(), lr=1)
    t.scheduler = torch.optim.lr_scheduler.StepLR(t.optimizer, 1)
    t.run = Elastic(alone, **vars(t))
    t.train = lambda: [t.scaler.scale(loss(t.model(x))).backward() for x in t.batches]

    def loop():
        for step in one_step(t.run, *rows(4), max_batch=2):
            t.step, t.batches = step, iter(step)
            MISTAKES[message](t)
            step.commit()

    with pytest.raises(Refused, match=message):
        loop()


@pytest.mark.parametrize(
    ("omitted", "warned"),
    [(["optimizer", "scheduler"], ["an optimizer"]), (["scheduler"], ["a scheduler"]), ([], [])],
)
def test_optimizer_or_scheduler_that_is_left_out_is_a_warning(alone, recwarn, omitted, warned):
    model = wrap(mlp(), alone)
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    objects = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    run = Elastic(alone, **{name: each for name, each in objects.items() if name not in omitted})
    for step in run.steps("train", *rows(3), global_batch=1, epochs=1):
        for x in step:
            backward(model, x)
        assert step.commit()
        optimizer.step()
        scheduler.step()
    messages = [str(w.message) for w in recwarn if w.category is RuntimeWarning]
    for what, message in zip(warned, messages, strict=True):
        assert f"{what} that Elastic was not given" in message


def table(kv):
    return Embedding(kv, "rows", 4, gradkv.Sgd(lr=1))


REFUSALS = {
    "LocalSgd is not for": lambda kv: gradkv.torch.LocalSgd(mlp(), kv),
    "BatchSampler is not for": lambda kv: gradkv.torch.BatchSampler(9, kv, global_batch=3),
    "HookState is not for": gradkv.torch.HookState,
    "no_sync is not for": lambda kv: wrap(mlp(), kv).no_sync().__enter__(),
    "sync_buffers is not for": lambda kv: wrap(mlp(), kv).sync_buffers(),
    "Embedding.step is not for": lambda kv: table(kv).step(),
    "trains alone is not for": lambda kv: backward(table(kv), torch.arange(2)),
    "one of the objects": lambda kv: backward(wrap(mlp(), kv), *rows(2)),
    "nothing would reduce": lambda kv: Elastic(kv, o=torch.optim.SGD(mlp().parameters())),
    "has an Elastic": lambda kv: (Elastic(kv), Elastic(kv)),
    "no batch_size": lambda kv: one_step(Elastic(kv), [0], batch_size=1),
    "max_batch must be": lambda kv: one_step(Elastic(kv), [0], max_batch=0),
    "must have a length": lambda kv: Elastic(kv).steps("train", iter([0]), global_batch=1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_cannot_work_says_so(alone, message):
    with pytest.raises(gradkv.Error, match=message):
        REFUSALS[message](alone)


def test_fixed_job_has_no_elastic(run):
    with pytest.raises(Refused, match="elastic=True"):
        run(1, Elastic)
