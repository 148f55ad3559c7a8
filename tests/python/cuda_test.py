"""CUDA tensors, on simulated GPUs that end the process when a rule of CUDA is broken."""

import contextlib
import gc
import os
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import gradkv
from tests.cli import program
from tests.python import elastic_jobs, jobs, simulated_cuda
from tests.python.simulated_cuda import Stream, count, upload

pytestmark = pytest.mark.filterwarnings("error")

ON_DOUBLES = os.path.abspath("tests/device/gradkv_on_doubles")
GPU = torch.device("cuda", 0)
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.int64]


@pytest.fixture(scope="module", autouse=True)
def _simulation():
    with pytest.MonkeyPatch.context() as patch:
        simulated_cuda.install(patch)
        patch.setenv("LD_LIBRARY_PATH", os.path.abspath("tests/doubles"))
        yield


@pytest.fixture(scope="module")
def cluster(_simulation):
    with (
        tempfile.TemporaryDirectory(prefix="py-", dir="/tmp") as path,
        program.reserved_address() as tcp,
    ):
        daemon = program.Daemon(
            Path(path) / "a.sock", "--listen", tcp, "--insecure", program=ON_DOUBLES
        )
        daemon.tcp = tcp
        yield [daemon]
        daemon.kill()


@pytest.fixture(autouse=True)
def _every_handle_is_closed_in_the_end():
    yield
    program.wait_for(lambda: gc.collect() >= 0 and count("open_handles") == 0, "closed handles")


@contextlib.contextmanager
def copies(on_device):
    """This process makes that many copies in the block, and none to or from the host."""
    names = ["device_copies", "bytes_to_host", "bytes_to_device"]
    before = np.array(list(map(count, names)))
    yield
    torch.cuda.current_stream(GPU).synchronize()
    assert (list(map(count, names)) - before).tolist() == [on_device, 0, 0]


def ramp(size, dtype=torch.float32):
    return (torch.arange(size) % 20).to(dtype)


def full(value, size=4):
    return upload(torch.full([size], float(value)), GPU)


def every_call(kv, device):
    for dtype in DTYPES:
        for shape in [(), (0, 2), (3, 5), (100_001,)]:
            host = ramp(torch.Size(shape).numel(), dtype).view(shape) + 1
            key, x = f"{dtype}{shape}", upload(host, device)
            kv.init(key, x)
            results = [kv.pull(key), kv.push_pull(key, x)]
            kv.push(key, results[1])
            results.append(kv.pull(key))
            assert kv.all_reduce(key, x) is x
            assert {result.device for result in results} == {device}
            got = [result.cpu() for result in [*results, x]]
            assert_close(got, [host, 2 * host, 4 * host, 2 * host], rtol=0, atol=0)


def test_every_call_dtype_and_size_on_two_gpus(run):
    run(2, lambda kv: every_call(kv, torch.device("cuda", kv.rank)))


def test_an_ordinary_tensor_costs_one_device_copy_each_way(kv):
    x, out = full(3), full(0)
    for call, number in [
        (lambda: kv.init("k", x), 1),
        (lambda: kv.push("k", x).result(), 1),
        (lambda: kv.pull("k"), 1),
        (lambda: kv.push_pull("k", x, out), 2),
        (lambda: kv.all_reduce("a", x), 2),
    ]:
        with copies(number):
            call()
    assert out.tolist() == x.tolist() == [3] * 4


@pytest.mark.parametrize("size", [50, 500_000])
@pytest.mark.parametrize("dtype", ["float32", torch.bfloat16])
def test_empty_and_its_views_are_never_copied(pair, dtype, size):
    first, second = (kv.empty((4, size), dtype, "cuda") for kv in pair)
    assert (first.device, first.shape) == (GPU, (4, size))
    assert not first.cpu().any()
    values = ramp(size, first.dtype)
    first[1].copy_(values), second[3].copy_(values)
    with copies(0):
        for kv, x in zip(pair, (first, second), strict=True):
            kv.init("k", x[0])
        pending = [pair[0].push_pull_async("k", first[1], out=first[2])]
        pair[1].push("k", second[3])
        pair[1].pull("k", out=second[0])
        pending.append(pair[0].all_reduce_async("a", first[1, 1:]))
        pair[1].all_reduce("a", second[3, :-1])
        for future in pending:
            future.result()
    assert_close([first[2].cpu(), second[0].cpu()], [2 * values] * 2)
    assert_close([first[1, 1:].cpu(), second[3, :-1].cpu()], [values[1:] + values[:-1]] * 2)


