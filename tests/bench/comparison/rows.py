"""What is compared, and the targets."""

import math
from typing import NamedTuple

from tests.bench.comparison.bound import bytes_in_bound, link_bound
from tests.bench.comparison.contestants import (
    Contestant,
    bare_grpc,
    bare_tcp,
    gloo,
    gradkv,
    plain_loop,
    training,
)
from tests.bench.comparison.open_mpi import open_mpi
from tests.bench.comparison.resnet import resnet50_shapes
from tests.bench.lab import Host

BOUND = "link's bound"
GLOO = "Gloo"
MPI = "Open MPI"

KIB = 1 << 10
MIB = 1 << 20
LANGUAGES = ["C++", "Python"]
LOOPBACK_PAIR = [Host(1, None)] * 2


class Line(NamedTuple):
    """One way of using gradkv. It names contestants of its row, and gives its targets."""

    ours: str
    limit: str
    within: float | None = None  # The most that its time may be, over the limit's.
    gloo: float | None = None  # The least that Gloo's time may be, over its own.
    mpi: float | None = None


class Row(NamedTuple):
    title: str
    hosts: list[Host]
    contestants: list[Contestant]
    lines: list[Line]
    turns: int
    bound: float | None = None  # Seconds.
    calls: int = 1  # In a turn. Times are given per call.


def tensor(size):
    return [(size // 4,)]


def one_host():
    shapes = tensor(64 * MIB)
    loop = plain_loop(shapes)
    ours, lines = [], []
    for memory, words, targets in [
        ("empty", "empty()", {"within": 1.3, "gloo": 4, "mpi": 4}),
        ("ordinary", "ordinary arrays", {"gloo": 2}),
    ]:
        for language in LANGUAGES:
            ours.append(gradkv(f"gradkv {language}, {words}", shapes, language, memory=memory))
            lines.append(Line(ours[-1].name, loop.name, **targets))
    contestants = [*ours, gloo(shapes), open_mpi(shapes), loop]
    return Row("1 host x 4 workers, 64 MiB", [Host(4, None)], contestants, lines, turns=21)


def shaped_row(title, hosts, size, contestants, lines, turns):
    contestants = [*contestants, bare_tcp(bytes_in_bound(hosts, size))]
    title = f"{title}, {hosts[0].mbit:g} Mbit/s"
    return Row(title, hosts, contestants, lines, turns, link_bound(hosts, size))


def shaped(title, hosts, within, turns=7):
    shapes = tensor(16 * MIB)
    contestants = [gradkv("gradkv C++", shapes), gloo(shapes), open_mpi(shapes)]
    lines = [Line("gradkv C++", BOUND, within)]
    return shaped_row(f"{title}, 16 MiB", hosts, 16 * MIB, contestants, lines, turns)


def loopback():
    shapes = tensor(64 * MIB)
    streams = bare_grpc("bare gRPC", shapes, "drop")
    contestants = [gradkv("gradkv C++", shapes), gloo(shapes), open_mpi(shapes), streams]
    contestants.append(bare_grpc("bare gRPC, copied into place", shapes, "keep"))
    lines = [Line("gradkv C++", streams.name, within=1.2, gloo=1)]
    return Row("2 hosts x 1 worker, 64 MiB, loopback", LOOPBACK_PAIR, contestants, lines, turns=21)


def small():
    shapes = tensor(4 * KIB) * 300
    trip = bare_grpc("gRPC round trip", shapes, "round_trips")
    ours = [gradkv(f"gradkv {language}", shapes, language) for language in LANGUAGES]
    lines = [Line(ours[0].name, trip.name, within=3, gloo=1), Line(ours[1].name, trip.name)]
    contestants = [*ours, gloo(shapes), open_mpi(shapes), trip]
    title = "2 hosts x 1 worker, 4 KiB, loopback"
    return Row(title, LOOPBACK_PAIR, contestants, lines, turns=11, calls=len(shapes))


def resnet_parts(languages):
    """Returns the bytes, the contestants and the lines."""
    shapes = resnet50_shapes()
    size = 4 * sum(map(math.prod, shapes))
    contestants, lines = [gloo(shapes, "at_once"), open_mpi(shapes)], []
    for language in languages:
        many = gradkv(f"gradkv {language}", shapes, language, "push_pull", "at_once")
        one = gradkv(f"one key, {language}", tensor(size), language, "push_pull")
        contestants += [many, one]
        lines.append(Line(many.name, one.name, within=1.2))
    return size, contestants, lines


def resnet():
    _, contestants, lines = resnet_parts(LANGUAGES)
    title = "ResNet-50's 161 keys, 2 hosts, loopback"
    return Row(title, LOOPBACK_PAIR, contestants, lines, turns=11)


def resnet_shaped(hosts):
    return shaped_row("ResNet-50's 161 keys, 2 hosts", hosts, *resnet_parts(["C++"]), turns=5)


def training_step(hosts):
    shapes = [(1024, 1024)] * 4
    contestants = [training("gradkv.torch", shapes, "gradkv"), training(GLOO, shapes, "gloo")]
    lines = [Line("gradkv.torch", BOUND, gloo=1.3)]
    title = "Training step, 2 hosts x 2 workers, 16 MiB"
    return shaped_row(title, hosts, 16 * MIB, contestants, lines, turns=9)


def all_rows(slowdown=1):
    """By name. `slowdown` divides the rate of every shaped link."""

    def hosts(count, workers, mbit=400):
        return [Host(workers, round(mbit / slowdown, 3))] * count

    unequal = hosts(3, 1) + hosts(1, 1, 100)
    return {
        "one_host": one_host(),
        "four_hosts": shaped("4 hosts x 1 worker", hosts(4, 1), 1.04),
        "two_by_four": shaped("2 hosts x 4 workers", hosts(2, 4), 1.04),
        "slow_host": shaped("4 hosts, one at a quarter speed", unequal, 1.05, turns=5),
        "helpers": shaped("4 hosts and 4 helpers", hosts(4, 1) + hosts(4, 0), 1.1),
        "loopback": loopback(),
        "small": small(),
        "resnet": resnet(),
        "resnet_shaped": resnet_shaped(hosts(2, 1, 1000)),
        "training": training_step(hosts(2, 2)),
    }
