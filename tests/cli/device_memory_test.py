"""Device memory and events over the public protocol, with a daemon on simulated GPUs."""

import contextlib
import os

import grpc
import numpy as np
import pytest

from tests.cli.gpu_worker import DOUBLES, GpuWorker, uuid_of
from tests.cli.program import assert_refused, gradkv, wait_for
from tests.cli.stock_client import CallError, Session, array, pb, tensor, together

Code = grpc.StatusCode
VALUES = np.arange(10_001, dtype=np.float32)
FOUR_GPUS = ("--topology", "examples/topologies/four_gpus.txt")


@pytest.fixture
def simulate(serve):
    def start(*flags, env=()):
        program = os.path.abspath("tests/device/gradkv_on_doubles")
        return serve(*flags, program=program, wrapper=("env", f"LD_LIBRARY_PATH={DOUBLES}", *env))

    return start


@pytest.fixture
def job(simulate):
    """Joins a worker to each daemon given, and opens it on the GPU given, if any."""
    with contextlib.ExitStack() as stack:

        def join(daemons, gpus, name="default"):
            workers = [stack.enter_context(GpuWorker(daemon)) for daemon in daemons]
            fields = {"job": name, "world_size": len(workers)}
            together(
                workers, lambda r: {"join": {"rank": r, "ticket": workers[r].ticket, **fields}}
            )
            return [w if gpu is None else w.open(gpu) for w, gpu in zip(workers, gpus, strict=True)]

        yield join


@contextlib.contextmanager
def refused(code, phrase):
    with pytest.raises(CallError, match=phrase) as caught:
        yield
    assert caught.value.code == code


def all_reduce(worker, values=VALUES, **fields):
    return {"all_reduce": {"name": "g"}, **worker.write(values), "output": worker.place(), **fields}


def check_all_reduce(workers):
    together(workers, lambda rank: all_reduce(workers[rank], VALUES + rank))
    for worker in workers:
        expected = sum(VALUES + rank for rank in range(len(workers)))
        np.testing.assert_array_equal(worker.read(VALUES), expected)


@pytest.mark.parametrize(
    ("flags", "gpus", "described"),
    [
        ((), [1, 0], "trees on 2 CUDA devices"),
        ((*FOUR_GPUS, "--devices", "1,1,1,1"), [1] * 4, "trees on 4 CUDA devices"),
        (("--local-reduce", "nccl"), [0, 1], "NCCL 2."),
        (("--local-reduce", "auto"), [0, 1], "the faster of trees and NCCL"),
    ],
)
def test_all_reduce(simulate, job, flags, gpus, described):
    daemon = simulate(*flags)
    check_all_reduce(job([daemon] * len(gpus), gpus))
    assert daemon.status()["local_reduce"].startswith(described)


@pytest.mark.parametrize("way", ["tree", "nccl"])
def test_a_key_on_two_hosts_with_a_cpu_worker(simulate, job, way):
    flags = (
        "--listen",
        "127.0.0.1:0",
        "--insecure",
        "--chunk-size",
        "4KiB",
        "--local-reduce",
        way,
    )
    first = simulate(*flags)
    second = simulate(*flags, "--coordinator", first.status()["self"]["address"])
    workers = job([first, first, second, second], [0, 1, 1, None])

    def give(rank, values):
        return tensor(values) if rank == 3 else workers[rank].write(values)

    def push_pull(rank):
        output = {} if rank == 3 else {"output": workers[rank].place()}
        return {
            "push_pull": {"key": "w", "weight": rank + 1},
            **give(rank, VALUES * 0 + 10),
            **output,
        }

    rule = {"reduce": pb.REDUCE_SUM, "sgd": {"lr": 0.5}}
    together(
        workers, lambda rank: {"init": {"key": "w", "rule": rule}, **give(rank, VALUES + rank)}
    )
    replies = together(workers, push_pull)
    np.testing.assert_array_equal(array(replies[3]), VALUES - 20)
    for worker in workers[:3]:
        np.testing.assert_array_equal(worker.read(VALUES), VALUES - 20)
    worker = workers[1]
    fields = worker.write(VALUES * 0)
    assert not worker.call(pull={"key": "w"}, output=fields.pop("input"), **fields).data
    np.testing.assert_array_equal(worker.read(VALUES), VALUES - 20)


def test_an_asynchronous_key(simulate, job):
    (worker,) = job([simulate("--chunk-size", "4KiB")], [1])
    worker.call(init={"key": "w", "rule": {"mode": pb.MODE_ASYNC}}, **worker.write(VALUES))
    worker.call(push_pull={"key": "w"}, output=worker.place(), **worker.write(VALUES + 1))
    np.testing.assert_array_equal(worker.read(VALUES), 2 * VALUES + 1)
    reply = worker.call(push_pull={"key": "w"}, **worker.write(VALUES))
    np.testing.assert_array_equal(array(reply), 3 * VALUES + 1)


def test_calls_wait_in_order_for_the_stream_and_allocations_do_not(simulate, job):
    (worker,) = job([simulate()], [0])
    worker.call(init={"key": "w"}, **tensor(VALUES[:9] * 0))
    worker.stall()
    worker.send(push={"key": "w"}, **worker.write(VALUES[:9]))
    worker.send(pull={"key": "w"})
    worker.send(create_event={"gpu": uuid_of(0)})
    worker.send(close={})
    assert worker.receive().event.id == 2
    worker.resume()
    pushed, pulled, _ = sorted((worker.receive() for _ in range(3)), key=lambda reply: reply.id)
    assert pushed.round == 1
    np.testing.assert_array_equal(array(pulled), VALUES[:9])
    np.testing.assert_array_equal(worker.read(VALUES[:9]), VALUES[:9])  # Still allocated.


