"""Buckets and the hook on simulated GPUs. Autograd cannot run there, so the tests play its part."""

import os
import queue
import tempfile
import types
from ctypes import byref, c_void_p

import pytest
import torch

import gradkv.torch
from gradkv.torch._accumulation import Accumulation
from gradkv.torch._buckets import Layout
from gradkv.torch._reduction import Reduction
from gradkv.torch._streams import StreamOrder
from tests.cli.program import PATIENCE, Daemon
from tests.python import simulated_cuda
from tests.python.simulated_cuda import Stream, count, upload
from tests.torch.reference import record

pytestmark = pytest.mark.filterwarnings("error")

CPU, GPU_0, GPU_1 = map(torch.device, ["cpu", "cuda:0", "cuda:1"])
NO_TIMING = 2


def wait_stream(stream, other):
    event = c_void_p()
    other.call("cuEventCreate", byref(event), NO_TIMING)
    other.queue("cuEventRecord", event)
    stream.call("cuStreamWaitEvent", c_void_p(stream.cuda_stream), event, 0)


@pytest.fixture(scope="module")
def daemon():
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(prefix="torch-", dir="/tmp") as folder,
    ):
        simulated_cuda.install(patch)
        patch.setattr(Stream, "wait_stream", wait_stream, raising=False)
        patch.setenv("LD_LIBRARY_PATH", os.path.abspath("tests/doubles"))
        program = os.path.abspath("tests/device/gradkv_on_doubles")
        daemon = Daemon(f"{folder}/daemon.sock", "--progress-timeout", PATIENCE, program=program)
        yield daemon
        daemon.kill()


def full(value, device, size=4):
    x = torch.full([size], float(value))
    return x if device == CPU else upload(x, device)


def parameter(gradient, device, size=4):
    p = full(0, device, size).requires_grad_()
    p.grad = full(gradient, device, size)
    return p


def begin(kv, parameters, weight):
    layout = Layout(kv, "model", 1 << 20, None)
    accumulation = Accumulation(parameters)
    accumulation.begin_pass(weight, last=True)
    return Reduction(kv, "model", layout.buckets_for(parameters), accumulation, {}, StreamOrder())


def finish(*reductions):
    for _ in zip(*(reduction.finish(False) for reduction in reductions), strict=True):
        pass


def test_gradients_are_copied_once_each_way_and_never_to_the_host(join):
    models = [[parameter(g, gpu), parameter(2 * g, gpu)] for g, gpu in [(1, GPU_0), (5, GPU_1)]]
    reductions = list(map(begin, join(2), models, [3, 1]))
    names = ["device_copies", "bytes_to_host", "bytes_to_device"]
    before = list(map(count, names))
    for reduction in reductions:
        reduction.gradient_added(1)
        reduction.gradient_added(0)
    finish(*reductions)
    for gpu in GPU_0, GPU_1:
        torch.cuda.current_stream(gpu).synchronize()
    assert [count(name) - start for name, start in zip(names, before, strict=True)] == [8, 0, 0]
    assert [[p.grad.tolist() for p in model] for model in models] == [[[2] * 4, [4] * 4]] * 2


def test_ranks_may_spread_their_models_differently(join):
    places = [(CPU, GPU_1, GPU_1), (CPU, CPU, CPU), (GPU_0, GPU_0, CPU)]
    models = [
        [parameter(3 * rank, device, size) for device, size in zip(devices, (9, 2, 4), strict=True)]
        for rank, devices in enumerate(places)
    ]
    clients = join(3)
    calls = [record(kv, "all_reduce_async") for kv in clients]
    finish(*map(begin, clients, models, [1] * 3))
    assert [buffer.device for ((_, buffer), _), _ in calls] == [GPU_1, CPU, GPU_0]
    assert {value for model in models for p in model for value in p.grad.tolist()} == {3}


def test_a_bucket_is_on_the_gpu_with_most_of_it_and_follows_a_move(join):
    (kv,) = join(1)
    layout, calls = Layout(kv, "model", 1 << 20, None), record(kv, "empty")
    layout.buckets_for([parameter(0, GPU_0, 2), parameter(0, GPU_1, 3), parameter(0, CPU, 9)])
    moved = types.SimpleNamespace(requires_grad=True, dtype=torch.float32, is_cuda=True)
    moved.shape, moved.numel = torch.Size([4]), lambda: 4
    for moved.device in GPU_0, GPU_0, GPU_1:
        layout.buckets_for([moved])
    assert [device for (*_, device), _ in calls] == [GPU_1, GPU_0, GPU_1]


def test_a_bucket_waits_for_every_stream_that_added_to_it_and_for_no_other(join):
    (kv,), model, late = join(1), [parameter(1, GPU_0), parameter(0, GPU_0)], full(7, GPU_0)
    reduction, slow, fast, busy = begin(kv, model, 1), Stream(0), Stream(0), Stream(0)
    with busy.held():
        with slow.held():
            with torch.cuda.stream(slow):
                model[1].grad.copy_(late)
                reduction.gradient_added(1)
            with torch.cuda.stream(fast):
                reduction.gradient_added(0)
            (round,) = reduction._rounds.values()
            with pytest.raises(TimeoutError):
                round.result(0.05)
        finish(reduction)
        assert [p.grad.tolist() for p in model] == [[1] * 4, [7] * 4]


def test_the_hook_stays_on_the_gpu_and_completes_on_the_stream_of_its_call(join, monkeypatch):
    class Future:
        def __init__(self, devices):
            self.devices = devices

        def set_result(self, value):
            outcomes.put((self.devices, value, torch.cuda.current_stream(GPU_1)))

    def bucket(buffer):
        return types.SimpleNamespace(buffer=lambda: buffer, index=lambda: 0, is_last=lambda: False)

    monkeypatch.setattr(torch.futures, "Future", Future)
    (kv, other), outcomes = join(2), queue.SimpleQueue()
    buffer, side, state = full(1, GPU_1), Stream(1), gradkv.torch.HookState(kv)
    before = count("bytes_to_host")
    with torch.cuda.stream(side):
        gradkv.torch.all_reduce_hook(state, bucket(buffer))
    other.all_reduce("all_reduce_hook 1, bucket 0", full(5, CPU), reduce="mean")
    devices, value, stream = outcomes.get(timeout=PATIENCE)
    assert (devices, value is buffer, stream) == ([GPU_1], True, side)
    assert count("bytes_to_host") == before
    with torch.cuda.stream(side):
        assert buffer.tolist() == [3] * 4
