"""The direct socket, and gRPC in its place where a daemon does not grant it."""

import asyncio
import os
import select
import signal
import socket
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradkv
from gradkv._direct import DirectSocket
from gradkv.v1 import gradkv_pb2 as pb
from tests.cli.program import PATIENCE, wait_for
from tests.python import elastic_jobs, jobs
from tests.python.elastic_jobs import cut, freeze, one_step

IDS = np.arange(400_000)  # They go in the messages: several parts, and more than a socket holds.


def stream_of(kv):
    return kv._connection.line.attachment.session._stream


@pytest.fixture(params=["direct", "grpc"])
def way(request, monkeypatch):
    """An older daemon does not see the field that asks for the socket."""
    if request.param == "grpc":
        join = pb.Join
        monkeypatch.setattr(pb, "Join", lambda direct, **fields: join(**fields))
    return request.param


def test_calls_of_all_sizes_and_kinds(way, run):
    def work(kv):
        assert (stream_of(kv)._direct is not None) == (way == "direct")
        for size in 3, 5000, 700_001:
            x, shared = np.arange(size), kv.empty(size, "int64")
            shared[:] = x
            assert_array_equal(kv.all_reduce("a", shared), 2 * x)
            assert_array_equal(kv.all_reduce("a", x.copy()), 2 * x)
            assert_array_equal(kv.broadcast(x), x)
        keys = [f"{number:01000}" for number in range(1500)]  # Their list comes in parts.
        kv.init(keys, range(1500))
        assert [info.key for info in kv.keys()] == keys
        assert kv.push_pull(keys, range(1500)) == list(range(0, 3000, 2))
        with pytest.raises(gradkv.NotFoundError):
            kv.pull("typo")

    run(2, work)


def test_tcp_has_none(cluster):
    with gradkv.connect(cluster[0].tcp, job=jobs.new_job()) as kv:
        assert stream_of(kv)._direct is None


def test_more_segments_at_once_than_the_descriptor_socket_holds(way, kv):
    keys, values = range(400), np.arange(400)[:, None] + np.zeros(17_000)
    kv.init(keys, list(values))
    assert_array_equal(kv.pull(keys), values)


def test_a_frozen_daemon_blocks_no_call_and_later_gets_them_all(way, serve):
    daemon = serve("--liveness-timeout", PATIENCE)
    with gradkv.connect(daemon.address) as kv:
        kv.init_table("t", 1, "float64")
        kv.push_rows("t", IDS, 1.0 * IDS[:, None]).result()
        freeze(daemon)
        pulled = kv.pull_rows_async("t", IDS)
        reduced = [kv.all_reduce_async(number, number) for number in range(100)]
        assert not pulled.done()
        daemon.process.send_signal(signal.SIGCONT)
        assert_array_equal(pulled.result(PATIENCE)[:, 0], IDS)
        assert [future.result(PATIENCE) for future in reduced] == list(range(100))


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_daemon_is_lost_with_a_request_half_written(way, serve, blow):
    daemon = serve("--liveness-timeout", 2 if blow == signal.SIGSTOP else PATIENCE)

    def strike(pulled):
        daemon.process.send_signal(blow)
        pulled.result(PATIENCE)

    with jobs.clients([daemon.address], 1) as (kv,):
        freeze(daemon)
        with pytest.raises(gradkv.UnavailableError, match=r'"t": rank 0 lost its daemon'):
            strike(kv.pull_rows_async("t", IDS))


def test_an_elastic_worker_rejoins_in_the_same_way(way, addresses):
    with elastic_jobs.connect(addresses[0]) as kv:
        with one_step(kv) as step:
            first = stream_of(kv)
            cut(kv)
            assert not step.commit()
        with one_step(kv) as step:
            assert kv.all_reduce("a", 3) == 3
            assert step.commit()
        assert stream_of(kv) is not first
        assert (stream_of(kv)._direct is not None) == (way == "direct")


def hold_loop(kv):
    """Keeps the client from reading the direct socket until it has heard of gRPC's end."""
    reader = stream_of(kv)._reader
    held = threading.Event()
    kv._connection.loop.post(lambda: (held.set(), reader.join(PATIENCE)))
    assert held.wait(PATIENCE)