def test_layouts_and_mixtures(run):
    def work(kv):
        host = ramp(6).view(2, 3)
        shared = kv.empty((2, 3), device=kv.rank).copy_(host)
        for x in (upload(host, shared.device), shared):
            assert kv.all_reduce("t", x.t()).tolist() == (2 * host.t()).tolist()
            assert kv.all_reduce("e", x[0, 1].expand(2)).tolist() == [4, 4]
            assert x.tolist() == (2 * host).tolist()
        kv.init(["a", "b"], [host, shared])
        a, b = kv.push_pull(["a", "b"], [shared, host], out=[torch.empty(2, 3), shared])
        assert a.tolist() == (4 * host).tolist()
        assert b.tolist() == (2 * host).tolist()
        assert kv.pull("a", out=upload(host, shared.device)).tolist() == a.tolist()
        mine = shared if kv.rank else host.clone()
        assert kv.all_reduce("m", mine).tolist() == (3 * host).tolist()
        mean = kv.all_reduce("w", shared, reduce="mean", weight=kv.rank)
        assert mean.tolist() == (3 * host).tolist()

    run(2, work)


def test_the_other_calls_go_through_the_host_and_return_to_the_gpu(kv):
    x, ids = full(2), upload(torch.tensor([5]), GPU)
    kv.init("k", x)
    kv.init_table("t", 4)
    kv.push_rows("t", ids, x[None])
    results = [kv.broadcast(x), *kv.gather(x), kv.snapshot()["k"], kv.pull_rows("t", ids)[0]]
    assert [(result.device, result.tolist()) for result in results] == [(GPU, [2] * 4)] * 4


@pytest.mark.parametrize("shared", [False, True])
def test_a_call_comes_after_the_work_on_its_stream_and_waits_for_no_other(kv, shared):
    x = kv.empty(4, device=GPU) if shared else full(0)
    late, side, busy = full(7), Stream(0), Stream(0)
    kv.init("k", x)
    with busy.held(), torch.cuda.stream(side):
        with side.held():
            x.copy_(late)
            pending = kv.push_pull_async("k", x)
            with pytest.raises(TimeoutError):
                pending.result(0.05)
        assert pending.result().tolist() == [7] * 4
        assert kv.pull("k").tolist() == [7] * 4


def test_an_output_is_not_overwritten_while_its_stream_still_reads_it(kv):
    out, kept, side = kv.empty(4, device=GPU), full(-1), Stream(0)
    kv.init("k", full(5))
    with torch.cuda.stream(side):
        with side.held():
            kept.copy_(out)
            pending = kv.pull_async("k", out)
            with pytest.raises(TimeoutError):
                pending.result(0.05)
        assert (kept.tolist(), pending.result().tolist()) == ([0] * 4, [5] * 4)


def test_a_slot_is_not_reused_while_another_stream_has_yet_to_copy_from_it(pair):
    first, second, side = full(1), full(10), Stream(0)
    with torch.cuda.stream(side):
        pending = [pair[0].all_reduce_async("a", first)]
    with side.held():
        pair[1].all_reduce("a", torch.zeros(4))
        pending[0].result()  # The copy into `first` is queued, and cannot run.
        pending = [pair[0].all_reduce_async("a", second)]
        pending.append(pair[1].all_reduce_async("a", torch.zeros(4)))
        with pytest.raises(TimeoutError):
            pending[0].result(0.05)
    assert [future.result().tolist() for future in pending] == [[10] * 4] * 2
    assert first.tolist() == [1] * 4


def test_many_small_keys_share_a_segment_and_an_event(kv):
    keys, xs = list(range(100)), [full(n) for n in range(100)]
    kv.init(keys, xs)
    for _ in range(3):
        assert [x.tolist()[0] for x in kv.push_pull(keys, xs)] == keys
    assert count("open_handles") == 2


def test_a_buffer_is_unmapped_with_its_last_view_once_queued_work_is_done(kv):
    view, out, side = kv.empty(1_000_000, device=GPU)[5:9], full(1), Stream(0)
    handles = count("open_handles")
    with torch.cuda.stream(side), side.held():
        out.copy_(view)
        del view
        kv.barrier()
        assert count("open_handles") == handles
    program.wait_for(lambda: count("open_handles") == handles - 1, "the unmapping")
    assert out.tolist() == [0] * 4


@pytest.mark.parametrize("ending", [None, InterruptedError])
def test_tensors_outlive_the_client(addresses, ending):
    job = jobs.new_job()
    with contextlib.suppress(InterruptedError), gradkv.connect(addresses[0], job=job) as kv:
        views = [kv.empty(size, device=GPU)[:4].copy_(full(3)) for size in (4, 1_000_000)]
        pending = kv.all_reduce_async("a", full(6, 300_000))
        if ending:
            raise ending
    jobs.run(addresses, 1, lambda other: other.barrier(), job=job)  # The first session is over.
    program.wait_for(lambda: ending or count("open_handles") == 2, "the slots and events")
    assert [view.tolist() for view in views] == [[3] * 4] * 2
    assert ending or pending.result()[-2:].tolist() == [6, 6]


