import concurrent.futures
import contextlib
import copy
import threading

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import gradkv
from gradkv.torch import DataParallel, Publisher, load_published
from tests.cli.program import PATIENCE, Daemon, reserved_address
from tests.torch.conftest import on_threads
from tests.torch.reference import mlp


def varied(seed):
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
    module[2].weight = module[0].weight
    module[1].num_batches_tracked += 2**60 + seed
    values = torch.rand(3, 5) * 50 * seed
    for name in "bool", "uint8", "int16", "int32", "uint64", "bfloat16", "float8_e4m3fn", "cfloat":
        module.register_buffer(f"{name}s", values.to(getattr(torch, name)).T)
    module.register_buffer("mask", torch.tensor([-torch.inf, torch.nan, seed]))
    module.register_buffer("nothing", torch.empty(0, 2))
    module.register_buffer("cache", torch.empty(seed), persistent=False)
    return module


def assert_same(a, b):
    assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0, equal_nan=True)


@torch.no_grad()
def fill(module, value):
    for tensor in module.state_dict().values():
        tensor.fill_(value)


def values_in(module):
    return {value for x in module.state_dict().values() for value in x.unique().tolist()}


def test_a_reader_gets_the_roots_parameters_and_buffers_exactly(daemon):
    modules, evaluated = [varied(1), varied(2)], varied(0)
    with gradkv.connect(daemon.address, job="varied", reader=True) as reader:

        def worker(rank):
            with gradkv.connect(daemon.address, job="varied", rank=rank, world_size=2) as kv:
                publisher = Publisher(modules[rank], kv)
                for version, root in enumerate([0, 1, 0]):
                    if version:
                        publisher.publish(root).result()
                    if rank == 0:
                        assert load_published(evaluated, reader) == version
                        assert_same(evaluated, modules[root])
                    kv.barrier()
                assert "model/2.weight" not in [info.key for info in kv.keys()]

        on_threads(2, worker)


def test_versions_are_whole_while_training_runs(daemon):
    module = nn.Sequential(nn.Linear(300, 300), nn.BatchNorm1d(300), *(mlp() for _ in range(3)))
    fill(module, 0)
    started, last = threading.Event(), 30

    def worker(rank):
        with gradkv.connect(daemon.address, job="kept", rank=rank, world_size=2, keep=True) as kv:
            model = copy.deepcopy(module)
            publisher = Publisher(model, kv)
            for version in range(1, last + 1):
                fill(model, -1 if rank else version)
                publisher.publish()
                fill(model, -2)
                started.set()

    def evaluate():
        model, seen = copy.deepcopy(module), [0]
        assert started.wait(PATIENCE)
        with gradkv.connect(daemon.address, job="kept", reader=True) as kv:
            while seen[-1] < last:
                seen.append(load_published(model, kv, newer_than=seen[-1]))
                assert values_in(model) == {seen[-1]}
            with pytest.raises(gradkv.OutOfRangeError):
                load_published(model, kv, newer_than=last)
        return seen

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        evaluation = thread.submit(evaluate)
        on_threads(2, worker)
        seen = evaluation.result()
    assert seen == sorted(set(seen))


def test_only_the_root_sends_its_model(daemon):
    """Half goes to the other host's chunks, and all is returned. Two senders would make it 2."""
    folder, module = daemon.socket.parent, nn.Linear(1000, 1000, bias=False)
    with reserved_address() as tcp, contextlib.ExitStack() as stack:
        daemons = []
        for name, listen in ("a.sock", tcp), ("b.sock", "127.0.0.1:0"):
            flags = "--insecure", "--coordinator", tcp, "--listen", listen
            daemons.append(Daemon(folder / name, *flags))
            stack.callback(daemons[-1].kill)
        daemons[1].await_daemons(2)

        def bytes_sent(kv):
            kv.barrier()
            (job,) = daemons[kv.rank].status()["jobs"]
            kv.barrier()
            return int(job["bytes_sent"])

        def worker(rank):
            with gradkv.connect(daemons[rank].address, rank=rank, world_size=2) as kv:
                publisher = Publisher(module, kv)
                before = bytes_sent(kv)
                publisher.publish().result()
                return (bytes_sent(kv) - before) / module.weight.nbytes

        assert 1 <= sum(on_threads(2, worker)) < 1.7


def test_wrappers_leave_no_trace_in_the_names(join):
    (kv,), module, other = join(1), mlp(), mlp()
    Publisher(DataParallel(torch.compile(module, backend="eager"), kv), kv, name="actor")
    assert [info.key for info in kv.keys()] == sorted(f"actor/{key}" for key in module.state_dict())
    assert load_published(other, kv, name="actor") == 0
    assert_same(other, module)


def test_refusals_leave_the_model_as_it_was(join):
    (kv,), other = join(1), mlp()
    other[4] = nn.Linear(1, 3)
    before = copy.deepcopy(other)
    with pytest.raises(gradkv.NotFoundError, match=r"model/0\.weight"):
        load_published(other, kv)
    publisher = Publisher(mlp(), kv)
    with pytest.raises(gradkv.InvalidArgumentError, match=r"4\.weight.*\[3, 8\].*\[3, 1\]"):
        load_published(other, kv)
    with pytest.raises(gradkv.DeadlineExceededError):
        load_published(other, kv, newer_than=0, timeout=0.01)
    assert_same(other, before)
    with pytest.raises(gradkv.InvalidArgumentError, match="root"):
        publisher.publish(root=1)
    with pytest.raises(gradkv.InvalidArgumentError, match="no parameters or buffers"):
        Publisher(nn.Tanh(), kv)


def test_wrappers_at_any_depth_leave_no_prefix(join):
    (kv,) = join(1)
    inner, evaluated = (nn.ModuleDict({"module": nn.Linear(2, 2)}) for _ in range(2))
    Publisher(nn.Sequential(DataParallel(inner, kv)), kv)
    assert [info.key for info in kv.keys()] == ["model/0.module.bias", "model/0.module.weight"]
    load_published(nn.Sequential(evaluated), kv)
    assert_same(evaluated, inner)
