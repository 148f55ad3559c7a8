"""Usage: gradkv_player.py FOLDER all_reduce|push_pull at_once|in_turn empty|ordinary"""

import sys

import gradkv
from tests.bench.players.player import Seat, Summing, play


class GradkvPlayer(Summing):
    def __init__(self, seat, kv, call, order, memory):
        super().__init__(seat, kv.empty(seat.elements, "float32") if memory == "empty" else None)
        self._kv, self._call, self._order = kv, call, order
        self._names = list(map(str, range(len(self.tensors) if order == "at_once" else 1)))
        if call == "push_pull":
            kv.init(self._names, self.tensors[: len(self._names)])

    def run(self):
        kv, names, tensors = self._kv, self._names, self.tensors
        match self._call, self._order:
            case "all_reduce", "in_turn":
                for x in tensors:
                    kv.all_reduce(names[0], x)
            case "push_pull", "in_turn":
                for x in tensors:
                    kv.push_pull(names[0], x, out=x)
            case "all_reduce", "at_once":
                for future in list(map(kv.all_reduce_async, names, tensors)):
                    future.result()
            case "push_pull", "at_once":
                kv.push_pull(names, tensors, out=tensors)


if __name__ == "__main__":
    seat = Seat(sys.argv[1])
    with gradkv.connect() as kv:
        play(seat, GradkvPlayer(seat, kv, *sys.argv[2:]))