@pytest.mark.parametrize("room", [1 << 20, 64 << 20], ids=["none", "some"])
def test_what_a_full_gpu_has_no_room_for_goes_through_the_host(serve, monkeypatch, room):
    emptied, size = [], 17_000_000
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(True))
    daemon = serve(wrapper=["env", f"GRADKV_DOUBLE_MEMORY={room}"], program=ON_DOUBLES)
    with gradkv.connect(daemon.address) as kv:
        large, small = full(3, size), full(2)
        with pytest.warns(RuntimeWarning, match="through host memory") as caught:
            kv.init(["large", "small"], [large, small])
        results = [*kv.push_pull(["large", "small"], [large, small]), kv.pull("large")]
        results.append(kv.all_reduce("a", kv.empty(size, device=GPU)))
        assert [(x.device, x[-1].tolist()) for x in results] == [(GPU, n) for n in (3, 2, 3, 0)]
        assert len(caught) == 1
        assert len(emptied) in (1, 2)  # For a segment of small slots, and then for one alone.
        if room > 1 << 20:
            with copies(2):
                kv.push_pull("small", small)


def test_torchs_cache_is_emptied_to_make_room(serve, monkeypatch):
    daemon = serve(wrapper=["env", f"GRADKV_DOUBLE_MEMORY={64 << 20}"], program=ON_DOUBLES)
    with (
        gradkv.connect(daemon.address, job="cache") as other,
        gradkv.connect(daemon.address) as kv,
    ):
        cache = [other.empty(10_000_000, device=GPU)]

        def empty_cache():
            handles = count("open_handles")
            cache.clear()
            other.barrier()
            program.wait_for(lambda: count("open_handles") < handles, "the unmapping")
            swept = threading.Event()
            other._connection.line.attachment.gpus._memories[0]._sweeps.put(swept.set)
            swept.wait()
            other.barrier()  # It follows the release.

        monkeypatch.setattr(torch.cuda, "empty_cache", empty_cache)
        x = kv.empty(10_000_000, device=GPU)
        assert cache == []
        with copies(0):
            kv.init("k", x[:4])


def test_a_stream_that_is_stuck_holds_up_neither_the_timeout_nor_close(addresses):
    x, side = full(1, 300_000), Stream(0)
    with jobs.clients(addresses, 1) as [kv], torch.cuda.stream(side), side.held():
        with pytest.raises(gradkv.DeadlineExceededError):
            kv.all_reduce("a", x, timeout=0.1)
        with contextlib.suppress(gradkv.DeadlineExceededError):
            kv.close()


@pytest.mark.parametrize("cause", ["TCP", "cuIpcOpenEventHandle", "the daemon cannot"])
def test_without_ipc_tensors_go_through_the_host_with_one_warning(
    cluster, serve, monkeypatch, cause
):
    address = cluster[0].tcp if cause == "TCP" else cluster[0].address
    if cause == "the daemon cannot":
        address = serve(
            wrapper=["env", "GRADKV_DOUBLE_FAIL=ipc-export"], program=ON_DOUBLES
        ).address
    elif cause != "TCP":
        monkeypatch.setenv("GRADKV_DOUBLE_FAIL", "ipc-open")

    def work(kv):
        device, side = torch.device("cuda", kv.rank), Stream(kv.rank)
        with torch.cuda.stream(side):
            every_call(kv, device)
            assert kv.empty(2, device=device).tolist() == [0, 0]

    with pytest.warns(RuntimeWarning, match="through host memory") as caught:
        jobs.run([address], 2, work)
    assert len(caught) == 2
    assert all(cause in str(warning.message) for warning in caught)


def test_an_elastic_worker_gives_up_a_dead_daemons_gpu_memory(serve, address):
    hosts = elastic_jobs.Hosts(serve, address, 2, program=ON_DOUBLES)

    def work(kv, host):
        x, out, results = kv.empty(4, device=GPU), full(0), []
        kv.init("k", full(5), optimizer=gradkv.Sgd(1))
        for step in kv.steps("train", size=2, global_batch=2, epochs=2):
            kv.barrier()
            strikes = (host, step.number, hosts.restarts) == (1, 1, 0)
            if strikes:
                elastic_jobs.freeze(hosts.daemons[1])
            x.copy_(full(1))
            with torch.cuda.stream(side := Stream(0)), side.held():  # So each takes an event.
                pending = [kv.pull_async("k", out), kv.all_reduce_async("a", x)]
            if strikes:
                hosts.restart(1)
            with torch.cuda.stream(side):
                results.append([future.result().tolist()[0] for future in pending])
            kv.push("k", full(1))
            step.commit()
        return results

    assert elastic_jobs.run(hosts.addresses, work) == [[[5, 2], [3, 0], [3, 2]]] * 2


def test_an_elastic_worker_shares_gpu_memory_again_after_rejoining(addresses):
    with elastic_jobs.connect(addresses[0]) as kv:
        x = full(1)
        for _ in range(2):
            with elastic_jobs.one_step(kv) as step:
                with copies(2):
                    kv.all_reduce("a", x)
                elastic_jobs.cut(kv)
                assert not step.commit()
        program.wait_for(lambda: count("open_handles") == 0, "the lost sessions' handles")
