"""One process of a contestant. tests/bench/comparison/team.py says what it is given and asked."""

import math
import os
import socket
import time
from pathlib import Path

import numpy as np


class Pool:
    """Random numbers, which tensors repeat from a place that the turn's seed chooses."""

    def __init__(self, path):
        self._numbers = np.fromfile(path, np.float32)

    def fill(self, values, seed):
        for part, numbers in self._pairs(values, seed):
            part[:] = numbers

    def matches(self, values, seed):
        return all(np.array_equal(part, numbers) for part, numbers in self._pairs(values, seed))

    def _pairs(self, values, seed):
        period = np.roll(self._numbers, -seed)
        for start in range(0, len(values), len(period)):
            part = values[start : start + len(period)]
            yield part, period[: len(part)]


class Seat:
    def __init__(self, folder, rank=None):
        self.folder = Path(folder)
        self.rank = int(os.environ["RANK"]) if rank is None else rank
        lines = (self.folder / "shapes").read_text().splitlines()
        self.shapes = [tuple(map(int, line.split())) for line in lines]
        self.elements = sum(map(math.prod, self.shapes))

    def pool(self, name):
        """Of a rank, or of the "sum"."""
        return Pool(self.folder / f"pool-{name}")


class Player:
    """A subclass has prepare(seed), run() and check(seed)."""

    def settle(self):
        """Follows each run, outside its time."""


class Summing(Player):
    """Its run() must leave the sum of all ranks in `tensors`, which are views of `values`."""

    def __init__(self, seat, values=None):
        self._own, self._sum = seat.pool(seat.rank), seat.pool("sum")
        self._values = np.zeros(seat.elements, np.float32) if values is None else values
        parts = np.split(self._values, np.cumsum(list(map(math.prod, seat.shapes)))[:-1])
        self.tensors = list(map(np.reshape, parts, seat.shapes))

    def prepare(self, seed):
        self._own.fill(self._values, seed)

    def check(self, seed):
        return self._sum.matches(self._values, seed)


def play(seat, player):
    """Answers the driver until it hangs up."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as driver:
        driver.connect(str(seat.folder / "socket"))
        driver.send(b"%d" % seat.rank)
        while message := driver.recv(64):
            verb, _, seed = message.partition(b" ")
            if verb == b"prepare":
                player.prepare(int(seed))
                answer = 0
            elif verb == b"run":
                player.run()
                answer = time.monotonic_ns()
                player.settle()
            else:
                answer = player.check(int(seed))
            driver.send(b"%d" % answer)
