"""Daemons that are stopped, or left, while something else is frozen or waiting."""

import signal
import subprocess
import sys

import grpc
import numpy as np
import pytest

from tests.cli.program import PATIENCE, wait_for
from tests.cli.stock_client import CallError, Session, tensor, together

LARGE = np.ones(8 << 20, np.float32)

FREEZES_IN_A_PULL = """
import os, signal, sys
import numpy as np
from tests.cli.stock_client import Session, tensor
worker = Session(sys.argv[1]).join()
worker.call(init={"key": "w"}, **tensor(np.ones(8 << 20, np.float32)))
worker.call(pull={"key": "w"})  # Widens the flow-control window beyond the socket's buffer.
worker.send(pull={"key": "w"})
next(worker._replies)
os.kill(os.getpid(), signal.SIGSTOP)
"""


def test_a_frozen_peer_keeps_neither_memory_nor_the_daemon(serve, address):
    flags = ["--coordinator", address, "--insecure", "--liveness-timeout", 3]
    survivor, frozen = serve(*flags), serve(*flags)
    with Session(survivor.address) as first, Session(frozen.address) as second:
        workers = [first, second]
        together(workers, lambda rank: {"join": {"rank": rank, "world_size": 2}})
        for _ in range(3):
            together(workers, lambda _: {"all_reduce": {"name": "g"}, **tensor(LARGE)})
        frozen.process.send_signal(signal.SIGSTOP)
        with pytest.raises(CallError, match="rank 1"):
            first.call(all_reduce={"name": "g"}, **tensor(LARGE))
    wait_for(lambda: int(survivor.status().get("memory_reserved", 0)) == 0, "the memory")
    survivor.process.send_signal(signal.SIGUSR1)
    assert survivor.process.wait(PATIENCE) == 0


def test_a_worker_frozen_in_a_reply_does_not_keep_the_daemon(serve):
    daemon = serve("--liveness-timeout", 3)
    worker = subprocess.Popen([sys.executable, "-c", FREEZES_IN_A_PULL, daemon.address])
    try:
        wait_for(lambda: "lost rank 0" in daemon.log.read_text(), "the loss")
        daemon.process.terminate()
        assert daemon.process.wait(PATIENCE) == 0
        assert not daemon.socket.exists()
    finally:
        worker.kill()
        worker.wait()


def test_a_reply_left_unread_ends_the_stream_with_the_cause(serve):
    daemon = serve("--liveness-timeout", 3)
    with Session(daemon.address) as worker:
        worker.join().call(init={"key": "w"}, **tensor(LARGE))
        worker.send(pull={"key": "w"})
        wait_for(lambda: "lost rank 0" in daemon.log.read_text(), "the loss")
        with pytest.raises(grpc.RpcError, match="unread") as error:
            worker.receive()
    assert error.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED


def test_sigusr1_serves_a_waiting_worker_and_stops_helping(serve):
    daemon = serve()
    with Session(daemon.address) as first, Session(daemon.address) as second:
        first.send(join={"rank": 0, "world_size": 2})
        wait_for(lambda: daemon.status().get("jobs"), "the first worker")
        daemon.process.send_signal(signal.SIGUSR1)
        wait_for(lambda: daemon.status()["daemons"][0].get("never_helps"), "the news")
        second.join(rank=1, world_size=2)
        first.receive()
        together([first, second], lambda _: {"close": {}})
    assert daemon.process.wait(PATIENCE) == 0


def test_the_daemon_of_a_real_launch_helps_no_other_job(serve, start, address):
    coordinator = serve("--listen", address, "--insecure")
    layout = ["--world-size", 1, "--first-rank", 0, "--workers", 1]
    start("launch", "--coordinator", address, "--insecure", *layout, "--", "sleep", PATIENCE)
    coordinator.await_daemons(2)
    helps = [not daemon.get("never_helps") for daemon in coordinator.status()["daemons"]]
    assert sorted(helps) == [False, True]
