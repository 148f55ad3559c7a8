"""Measures how long a small key takes when a large one is in flight."""

import statistics

from tests.bench.figures import milliseconds, ratios_of, spread, verdict
from tests.bench.lab import Host, measure, shaped_lab

HOSTS = [Host(1, 400)] * 2
TARGET = 0.1


def main():
    print(f"\npriority: 2 hosts x 1 worker, 4 KiB behind 64 MiB, links of {HOSTS[0].mbit} Mbit/s")
    with shaped_lab(HOSTS) as lab:
        if not lab:
            return
        seconds = measure(lab.daemons, lab.workers, "priority")
    for priority, name in (1, "with priority"), (0, "without"):
        small, bulk = seconds[f"small {priority}"], seconds[f"bulk {priority}"]
        parts = ratios_of(small, bulk)
        outcome = verdict(TARGET, statistics.median(parts) < TARGET) if priority else ""
        print(f"  {name:22}{milliseconds(small)}, the bulk {milliseconds(bulk)}")
        print(f"  {'  ratio':22}{spread(parts, '', 3)}{outcome}")
