"""Who takes part, and how each one's processes are started."""

import os
import sys
from collections.abc import Callable
from typing import NamedTuple

PLAYER = "tests/bench/player"


class Launch(NamedTuple):
    commands: list  # Of (words, environment).
    ranks: int
    pools: int | None = None  # If not one for each rank.


class Contestant(NamedTuple):
    name: str
    shapes: list[tuple[int, ...]]
    launch: Callable[..., Launch]  # Takes a Site and the team's folder.
    obstacle: Callable[..., str | None] = lambda site: None  # Why it cannot run there.

    def is_named(self, word):
        return word.lower() in self.name.lower()


def script(name, folder, python=sys.executable):
    return [python, "-m", f"tests.bench.players.{name}", folder]


def each_worker(site, folder, words):
    places = [(host, local) for host, count in enumerate(site.workers) for local in range(count)]
    common = {
        "WORLD_SIZE": str(len(places)),
        "GRADKV_JOB": os.path.basename(folder),
        "GLOO_SOCKET_IFNAME": site.interface,
        "OMP_NUM_THREADS": "1",  # As under torchrun.
    }
    commands = []
    for rank, (host, local) in enumerate(places):
        own = {"RANK": str(rank), "LOCAL_RANK": str(local)}
        own["GRADKV_ADDRESS"] = site.daemons[host].address
        commands.append(([*site.on_host(host), *words], common | own))
    return Launch(commands, len(places))


def on_workers(name, shapes, words):
    """`words` makes the command from the folder."""
    return Contestant(name, shapes, lambda site, folder: each_worker(site, folder, words(folder)))


def gradkv(name, shapes, language="C++", call="all_reduce", order="in_turn", memory="empty"):
    def words(folder):
        start = {"C++": [PLAYER, folder, "gradkv"], "Python": script("gradkv_player", folder)}
        return [*start[language], call, order, memory]

    return on_workers(name, shapes, words)


def gloo(shapes, order="in_turn"):
    return on_workers("Gloo", shapes, lambda folder: [*script("gloo", folder), order])


def training(name, shapes, library):
    return on_workers(name, shapes, lambda folder: [*script("training", folder), library])


def bare_grpc(name, shapes, swap):
    return on_workers(name, shapes, lambda folder: [PLAYER, folder, "grpc", swap])


def plain_loop(shapes):
    def launch(site, folder):
        return Launch([([PLAYER, folder, "loop"], {"RANK": "0", "WORLD_SIZE": "1"})], 1, pools=4)

    return Contestant("two-thread loop", shapes, launch)


def bare_tcp(size):
    def launch(site, folder):
        words = [*script("bare_tcp", folder), *site.addresses]
        return each_worker(site._replace(workers=[1] * len(site.workers)), folder, words)

    return Contestant("bare TCP", [(size // 4,)], launch)
