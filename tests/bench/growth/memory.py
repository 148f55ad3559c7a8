"""A daemon's resident memory: against what it holds, and over many rounds."""

import math

from tests.bench.comparison.contestants import gradkv
from tests.bench.comparison.resnet import resnet50_shapes
from tests.bench.comparison.rows import KIB, LOOPBACK_PAIR, MIB, tensor
from tests.bench.comparison.sites import open_site
from tests.bench.comparison.team import take_turns, teams
from tests.bench.figures import verdict
from tests.bench.usage import resident_bytes
from tests.cli.program import wait_for

CONSTANT = 256 * MIB  # What a daemon may use beyond its keys and their rounds.

# Copies of the tensors: the worker's buffer, which the daemon maps; one round; and a key's value.
COPIES = {"all_reduce": 2, "push_pull": 3}
WORKS = {
    "one key of 1 GiB": ("push_pull", tensor(1024 * MIB)),
    "ResNet-50's keys": ("push_pull", resnet50_shapes()),
    "10,000 keys of 4 KiB": ("push_pull", tensor(4 * KIB) * 10_000),
    "all-reduce of 1 GiB": ("all_reduce", tensor(1024 * MIB)),
}

ROUNDS = 100_000
SAMPLES = 20
DRIFT = 2 * MIB  # The most that it may gain: 21 bytes a round.


def largest(daemons, peak=False):
    return max(resident_bytes(daemon.process, peak) for daemon in daemons)


def reserved(daemons):
    return max(int(daemon.status().get("memory_reserved", 0)) for daemon in daemons)


def mib(size):
    return f"{size / MIB:.0f} MiB"


def hold(name, call, shapes):
    contestant = gradkv(name, shapes, call=call, order="at_once")
    with open_site(LOOPBACK_PAIR) as site:
        with teams(site, [contestant]) as started:
            take_turns(started, 3, warmup=0)
            peak = largest(site.daemons, peak=True)
        wait_for(lambda: reserved(site.daemons) == 0, "the job's end")
        after = largest(site.daemons)
    size = 4 * sum(map(math.prod, shapes))
    limit = COPIES[call] * size + CONSTANT
    figures = f"{mib(peak)}, {peak / size:.2f} times the tensors"
    print(f"  {name:22}{figures}{verdict(mib(limit), peak <= limit)}")
    print(f"  {'  after the job':22}{mib(after)}{verdict(mib(CONSTANT), after <= CONSTANT)}")


def against_state():
    print("\nmemory: 2 hosts, a daemon's peak, against its keys and one round")
    for name, (call, shapes) in WORKS.items():
        hold(name, call, shapes)


def over_rounds():
    print(f"\nrounds: 2 hosts, a daemon's resident memory over {ROUNDS:,} rounds of 4 KiB")
    for call in "push_pull", "all_reduce":
        contestant = gradkv(call, tensor(4 * KIB) * (ROUNDS // SAMPLES), call=call)
        sizes = []
        with open_site(LOOPBACK_PAIR) as site, teams(site, [contestant]) as (team,):
            for seed in range(1 + SAMPLES):  # The first turn touches the worker's buffer.
                team.take_turn(seed)
                sizes.append([resident_bytes(daemon.process) for daemon in site.daemons])
        drift = max(max(each) - each[0] for each in zip(*sizes, strict=True))
        figures = f"{max(sizes[0]) / MIB:.1f} MiB, then at most {drift / MIB:.2f} more"
        print(f"  {call:22}{figures}{verdict(mib(DRIFT), drift <= DRIFT)}")
