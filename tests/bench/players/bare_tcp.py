"""Each host sends its tensor to the next, in a ring, all at once.

Usage: bare_tcp.py FOLDER ADDRESS...
"""

import contextlib
import socket
import sys
import threading

import numpy as np

from tests.bench.players.player import Player, Seat, play
from tests.cli.program import wait_for

PORT = 7001


def try_to_connect(address):
    with contextlib.suppress(ConnectionRefusedError):
        return socket.create_connection((address, PORT))


class BareTcp(Player):
    def __init__(self, seat, addresses):
        after, before = ((seat.rank + step) % len(addresses) for step in (1, -1))
        with socket.create_server((addresses[seat.rank], PORT)) as listener:
            self._next = wait_for(lambda: try_to_connect(addresses[after]), "the next host")
            self._previous = listener.accept()[0]
        self._next.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._own, self._theirs = seat.pool(seat.rank), seat.pool(before)
        self._outgoing, self._incoming = np.zeros((2, seat.elements), np.float32)

    def prepare(self, seed):
        self._own.fill(self._outgoing, seed)

    def run(self):
        sender = threading.Thread(target=self._next.sendall, args=[self._outgoing])
        sender.start()
        self._previous.recv_into(self._incoming, 0, socket.MSG_WAITALL)
        sender.join()

    def check(self, seed):
        return self._theirs.matches(self._incoming, seed)


if __name__ == "__main__":
    seat = Seat(sys.argv[1])
    play(seat, BareTcp(seat, sys.argv[2:]))
