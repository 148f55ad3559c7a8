"""Clusters of daemons, on loopback or in tools/netlab, and the workers that run on them."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import uuid
from typing import NamedTuple

from tests.cli.program import Daemon

NETLAB = "tools/netlab"
FIRST_HOST = "10.77.0.1"
PATIENCE = 600  # Seconds.


class Host(NamedTuple):
    workers: int
    mbit: float | None  # None on loopback.


class NoLab(Exception):
    pass


def run_together(commands):
    """Runs (words, environment) pairs at once, and returns what each printed."""
    with contextlib.ExitStack() as stack:
        processes = []
        for words, environment in commands:
            words, environment = list(map(str, words)), os.environ | environment
            process = subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, text=True)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        outputs = [process.communicate(timeout=PATIENCE)[0] for process in processes]
        assert all(process.returncode == 0 for process in processes), "a process failed"
        return outputs


def run_job(daemons, workers, words):
    """Runs `workers[i]` workers on `daemons[i]`, and returns what each rank printed."""
    places = [
        {"GRADKV_ADDRESS": daemon.address, "LOCAL_RANK": str(local_rank)}
        for daemon, count in zip(daemons, workers, strict=True)
        for local_rank in range(count)
    ]
    return run_together(
        (words, place | {"RANK": str(rank), "WORLD_SIZE": str(len(places))})
        for rank, place in enumerate(places)
    )


def measure(daemons, workers, *arguments):
    """Runs a job of tests/bench/worker, and returns its figures."""
    return figures_of(run_job(daemons, workers, ["tests/bench/worker", *arguments]))


def figures_of(outputs):
    """Each label's figures, the most of any rank."""
    figures = {}
    for lines in zip(*map(str.splitlines, outputs), strict=True):
        labels, values = zip(*(line.split("\t") for line in lines), strict=True)
        figures.setdefault(labels[0], []).append(max(map(float, values)))
    return figures


def start_daemon(stack, *flags, wrapper=()):
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir="/tmp"))
    daemon = Daemon(f"{folder}/daemon.sock", *flags, wrapper=wrapper)
    stack.callback(daemon.kill)
    return daemon


@contextlib.contextmanager
def loopback_daemons(count):
    with contextlib.ExitStack() as stack:
        flags = ("--listen", "127.0.0.1:0", "--insecure")
        daemons = [start_daemon(stack, *flags)]
        flags += ("--coordinator", daemons[0].status()["self"]["address"])
        daemons += [start_daemon(stack, *flags) for _ in range(count - 1)]
        daemons[0].await_daemons(count)
        yield daemons


@contextlib.contextmanager
def shaped_lab(hosts):
    """Gives a Lab, or says why there can be none and gives None."""
    with contextlib.ExitStack() as stack:
        try:
            lab = Lab(stack, hosts)
        except NoLab as why:
            print(f"  skipped: {why}")
            lab = None
        yield lab


class Lab:
    """Each host is behind a link of a set speed. All of it is torn down with `stack`."""

    def __init__(self, stack, hosts):
        if os.geteuid() != 0:
            raise NoLab("needs root")
        if not (shutil.which("ip") and shutil.which("tc")):
            raise NoLab("needs iproute2")
        self.name = f"gradkv-{uuid.uuid4().hex[:8]}"
        self.hosts = hosts
        self.workers = [host.workers for host in hosts]
        stack.callback(subprocess.run, [NETLAB, "down", self.name])
        rates = [f"{host.mbit}mbit" for host in hosts]
        up = subprocess.run([NETLAB, "up", self.name, *rates], capture_output=True, text=True)
        if up.returncode != 0:
            raise NoLab(" ".join(up.stderr.split()))
        self.daemons = []
        for index, rate in enumerate(rates):
            flags = ("--coordinator", f"{FIRST_HOST}:7000", "--insecure", "--nic-speed", rate)
            self.daemons.append(start_daemon(stack, *flags, wrapper=self.on_host(index)))
        self.daemons[0].await_daemons(len(hosts))

    def on_host(self, index):
        return [NETLAB, "exec", self.name, index]
