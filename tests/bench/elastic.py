"""Measures what an elastic job pays when nothing fails, and when a host is killed and replaced."""

import contextlib
import itertools
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.bench.figures import milliseconds, ratios_of, spread, verdict
from tests.bench.lab import PATIENCE
from tests.cli.program import Daemon, wait_for
from tests.etcd.members import Etcd

HOSTS = 4
STEP = 0.5  # Seconds of work for each of four workers.
WARMUP = 2  # Steps before those that are timed.
TURNS = 5
TURN_STEPS = 6
KILLS = 12
PERIOD = 10  # Steps from one kill to the next.

COST_TARGET = 1.03
RECOVERY_TARGET = 1  # Seconds, plus one step.
THROUGHPUT_TARGET = 0.85


class Commit(NamedTuple):
    dealt: float
    time: float
    world_size: int


class Hosts:
    """Daemons that meet through etcd, and one job at a time with a worker on each."""

    def __init__(self, stack):
        self._stack = stack
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self._etcd = stack.enter_context(Etcd(self._folder))
        self._daemons = [self._start_daemon(host) for host in range(HOSTS)]
        self._daemons[0].await_daemons(HOSTS)
        self._jobs = itertools.count()

    def start_job(self, kind, steps):
        self._job = f"{kind}-{next(self._jobs)}"
        self._words = ["tests/bench/worker", kind, str(steps), str(STEP * HOSTS)]
        self._log = self._folder / f"{self._job}.log"
        self._workers = [self._start_worker(host) for host in range(HOSTS)]

    def replace(self, host):
        """Returns the time of the kill."""
        killed = time.monotonic()
        self._daemons[host].process.kill()
        self._workers[host].kill()
        self._daemons[host].process.wait()
        self._daemons[host] = self._start_daemon(host)
        self._workers[host] = self._start_worker(host)
        return killed

    def commits(self):
        """By step, as the first worker saw each."""
        commits = {}
        for line in self._log.read_text().split("\n")[:-1]:
            step, dealt, moment, world_size = line.split()
            commits.setdefault(int(step), Commit(float(dealt), float(moment), int(world_size)))
        return commits

    def finish_job(self):
        assert all(worker.wait(PATIENCE) == 0 for worker in self._workers), "a worker failed"
        commits = self.commits()
        assert commits[WARMUP].world_size == HOSTS, "a worker came too late"
        return commits

    def _start_daemon(self, host):
        flags = (*self._etcd.flags, "--listen", "127.0.0.1:0", "--insecure")
        daemon = Daemon(self._folder / f"{host}.sock", *flags)
        self._stack.callback(daemon.kill)
        return daemon

    def _start_worker(self, host):
        place = {"GRADKV_ADDRESS": self._daemons[host].address, "GRADKV_JOB": self._job}
        place |= {"RANK": str(host), "WORLD_SIZE": str(HOSTS)}
        with self._log.open("a") as log:
            worker = subprocess.Popen(self._words, env=os.environ | place, stdout=log)
        self._stack.enter_context(worker)
        self._stack.callback(worker.kill)
        return worker


def mean_step(commits, first, count):
    return (commits[first + count - 1].time - commits[first - 1].time) / count


def time_undisturbed(hosts, kind):
    hosts.start_job(kind, WARMUP + TURN_STEPS)
    return mean_step(hosts.finish_job(), WARMUP, TURN_STEPS)


def time_kills(hosts):
    """Returns the seconds that each recovery took, and the mean step of each period."""
    hosts.start_job("elastic", WARMUP + KILLS * PERIOD)
    firsts = range(WARMUP, WARMUP + KILLS * PERIOD, PERIOD)
    parts = random.sample(range(KILLS), KILLS)  # Of a step. Each gets one kill.
    kills = []
    for turn, first in enumerate(firsts):
        before = wait_for(lambda first=first: hosts.commits().get(first), "a step")
        moment = before.time + STEP * (parts[turn] + random.random()) / KILLS
        time.sleep(max(0, moment - time.monotonic()))
        kills.append(hosts.replace(turn % HOSTS))
    commits = hosts.finish_job()
    assert all(commits[first + PERIOD - 1].world_size == HOSTS for first in firsts), "not replaced"
    # A step that was dealt before the kill may commit with no recovery, so it does not count.
    recoveries = [min(c.time for c in commits.values() if c.dealt > kill) - kill for kill in kills]
    return recoveries, [mean_step(commits, first, PERIOD) for first in firsts]


def report_cost(fixed, elastic):
    ratios = ratios_of(elastic, fixed)
    outcome = verdict(COST_TARGET, statistics.median(ratios) < COST_TARGET)
    print(f"  {'fixed step':22}{milliseconds(fixed)}")
    print(f"  {'elastic step':22}{milliseconds(elastic)}")
    print(f"  {'  ratio':22}{spread(ratios, '', 3)}{outcome}")


def report_kills(recoveries, periods, step):
    limit = RECOVERY_TARGET + step
    outcome = verdict(f"{1e3 * limit:.0f} ms for the slowest", max(recoveries) < limit)
    print(f"  {'kill to next commit':22}{milliseconds(recoveries)}{outcome}")
    overall = step / statistics.mean(periods)
    outcome = verdict(THROUGHPUT_TARGET, overall >= THROUGHPUT_TARGET)
    parts = spread([step / period for period in periods], "", 3)
    print(f"  {f'a kill per {PERIOD} steps':22}{parts} of undisturbed throughput")
    print(f"  {f'  over all {KILLS} kills':22}{overall:.3f}{outcome}")


def main():
    print(f"\nelastic: {HOSTS} hosts x 1 worker on loopback, with etcd, 4 MiB, {STEP} s of sleep")
    with contextlib.ExitStack() as stack:
        hosts = Hosts(stack)
        fixed, elastic = [], []
        for _ in range(TURNS):
            fixed.append(time_undisturbed(hosts, "fixed"))
            elastic.append(time_undisturbed(hosts, "elastic"))
        report_cost(fixed, elastic)
        report_kills(*time_kills(hosts), statistics.median(elastic))
