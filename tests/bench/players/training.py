"""One step of SGD on a stack of linear layers, whose weights have the seat's shapes.

Usage: training.py FOLDER gradkv|gloo
"""

import sys
from functools import partial

import torch
from torch import nn

import gradkv.torch
from tests.bench.players.gloo import process_group
from tests.bench.players.player import Player, Seat, play

BATCH = 32  # Of each rank.
BUCKET_MIB = 4  # On both sides, so that each layer goes out as soon as it can.
TOLERANCE = 1e-3  # Of the weights' change since the start. The order of additions differs.


class Training(Player):
    def __init__(self, seat, wrap):
        torch.manual_seed(0)
        layers = [nn.Linear(inputs, outputs, bias=False) for outputs, inputs in seat.shapes]
        module = nn.Sequential(*(part for layer in layers for part in (layer, nn.Tanh())))
        self._seat = seat
        self._model = wrap(module)
        self._optimizer = torch.optim.SGD(module.parameters(), lr=10)
        self._initial = self._weights()

    def prepare(self, seed):
        torch.manual_seed(seed + self._seat.rank)
        self._x = torch.randn(BATCH, self._seat.shapes[0][1])
        self._y = torch.randn(BATCH, self._seat.shapes[-1][0])

    def run(self):
        self._optimizer.zero_grad()
        nn.functional.mse_loss(self._model(self._x), self._y).backward()
        self._optimizer.step()

    def check(self, seed):
        """Against the first rank, of any contestant, that took this step."""
        change = self._weights() - self._initial
        first = self._seat.folder.parent / f"change-{seed}"
        if not first.exists():
            torch.save(change, first)
        return bool((change - torch.load(first)).norm() < TOLERANCE * change.norm())

    def _weights(self):
        return nn.utils.parameters_to_vector(self._model.parameters()).detach()


def main(folder, library):
    seat = Seat(folder)
    if library == "gradkv":
        with gradkv.connect() as kv:
            play(
                seat,
                Training(seat, partial(gradkv.torch.DataParallel, kv=kv, bucket_cap_mb=BUCKET_MIB)),
            )
    else:
        with process_group(seat):
            play(seat, Training(seat, ddp))


def ddp(module):
    return nn.parallel.DistributedDataParallel(
        module, gradient_as_bucket_view=True, bucket_cap_mb=BUCKET_MIB
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
