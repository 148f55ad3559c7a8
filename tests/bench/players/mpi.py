"""Usage: mpirun ... mpi.py FOLDER"""

import sys
import time

from mpi4py import MPI

from tests.bench.players.player import Seat, Summing, play


class MpiPlayer(Summing):
    def run(self):
        for x in self.tensors:
            MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, [x, MPI.FLOAT])

    def settle(self):
        """MPI sends only within its calls, and a slower rank may still need something from here."""
        barrier = MPI.COMM_WORLD.Ibarrier()
        while not barrier.Test():
            time.sleep(0.001)


if __name__ == "__main__":
    seat = Seat(sys.argv[1], MPI.COMM_WORLD.rank)
    play(seat, MpiPlayer(seat))
