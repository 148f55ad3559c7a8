"""What `serve`, `status` and `drop` do with an elastic job."""

import re
import signal

import numpy as np
import pytest

from tests.cli.program import PATIENCE, assert_refused, gradkv, wait_for
from tests.cli.stock_client import Session, array, tensor, together

ONE = tensor(np.ones(1, np.float32))
NEXT_STEP = {
    "next_step": {"name": "t", "plan": {"size": 1 << 30, "global_batch": 2, "tail": "TAIL_EXACT"}}
}


def join(workers, min_workers=1):
    together(workers, lambda _: {"join": {"job": "run", "elastic": {"min_workers": min_workers}}})
    together(workers, lambda _: {"init": {"key": "w", "rule": {"sgd": {"lr": 1}}}, **ONE})


def take_step(workers):
    together(workers, lambda _: NEXT_STEP)
    together(workers, lambda _: {"push": {"key": "w"}, **ONE})
    assert all(reply.outcome.committed for reply in together(workers, lambda _: {"commit": {}}))


def status_text(daemon):
    return gradkv("status", "--address", daemon.address).stdout


@pytest.fixture
def open_step(serve, address):
    """The second of two daemons, and a worker on each, which has pushed in a step."""
    flags = ("--coordinator", address, "--insecure")
    first, second = serve(*flags), serve(*flags)
    with Session(first.address) as staying, Session(second.address) as leaving:
        workers = [staying, leaving]
        join(workers)
        # A worker is dealt in at the boundary after it has asked.
        staying.call(**NEXT_STEP)
        leaving.send(**NEXT_STEP)
        while True:
            staying.call(commit={})
            if staying.call(**NEXT_STEP).step.world_size == 2:
                break
        leaving.receive()
        together(workers, lambda _: {"push": {"key": "w"}, **ONE})
        yield second, staying, leaving


def test_sigterm_waits_for_the_open_step(open_step):
    daemon, staying, leaving = open_step
    daemon.process.terminate()
    wait_for(lambda: "draining" in daemon.log.read_text(), "the signal to arrive")
    daemon.process.send_signal(signal.SIGUSR1)
    assert daemon.status()["jobs"]
    outcomes = together([staying, leaving], lambda _: {"commit": {}})
    assert [reply.outcome.committed for reply in outcomes] == [True, True]
    assert daemon.process.wait(PATIENCE) == 0
    assert not daemon.socket.exists()
    take_step([staying])
    assert list(array(staying.call(pull={"key": "w"}))) == [1 - 2 - 1]


@pytest.mark.parametrize("before", [None, signal.SIGTERM])
def test_sigint_or_a_second_sigterm_does_not_wait(open_step, before):
    daemon, staying, _ = open_step
    if before:
        daemon.process.send_signal(before)
        wait_for(lambda: "draining" in daemon.log.read_text(), "the signal to arrive")
    daemon.process.send_signal(before or signal.SIGINT)
    assert daemon.process.wait(PATIENCE) == 0
    assert not staying.call(commit={}).outcome.committed


def test_status_shows_view_and_steps_and_what_is_awaited(serve):
    daemon = serve()
    with Session(daemon.address) as survivor:
        with Session(daemon.address) as quitter:
            join([survivor, quitter], min_workers=2)
            for _ in range(3):
                take_step([survivor, quitter])
            text = status_text(daemon)
        assert re.search(r'job "run", elastic\n +state +running.*\n +view +\d+\n +steps +3 ', text)
        survivor.send(**NEXT_STEP)
        wait_for(lambda: re.search("state .*min_workers", status_text(daemon)), "the pause")
        assert int(daemon.status()["jobs"][0]["view"]) > int(re.search(r"view +(\d+)", text)[1])


def test_drop_frees_an_elastic_job_only_without_workers(serve):
    daemon = serve()
    drop = ("drop", "run", "--address", daemon.address)
    with Session(daemon.address) as worker:
        join([worker])
        assert_refused(gradkv(*drop), "run", "workers")
        take_step([worker])
    wait_for(lambda: not daemon.status()["jobs"][0]["local_ranks"], "the worker's loss")
    assert gradkv(*drop).stdout == 'dropped job "run"\n'
    wait_for(lambda: not daemon.status()["jobs"], "the job to go")
    assert int(daemon.status()["memory_reserved"]) == 0
    with Session(daemon.address) as worker:
        join([worker])
        assert worker.call(**NEXT_STEP).step.number == 0
