"""Time per byte as a tensor grows, and per key as keys multiply."""

import statistics
import sys

from tests.bench.comparison.contestants import gradkv
from tests.bench.comparison.rows import LOOPBACK_PAIR, MIB, tensor
from tests.bench.comparison.sites import open_site
from tests.bench.comparison.team import take_turns, teams
from tests.bench.figures import spread, verdict
from tests.bench.lab import Host, figures_of, loopback_daemons, run_job

FLAT = 1.25  # The most that a cost may be, over that at the smallest size.

MIBS = [64, 512, 2112]
TURNS = 5

# A job for each. Short ones come before and after the long one, in case the machine drifts.
KEYS = [1000, 1000, 1000, 10_000, 100_000, 10_000, 1000, 1000, 1000]
KEY_ELEMENTS = 16
KEY_WORKERS = {
    "C++": ["tests/bench/worker", "keys"],
    "Python": [sys.executable, "-m", "tests.bench.growth.keys"],
}


def report(costs, unit, digits):
    """`costs` has the turns of each size, from the smallest up."""
    for name, turns in costs.items():
        print(f"  {name:22}{spread(turns, unit, digits)}")
    smallest, *larger = map(statistics.median, costs.values())
    growth = max(larger) / smallest
    print(f"  {'  growth':22}{growth:.2f}{verdict(FLAT, growth <= FLAT)}")


def time_per_byte():
    for name, hosts in ("1 host x 2 workers", [Host(2, None)]), ("2 hosts", LOOPBACK_PAIR):
        print(f"\nbytes: {name}, all-reduce in empty() buffers")
        sizes = {f"{mib} MiB": mib * MIB for mib in MIBS}
        contestants = [gradkv(label, tensor(size)) for label, size in sizes.items()]
        with open_site(hosts) as site, teams(site, contestants) as started:
            seconds = take_turns(started, TURNS, warmup=1)
        costs = {label: [1e3 * MIB * s / sizes[label] for s in seconds[label]] for label in sizes}
        report(costs, " ms/MiB", 3)


def time_per_key():
    for language, words in KEY_WORKERS.items():
        print(f"\nkeys: 2 hosts, {language}, {4 * KEY_ELEMENTS} bytes each, all in one call")
        costs = {}
        with loopback_daemons(2) as daemons:
            for count in KEYS:
                outputs = run_job(daemons, [1, 1], [*words, count, KEY_ELEMENTS])
                for call, (seconds,) in figures_of(outputs).items():
                    turns = costs.setdefault(call, {}).setdefault(f"{call}, {count:,}", [])
                    turns.append(1e6 * seconds / count)
        for call_costs in costs.values():
            report(call_costs, " µs/key", 1)
