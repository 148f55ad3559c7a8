"""The processes of one contestant, which sleep on a socket between their turns.

Each is given a folder, with the `shapes` of its tensors, one to a line, and random float32 numbers
in `pool-RANK` and `pool-sum`. When it is set up, it connects to `socket` there and says its rank.
Then it answers each message with a number:

    prepare SEED    fills its tensors from its pool; 0
    run             does the work; the monotonic clock at its end, in nanoseconds
    check SEED      1 if the result is right
"""

import contextlib
import os
import random
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL

import numpy as np

from tests.bench.lab import PATIENCE

POOL = 262_139  # A prime, so that a chunk in the wrong place shows.
GRACE = 10  # Seconds for a process to end by itself.


class WrongResult(Exception):
    pass


def write_pools(folder, ranks):
    """The numbers have 20 bits, so that up to 16 of them have one sum in any order."""
    pools = np.random.default_rng(0).integers(-(2**20), 2**20, (ranks, POOL)) / 2**20
    for name, pool in [*enumerate(pools), ("sum", pools.sum(axis=0))]:
        pool.astype(np.float32).tofile(folder / f"pool-{name}")


class Team:
    def __init__(self, stack, parent, site, contestant):
        self.name = contestant.name
        folder = Path(tempfile.mkdtemp(dir=parent))
        launch = contestant.launch(site, folder)
        shapes = (" ".join(map(str, shape)) + "\n" for shape in contestant.shapes)
        (folder / "shapes").write_text("".join(shapes))
        write_pools(folder, launch.pools or launch.ranks)
        self.processes = []
        self._ranks = [None] * launch.ranks
        self._listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self._listener.bind(str(folder / "socket"))
        self._listener.listen()
        self._listener.settimeout(0.1)
        stack.push(self._end)
        for words, environment in launch.commands:
            words, environment = list(map(str, words)), os.environ | environment
            self.processes.append(
                subprocess.Popen(words, env=environment, stdin=DEVNULL, stdout=DEVNULL)
            )

    def await_ranks(self):
        deadline = time.monotonic() + PATIENCE
        while None in self._ranks:
            assert all(each.poll() is None for each in self.processes), f"{self.name} failed"
            assert time.monotonic() < deadline, f"{self.name} did not start"
            with contextlib.suppress(TimeoutError):
                connection = self._listener.accept()[0]
                connection.settimeout(PATIENCE)
                self._ranks[self._answer(connection)] = connection

    def take_turn(self, seed):
        self.prepare(seed)
        seconds = self.run()
        self.check(seed)
        return seconds

    def prepare(self, seed):
        for rank in self._ranks:
            self._ask(rank, f"prepare {seed}")

    def run(self, before_last=lambda: None):
        """Returns the seconds from a common start to the last rank's end."""
        *others, last = self._ranks
        start = time.monotonic_ns()
        for rank in others:
            rank.send(b"run")
        before_last()
        last.send(b"run")
        return (max(map(self._answer, self._ranks)) - start) / 1e9

    def check(self, seed):
        for number, rank in enumerate(self._ranks):
            if not self._ask(rank, f"check {seed}"):
                raise WrongResult(f"{self.name} has a wrong result on rank {number}")

    def _ask(self, rank, request):
        rank.send(request.encode())
        return self._answer(rank)

    def _answer(self, rank):
        message = rank.recv(64)
        assert message, f"a process of {self.name} failed"
        return int(message)

    def _end(self, failure, *_):
        for rank in filter(None, self._ranks):
            rank.close()
        for process in self.processes if failure else []:
            process.terminate()  # mpirun ends its ranks, which it could not after a kill.
        for process in self.processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE)
            process.kill()
            process.wait()


@contextlib.contextmanager
def teams(site, contestants):
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir="/tmp"))
        started = [Team(stack, folder, site, contestant) for contestant in contestants]
        for team in started:
            team.await_ranks()
        yield started


def take_turns(started, turns, warmup=2):
    """Returns each team's seconds, by name. Each turn begins one team later than the last."""
    seconds = {team.name: [] for team in started}
    for turn, seed in enumerate(random.sample(range(POOL), warmup + turns)):
        first = turn % len(started)
        for team in started[first:] + started[:first]:
            seconds[team.name].append(team.take_turn(seed))
    return {name: each[warmup:] for name, each in seconds.items()}
