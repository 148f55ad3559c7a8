"""Usage: gloo.py FOLDER at_once|in_turn"""

import contextlib
import os
import sys

import torch
import torch.distributed as dist

from tests.bench.players.player import Seat, Summing, play


@contextlib.contextmanager
def process_group(seat):
    world_size = int(os.environ["WORLD_SIZE"])
    store = dist.FileStore(str(seat.folder / "store"), world_size)
    dist.init_process_group("gloo", store=store, rank=seat.rank, world_size=world_size)
    yield
    dist.destroy_process_group()


class GlooPlayer(Summing):
    def __init__(self, seat, order):
        super().__init__(seat)
        self._order = order
        self._operands = [[torch.from_numpy(x)] for x in self.tensors]

    def run(self):
        all_reduce = dist.group.WORLD.allreduce  # Skips the Python checks of dist.all_reduce.
        works = map(all_reduce, self._operands)
        for work in list(works) if self._order == "at_once" else works:
            work.wait()


if __name__ == "__main__":
    seat = Seat(sys.argv[1])
    with process_group(seat):
        play(seat, GlooPlayer(seat, sys.argv[2]))
