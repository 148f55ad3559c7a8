"""Compares Embedding on several ranks with torch's, which sees all their samples."""

import contextlib
import copy
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import gradkv
from gradkv.torch import DataParallel, Embedding
from tests.torch.reference import assert_all_match, loss, record

ROWS = torch.arange(12)
SGD = gradkv.Sgd(lr=0.1)


def table(kv, optimizer=SGD, **options):
    return Embedding(kv, "table", 4, optimizer, dtype=torch.float64, **options)


@pytest.fixture
def plain(join):
    """Torch's, with the rows that a table begins with."""
    return nn.Embedding.from_pretrained(table(*join(1))(ROWS).detach(), freeze=False)


def ids(*counts):
    return [torch.randint(10, (count, 3)) for count in counts]


def two_lookups(embedding, x):
    return (embedding(x[:, :2]).sum(1) * embedding(x[:, 2])).tanh()


class Model(nn.Module):
    def __init__(self, embedding, head):
        super().__init__()
        self.embedding, self.head = embedding, copy.deepcopy(head)

    def forward(self, x):
        return self.head(two_lookups(self.embedding, x))


def state(model):
    return [model.embedding(ROWS), *model.head.parameters()]


@pytest.mark.parametrize("name", ["Sgd", "Adagrad"])
def test_unequal_batches_with_repeated_ids_and_idle_workers(run, plain, name):
    steps = [ids(9, 2, 4), ids(0, 7, 1), ids(3, 0, 0)]

    def worker(kv):
        embedding = table(kv, getattr(gradkv, name)(lr=0.1))
        for x in (parts[kv.rank] for parts in steps):
            if len(x):
                loss(two_lookups(embedding, x)).backward()
            if kv.rank == 1:
                with torch.no_grad():
                    assert not embedding(ROWS).requires_grad
                embedding(ROWS)
            embedding.step(len(x))
        rows = embedding(ROWS)
        assert max(part.max() for part, _ in kv.export_rows("table")) < 10
        return rows

    results = run(3, worker)
    optimizer = {"Sgd": torch.optim.SGD, "Adagrad": torch.optim.Adagrad}[name]([plain.weight], 0.1)
    for parts in steps:
        optimizer.zero_grad()
        loss(two_lookups(plain, torch.cat(parts))).backward()
        optimizer.step()
    assert_all_match(results, plain.weight)


def test_a_worker_with_samples_and_no_lookup_counts_in_the_mean(run, plain):
    (x,) = ids(3)

    def worker(kv):
        embedding = table(kv)
        if kv.rank == 0:
            loss(embedding(x)).backward()
        embedding.step([3, 9][kv.rank])
        return embedding(ROWS)

    loss(plain(x)).backward()
    assert_all_match(run(2, worker), plain.weight - 0.1 * plain.weight.grad / 4)


def test_asynchronous_steps_apply_one_by_one(run, plain):
    parts = ids(3, 5, 2)
    turns = [1, 0, 1]

    def worker(kv):
        embedding = table(kv, mode="async")
        for rank, x in zip(turns, parts, strict=True):
            if rank == kv.rank:
                loss(two_lookups(embedding, x)).backward()
                embedding.step().result()
            kv.barrier()
        return embedding(ROWS)

    optimizer = torch.optim.SGD([plain.weight], 0.1)
    for x in parts:
        optimizer.zero_grad()
        loss(two_lookups(plain, x)).backward()
        optimizer.step()
    assert_all_match(run(2, worker), plain.weight)


def one_pass(model, x):
    loss(model(x)).backward()


def passes_of_different_weights(model, x):
    one_pass(model, x)
    one_pass(model, x[x[:, 0] < 5])


def micro_batches(model, x):
    if not isinstance(model, DataParallel):
        return one_pass(model, x)
    parts = x.tensor_split([1, 1, 4][: len(x)])
    for number, part in enumerate(parts, 1):
        with model.no_sync() if number < len(parts) else contextlib.nullcontext():
            (loss(model(part)) / len(parts)).backward()


def checkpointed(model, x):
    loss(checkpoint(model, x, use_reentrant=False)).backward()


def train_in_data_parallel(run, plain, head, step):
    steps = [ids(9, 2, 0), ids(0, 7, 5)]

    def train(model, module, batches, end_step=lambda: None):
        optimizer = torch.optim.SGD([*model.parameters(), torch.zeros(1)], 0.1)
        for x in batches:
            optimizer.zero_grad()
            step(model, x)
            optimizer.step()
            end_step()
        return state(module)

    def worker(kv):
        module = Model(table(kv), head)
        batches = [parts[kv.rank] for parts in steps]
        return train(DataParallel(module, kv), module, batches, module.embedding.step)

    alone = Model(plain, head)
    assert_all_match(run(3, worker), train(alone, alone, map(torch.cat, steps)))


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(
    "step", [one_pass, passes_of_different_weights, micro_batches, checkpointed]
)
def test_data_parallel_gives_the_weights(run, plain, dense, step):
    train_in_data_parallel(run, plain, nn.Linear(4, 2).double() if dense else nn.Tanh(), step)


