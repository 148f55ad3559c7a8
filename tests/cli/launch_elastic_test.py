"""Elastic jobs under `gradkv launch`, with workers that train."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from tests.cli.program import GRADKV, PATIENCE, processes, wait_for
from tests.etcd.members import Etcd


class Worker:
    """The test's end of an elastic_worker.py, over all its restarts."""

    def __init__(self, stem):
        self._stem = stem
        self.file("log").touch()

    def file(self, word):
        return self._stem.with_suffix(f".{word}")

    def notes(self):
        return self.file("log").read_text()

    def pids(self):
        return [int(pid) for pid in re.findall(r"pid (\d+)", self.notes())]

    def daemon_pid(self):
        environment = Path(f"/proc/{self.pids()[-1]}/environ").read_text()
        flag = "--socket=" + re.search("GRADKV_ADDRESS=unix:([^\0]*)", environment)[1]
        return next(
            pid for pid, words in processes(self._stem.parent).items() if flag.encode() in words
        )

    def await_note(self, word):
        wait_for(lambda: word in self.notes(), word)

    def await_steps(self, world_size, count=1):
        """Waits for new commits with so many workers, and returns the number of the last."""
        seen = len(self.notes())

        def numbers():
            return re.findall(rf"step (\d+) of {world_size}\n", self.notes()[seen:])

        wait_for(lambda: len(numbers()) >= count, f"steps with {world_size} workers")
        return int(numbers()[-1])


class Host:
    def __init__(self, start, folder, name, flags, workers):
        self.workers = [Worker(folder / f"{name}{rank}") for rank in range(workers)]
        self._log = folder / f"{name}.out"
        command = (sys.executable, "tests/cli/elastic_worker.py", folder, name)
        words = ("launch", "--elastic", "--job", "run", "--workers", workers, *flags)
        with self._log.open("w") as log:
            self.launch = start(*words, "--", *command, stdout=log, stderr=log)

    def output(self):
        return self._log.read_text()

    def await_output(self, phrase):
        wait_for(lambda: phrase in self.output(), phrase)

    def finish(self):
        for worker in self.workers:
            worker.file("enough").touch()
        return self.launch.wait(PATIENCE)


@pytest.fixture
def host(start, folder):
    hosts = []

    def add(*flags, workers=1):
        hosts.append(Host(start, folder, "abc"[len(hosts)], flags, workers))
        return hosts[-1]

    yield add
    for each in hosts:
        print(each.output())


@pytest.fixture
def cluster(host, address, token):
    """Two hosts in one job. The first one's daemon is the coordinator."""
    flags = ("--coordinator", address, "--token-file", token)
    first = host(*flags)
    first.workers[0].await_steps(1)
    second = host(*flags)
    second.workers[0].await_steps(2)
    return first, second


def test_killed_worker_joins_again(host):
    trial = host(workers=2)
    survivor, victim = trial.workers
    before = victim.await_steps(2)
    os.kill(victim.pids()[0], signal.SIGKILL)
    wait_for(lambda: len(victim.pids()) == 2, "the restart")
    assert victim.await_steps(2) > before
    assert trial.finish() == 0
    assert len(survivor.pids()) == 1
    assert "worker 1 was ended by signal 9 (Killed); restarting it" in trial.output()


def test_worker_that_is_not_back_by_the_end_is_stopped(host):
    trial = host(workers=2)
    survivor, victim = trial.workers
    victim.await_steps(2)
    victim.file("absent").touch()
    os.kill(victim.pids()[0], signal.SIGKILL)
    victim.await_note("absent")
    survivor.await_steps(1, count=20)
    assert trial.finish() == 0
    assert "stopping worker 1, as worker 0 has finished" in trial.output()


def test_failure_after_the_last_step_is_not_hidden(host):
    trial = host(workers=2)
    first, second = trial.workers
    second.await_steps(2)
    first.file("enough").touch()
    wait_for(lambda: not Path(f"/proc/{first.pids()[0]}").exists(), "the first to finish")
    second.file("fails").touch()
    assert trial.finish() == 5


def test_dead_daemon_is_restarted_unless_it_is_the_coordinator(cluster):
    first, second = cluster
    os.kill(second.workers[0].daemon_pid(), signal.SIGKILL)
    second.await_output("daemon was ended by signal 9 (Killed); restarting it")
    second.workers[0].await_steps(2, count=2)
    assert len(second.workers[0].pids()) == 1

    os.kill(first.workers[0].daemon_pid(), signal.SIGKILL)
    assert first.launch.wait(PATIENCE) == 1
    assert "it was the coordinator" in first.output()
    second.await_output("worker 0 exited with code 1")


@pytest.mark.parametrize("patient", [True, False])
def test_sigterm_hands_over_before_the_workers_end(cluster, patient):
    first, second = cluster
    (staying,), (leaving,) = first.workers, second.workers
    leaving.file("lingers").touch()
    leaving.await_note("lingers")
    seen = len(staying.notes())
    second.launch.terminate()
    second.await_output("handing over")
    if patient:
        leaving.file("lingers").unlink()
    else:
        second.launch.terminate()
    assert second.launch.wait(PATIENCE) == 128 + signal.SIGTERM
    staying.await_steps(1)
    assert ("failed" not in staying.notes()[seen:]) == patient
    assert first.finish() == 0


def test_coordinator_stays_for_the_workers_of_other_hosts(cluster):
    first, second = cluster
    first.workers[0].file("enough").touch()
    first.await_output("still needs this host's daemon")
    second.workers[0].await_steps(1)
    assert second.finish() == 0
    assert first.launch.wait(PATIENCE) == 0


def test_another_host_leaves_as_soon_as_its_workers_are_done(cluster):
    first, second = cluster
    assert second.finish() == 0
    first.workers[0].await_steps(1)
    assert first.finish() == 0


def test_with_etcd_the_first_host_can_be_lost(host, folder, token):
    with Etcd(folder) as etcd:
        flags = (*etcd.flags, "--token-file", token, "--listen", "127.0.0.1:0")
        first = host(*flags)
        first.workers[0].await_steps(1)
        second = host(*flags)
        before = second.workers[0].await_steps(2)
        first.launch.kill()
        assert second.workers[0].await_steps(1) > before
        assert second.finish() == 0


def test_fixed_job_with_etcd(start, folder, token):
    script = f'"{GRADKV}" bench --max-size 1KiB && "{GRADKV}" status'
    with Etcd(folder, mutual=True) as etcd:
        flags = (*etcd.flags, "--cluster", "c", "--token-file", token, "--hosts", 2, "--workers", 1)
        launches = [
            start("launch", *flags, "--host-rank", rank, "--", "sh", "-c", script)
            for rank in (0, 1)
        ]
        outputs = [launch.communicate(timeout=PATIENCE) for launch in launches]
    assert [launch.returncode for launch in launches] == [0, 0], outputs
    assert re.search(rf"\[rank 1\] etcd +{etcd.urls}\n", outputs[1][0].decode())
