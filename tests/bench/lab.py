"""A cluster of daemons in tools/netlab, each host behind a link of a set speed."""

import contextlib
import json
import os
import subprocess
import sys
import uuid
from typing import NamedTuple

from tests.cli.program import GRADKV, PATIENCE, Daemon

NETLAB = "tools/netlab"
FIRST_HOST = "10.77.0.1"


class Host(NamedTuple):
    workers: int
    mbit: int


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


class Lab:
    """Everything that it makes is torn down with `stack`."""

    def __init__(self, stack, folder, hosts):
        if os.geteuid() != 0:
            raise NoLab("needs root")
        self.name = f"gradkv-{uuid.uuid4().hex[:8]}"
        self.hosts = hosts
        stack.callback(subprocess.run, [NETLAB, "down", self.name])
        rates = [f"{host.mbit}mbit" for host in hosts]
        up = subprocess.run([NETLAB, "up", self.name, *rates], capture_output=True, text=True)
        if up.returncode != 0:
            raise NoLab(" ".join(up.stderr.split()))
        self.daemons = []
        for index, rate in enumerate(rates):
            flags = ("--coordinator", f"{FIRST_HOST}:7000", "--insecure", "--nic-speed", rate)
            socket = f"{folder}/{self.name}-{index}.sock"
            self.daemons.append(Daemon(socket, *flags, wrapper=self.on_host(index)))
            stack.callback(self.daemons[-1].kill)
        self.daemons[0].await_daemons(len(hosts))

    def on_host(self, index):
        return [NETLAB, "exec", self.name, index]

    def time_all_reduce(self, size):
        sizes = ("--min-size", size, "--max-size", size)
        bench = [GRADKV, "bench", *sizes, "--warmup", 1, "--iterations", 1, "--format", "json"]
        world_size = sum(host.workers for host in self.hosts)
        places = [
            {"GRADKV_ADDRESS": daemon.address, "LOCAL_RANK": str(local_rank)}
            for daemon, host in zip(self.daemons, self.hosts, strict=True)
            for local_rank in range(host.workers)
        ]
        outputs = run_together(
            (bench, place | {"RANK": str(rank), "WORLD_SIZE": str(world_size)})
            for rank, place in enumerate(places)
        )
        return json.loads(outputs[0])["results"][0]["time_us"] / 1e6

    def time_bare_tcp(self, size):
        """Between the first two hosts, both ways at once."""
        program = [sys.executable, "-m", "tests.bench.bare_tcp"]
        outputs = run_together(
            ([*self.on_host(index), *program, role, FIRST_HOST, size], {})
            for index, role in enumerate(["listen", "connect"])
        )
        return max(map(float, outputs))