def test_an_opaque_output_with_no_dense_parameter(run, plain):
    class Opaque(nn.Module):
        def forward(self, y):
            return types.SimpleNamespace(y=y)

    train_in_data_parallel(run, plain, Opaque(), lambda model, x: loss(model(x).y).backward())


def test_zeroing_midway_discards_the_rows_too(run, plain):
    def step(model, x):
        with getattr(model, "no_sync", contextlib.nullcontext)():
            one_pass(model, x.flip(1))
        model.zero_grad()
        one_pass(model, x)

    train_in_data_parallel(run, plain, nn.Linear(4, 2).double(), step)


def test_weights_after_a_rank_has_left(run, plain):
    parts = ids(2, 7)

    def worker(kv):
        model = DataParallel(Model(table(kv), nn.Tanh()), kv)
        if kv.rank == 2:
            return kv.leave()
        one_pass(model, parts[kv.rank])
        with pytest.raises(gradkv.InvalidArgumentError, match="with no weight"):
            model.module.embedding.step(len(parts[kv.rank]))
        model.module.embedding.step()
        return model.module.embedding(ROWS)

    one_pass(Model(plain, nn.Tanh()), torch.cat(parts))
    assert_all_match(run(3, worker)[:2], plain.weight - 0.1 * plain.weight.grad)


def test_only_backward_makes_gradients_and_each_goes_once(join, plain):
    (kv,), (x,) = join(1), ids(4)
    embedding, pushes = table(kv), record(kv, "push_rows")
    loss(embedding(x)).backward()
    embedding.zero_grad()
    output = embedding(x)
    torch.autograd.grad(loss(output), output, retain_graph=True)
    for _ in range(2):
        loss(output).backward(retain_graph=True)
        loss(plain(x)).backward()
    for _ in range(2):
        embedding.step()
    assert_close(embedding(ROWS), plain.weight - 0.1 * plain.weight.grad)
    assert [options["priority"] for _, options in pushes] == [2**31 - 1] * 2


def test_shapes_and_dtypes(join):
    embedding = Embedding(*join(1), "t", 4, gradkv.Sgd(lr=1), init=gradkv.RowInit()).bfloat16()
    assert (embedding.state_dict(), repr(embedding)) == ({}, "Embedding('t', 4)")
    for x in [
        torch.tensor(-7),
        torch.tensor([[-7], [2**62]]),
        torch.tensor([-7], dtype=torch.int32),
        torch.tensor([2**64 - 7], dtype=torch.uint64),
        torch.empty(0, 3, dtype=torch.int64),
    ]:
        output = embedding(x)
        assert (output.shape, output.dtype) == ((*x.shape, 4), torch.bfloat16)
        output.sum().backward()
    embedding.step()
    with torch.inference_mode():
        assert embedding(torch.tensor([2**62, -7, 5]))[:, 0].tolist() == [-1, -4, 0]


def test_readers_and_refusals(daemon, plain):
    with (
        gradkv.connect(daemon.address, job="read") as kv,
        gradkv.connect(daemon.address, job="read", reader=True) as reader,
    ):
        embedding = table(kv)
        for reading in table(reader), table(kv, None):
            assert_close(output := reading(ROWS), plain.weight)
            assert not output.requires_grad
            with pytest.raises(gradkv.FailedPreconditionError, match="only reads"):
                reading.step()
        with pytest.raises(gradkv.InvalidArgumentError, match="width 4, not 5"):
            Embedding(reader, "table", 5, None)(ROWS)
        with pytest.raises(gradkv.InvalidArgumentError, match="ids must be integers"):
            embedding(ROWS.float())
        with pytest.raises(TypeError, match=r"kv\.save"):
            copy.deepcopy(embedding)

        loss(embedding(ROWS)).backward()
        with pytest.raises(gradkv.InvalidArgumentError, match="weight"):
            embedding.step(-1)
        embedding.step()
        assert_close(embedding(ROWS), plain.weight * (1 - 0.2 / len(ROWS)))


@pytest.mark.parametrize(
    "given",
    [
        np.arange(40_000, dtype=np.uint64)[::-1] + 2**63,
        torch.from_numpy(np.arange(40_000, dtype=np.uint64) + 2**63),
        torch.arange(40_000).to(torch.uint32),
        [2**63 + 5, -1],
        [],
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_takes_the_ids_that_pull_rows_takes(join, given):
    (kv,) = join(1)
    embedding = table(kv)
    before, rows = kv.pull_rows("table", given), embedding(given)
    assert_close(rows, before)
    rows.sum().backward()
    embedding.step()
    assert_close(kv.pull_rows("table", given), before - SGD.lr)
