"""An elastic job on daemons that find each other through etcd. worker.py audits the samples."""

import collections
import signal
import subprocess
import sys
import types

import pytest

from tests.cli.program import PATIENCE, wait_for

Commit = collections.namedtuple("Commit", "number world_size fresh")


class Host:
    def __init__(self, daemon, checkpoint):
        self.daemon = daemon
        self._log = daemon.socket.with_suffix(".steps")
        with self._log.open("w") as log:
            command = [sys.executable, "tests/etcd/worker.py", daemon.address, checkpoint]
            self.worker = subprocess.Popen(command, stdout=log)

    def commits(self):
        assert self.worker.poll() is None, self.daemon.log.read_text()
        lines = self._log.read_text().split("\n")[:-1]
        return [Commit(*map(int, line.split())) for line in lines]

    def await_steps(self, world_size, count=2):
        """Returns the number of the last of so many new commits."""
        seen = len(self.commits())

        def numbers():
            return [c.number for c in self.commits()[seen:] if c.world_size == world_size]

        wait_for(lambda: len(numbers()) >= count, f"steps with {world_size} workers")
        return numbers()[-1]

    def assert_never_left(self):
        numbers = [commit.number for commit in self.commits()]
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
        assert not any(commit.fresh for commit in self.commits()[1:])

    def signal(self, number):
        for process in (self.daemon.process, self.worker):
            process.send_signal(number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.worker.wait()
        self.daemon.kill()


@pytest.fixture
def host(serve):
    hosts = []

    def start(etcd, *flags, liveness=PATIENCE, checkpoint=""):
        daemon = serve(*etcd.flags, "--insecure", "--liveness-timeout", liveness, *flags)
        hosts.append(Host(daemon, checkpoint))
        return hosts[-1]

    yield start
    for each in hosts:
        each.kill()
        print(each.daemon.log.read_text())


def test_the_job_outlives_every_host_that_it_began_on(etcd, host):
    first = host(etcd)
    first.await_steps(1)
    second = host(etcd)
    second.await_steps(2)
    first.kill()
    reached = second.await_steps(1)
    third = host(etcd)
    third.await_steps(2)
    second.assert_never_left()
    second.kill()
    third.await_steps(1)
    assert third.commits()[0].number > reached
    third.assert_never_left()


def test_the_job_outlives_etcds_leader_and_an_outage_in_which_a_host_dies(trio, host):
    first, second, third = (host(trio) for _ in range(3))
    third.await_steps(3)

    trio.leader().kill()
    first.kill()
    third.await_steps(2)

    trio.kill()
    third.await_steps(2)  # Steps need no etcd.
    second.kill()
    trio.start()
    third.await_steps(1)
    third.assert_never_left()


def test_a_host_that_alone_loses_etcd_is_evicted(trio, host):
    follower = next(member for member in trio.members if member is not trio.leader())
    other = next(member for member in trio.members if member is not follower)
    survivor = host(types.SimpleNamespace(flags=["--etcd", other.url]), liveness=5)
    host(types.SimpleNamespace(flags=["--etcd", follower.url]), liveness=5).await_steps(2)
    follower.kill()
    survivor.await_steps(1)
    survivor.assert_never_left()


def test_a_frozen_host_is_fenced_and_joins_as_new(etcd, host):
    survivor, victim = host(etcd, liveness=4), host(etcd, liveness=4)
    victim.await_steps(2)
    victim.signal(signal.SIGSTOP)
    missed = survivor.await_steps(1)
    survivor.daemon.await_daemons(1)
    seen = len(victim.commits())
    victim.signal(signal.SIGCONT)
    victim.await_steps(2)
    since = victim.commits()[seen:]
    survivor.await_steps(2)

    together = {commit.number for commit in survivor.commits() if commit.world_size == 2}
    assert all(commit.number in together for commit in since)
    assert next(commit for commit in since if commit.number > missed).fresh


@pytest.mark.parametrize("checkpoint", ["", "saved"])
def test_the_job_starts_again_after_every_host_was_killed(etcd, host, folder, checkpoint):
    flags = ("--data-dir", folder / "data")
    hosts = [host(etcd, *flags, checkpoint=checkpoint, liveness=600) for _ in range(2)]
    hosts[0].await_steps(2, count=12)
    if checkpoint:
        wait_for(lambda: any((folder / "data").rglob("manifest*")), "a checkpoint")
    for each in hosts:
        each.signal(signal.SIGSTOP)  # So that neither sees the other die.
    for each in hosts:
        each.kill()

    # It gives the old daemons its liveness timeout to come back.
    successor = host(etcd, *flags, checkpoint=checkpoint, liveness=3)
    successor.await_steps(1)
    start = successor.commits()[0].number
    assert start % 5 == 0
    assert (start > 0) == bool(checkpoint)