def test_a_stalled_stream_fails_a_pull_alone_and_a_round_for_all(simulate, job):
    daemon = simulate()
    stalled, other = job([daemon] * 2, [0, 1])
    stalled.call(init={"key": "w"}, **tensor(VALUES))
    stalled.stall()
    fields = stalled.write(VALUES)
    with refused(Code.DEADLINE_EXCEEDED, 'pull of "w".*CUDA stream.*0.1 s'):
        stalled.call(pull={"key": "w"}, output=fields.pop("input"), timeout_seconds=0.1, **fields)
    assert stalled.call(list_keys={}).keys[0].key == "w"

    other.send(**all_reduce(other))
    stalled.send(**all_reduce(stalled, timeout_seconds=0.1))
    with refused(Code.DEADLINE_EXCEEDED, 'all_reduce of "g" by rank 0.*CUDA stream'):
        other.receive()
    with refused(Code.DEADLINE_EXCEEDED, "CUDA stream"):
        stalled.receive()


@pytest.mark.parametrize("closing", [False, True])
def test_a_worker_that_dies_behind_its_event_ends_only_its_job(simulate, job, closing):
    daemon = simulate()
    victim, stalled, waiting = job([daemon] * 3, [0, 1, 1])
    bystanders = job([daemon] * 2, [0, 1], "other")
    victim.stall()
    stalled.stall()
    for worker in victim, stalled, waiting:
        worker.send(**all_reduce(worker))
    if closing:
        victim.send(close={})
    with contextlib.suppress(CallError):
        victim.call(release={"segment": 99})  # Its answer shows that the calls have arrived.
    victim.kill()
    for worker in stalled, waiting:
        with refused(Code.UNAVAILABLE, "rank 0"):
            worker.receive()
    check_all_reduce(bystanders)


def test_a_closed_lifeline_frees_the_memory(simulate, job):
    daemon = simulate(env=[f"GRADKV_DOUBLE_MEMORY={16 << 20}"])
    (first,), (second,) = job([daemon], [None]), job([daemon], [None], "other")
    allocate = {"size": 6 << 20, "gpu": uuid_of(0)}
    first.call(allocate=allocate)
    first.call(close={})
    with refused(Code.RESOURCE_EXHAUSTED, "GPU 0 cannot allocate"):
        second.call(allocate=allocate)
    first.lifeline.close()

    def allocated():
        with contextlib.suppress(CallError):
            return second.call(allocate=allocate)

    second.call(release={"segment": wait_for(allocated, "free memory").segment.id})
    second.call(allocate=allocate)


def test_a_job_goes_on_when_its_gpu_has_no_room_for_more_slots(simulate, job):
    daemon = simulate("--chunk-size", "4KiB", env=[f"GRADKV_DOUBLE_MEMORY={10 << 20}"])
    workers = job([daemon] * 2, [0, 1])
    values = np.arange(200_000, dtype=np.float32)
    together(workers, lambda rank: {"init": {"key": "w"}, **workers[rank].write(values)})
    push_pull = {"push_pull": {"key": "w"}, "output": workers[0].place()}
    together(workers, lambda rank: push_pull | workers[rank].write(values))
    np.testing.assert_array_equal(workers[1].read(values), 2 * values)


def test_bad_requests_fail_alone(simulate, job):
    daemon = simulate()
    (worker,) = job([daemon], [0])
    for call in "broadcast", "gather":
        with refused(Code.INVALID_ARGUMENT, "device memory serves only"):
            worker.call(**{call: {}}, **worker.write(VALUES))
    with refused(Code.INVALID_ARGUMENT, "no event 7"):
        worker.call(**all_reduce(worker, after_event=7))
    with refused(Code.INVALID_ARGUMENT, "16 bytes"):
        worker.call(create_event={})
    with refused(Code.INVALID_ARGUMENT, "size is 0"):
        worker.call(allocate={"gpu": uuid_of(0)})
    with refused(Code.FAILED_PRECONDITION, "UUID 0000"):
        worker.call(allocate={"size": 8, "gpu": bytes(16)})
    with Session(daemon.address) as plain, refused(Code.FAILED_PRECONDITION, "ticket"):
        plain.join("plain").call(create_event={"gpu": uuid_of(0)})
    check_all_reduce([worker])


def test_a_daemon_with_no_gpu_says_so(simulate, job):
    with refused(Code.FAILED_PRECONDITION, "CUDA finds no GPU"):
        job([simulate(env=["CUDA_VISIBLE_DEVICES="])], [0])


def test_devices_must_fit_the_topology_and_the_machine(simulate, folder):
    serve = ("serve", "--socket", folder / "s", *FOUR_GPUS, "--devices")
    assert_refused(gradkv(*serve, "0,0"), "--devices lists 2", "has 4")
    assert_refused(gradkv(*serve, "0-3", env={"CUDA_VISIBLE_DEVICES": ""}), "--devices", "no GPU")
    with pytest.raises(AssertionError, match="--devices: there is no GPU 3 among the 2"):
        simulate(*FOUR_GPUS, "--devices", "0-3")