def test_the_answer_to_close_comes_before_the_end(serve):
    daemon = serve("--liveness-timeout", PATIENCE)
    kv = gradkv.connect(daemon.address)
    freeze(daemon)
    closed = kv.close_async()
    hold_loop(kv)
    daemon.process.send_signal(signal.SIGCONT)
    assert closed.result(PATIENCE) is None
    kv.close()


def test_the_jobs_failure_comes_before_the_daemons_death(serve):
    daemon = serve()
    with jobs.clients([daemon.address], 2) as (kv, other):
        pending = kv.barrier_async()
        hold_loop(kv)
        other.close_async()
        assert select.select([stream_of(kv)._direct._socket], [], [], PATIENCE)[0]
        daemon.kill()
        with pytest.raises(gradkv.AbortedError, match="closed"):
            pending.result(PATIENCE)


def test_nothing_is_left_of_clients_that_were_closed_dropped_or_lost(way, serve):
    def resources():
        return threading.active_count(), len(os.listdir("/proc/self/fd"))

    daemon, threads = serve(), threading.active_count()
    gradkv.connect(daemon.address).close()  # gRPC keeps descriptors of its own from here on.
    wait_for(lambda: threading.active_count() <= threads, "the threads to end")
    descriptors, ended = resources()[1], []
    for _ in range(5):
        with jobs.clients([daemon.address], 2) as (closed, dropped):
            closed.close()
        ended += [closed, dropped]
    with jobs.clients([daemon.address], 1) as (lost,):
        daemon.kill()
        with pytest.raises(gradkv.UnavailableError):
            lost.barrier()
    wait_for(lambda: resources()[0] <= threads and resources()[1] <= descriptors, "a clean end")


def test_interrupts_tear_no_request(script):
    worker = script(
        """
        import random
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with gradkv.connect() as kv:
            ids = np.arange(140_000)
            kv.init_table("t", 1, "float64")
            kv.push_rows("t", ids, 1.0 * ids[:, None]).result()
            for trial in range(30):
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-3))
                    kv.pull_rows_async("t", ids)
                    while True:
                        kv.pull_rows("t", ids)
                except KeyboardInterrupt:
                    pass
            assert (kv.pull_rows("t", ids)[:, 0] == ids).all()
        """,
        world_size=1,
    )
    assert worker.end() == (0, "")


def test_no_child_has_the_socket(script):
    worker = script(
        """
        with gradkv.connect() as kv:
            direct = kv._connection.line.attachment.session._stream._direct._socket
            path = f"/proc/self/fd/{direct.fileno()}"
            if os.fork() == 0:
                sys.exit(os.path.exists(path))
            assert os.wait()[1] == 0
            assert os.system(f"test ! -S {path}") == 0  # Which runs none of Python's fork hooks.
            assert kv.all_reduce("a", 3) == 3
        """,
        world_size=1,
    )
    assert worker.end() == (0, "")


def test_a_live_worker_may_leave_replies_unread(script, serve):
    worker = script(
        """
        import ctypes
        with gradkv.connect() as kv:
            keys = range(1000)
            kv.init(keys, [np.zeros(500)] * 1000)
            pulled = kv.pull_async(keys)
            ctypes.PyDLL(None).sleep(4)
            assert len(pulled.result()) == 1000
        """,
        address=serve("--liveness-timeout", 2).address,
        world_size=1,
    )
    assert worker.end() == (0, "")


@pytest.mark.parametrize("piece", [1, 3, 7, 1000])
def test_replies_are_whole_however_the_bytes_come(piece):
    replies = [pb.Reply(id=1, data=b"x" * 300), pb.Reply(), pb.Reply(id=2)]
    data = b"".join(r.ByteSize().to_bytes(4, "little") + r.SerializeToString() for r in replies)
    data += data[:10]  # The end cuts this one off.
    heard = []

    async def listen(mine, theirs):
        direct = DirectSocket(mine, heard.append, lambda: heard.append("end"))
        with theirs:
            for start in range(0, len(data), piece):
                theirs.sendall(data[start : start + piece])
                direct.drain()
        direct.drain()

    asyncio.run(listen(*socket.socketpair()))
    assert heard == [*replies, "end"]
