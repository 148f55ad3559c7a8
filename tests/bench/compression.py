"""Measures how much faster each codec makes an all-reduce over slow links."""

import statistics

from tests.bench.figures import milliseconds, ratios_of, spread, verdict
from tests.bench.lab import Host, measure, shaped_lab

MIB = 32
HOSTS = [Host(1, 400)] * 2
TARGETS = {"int8": 3.3, "two_bit": 8}


def main():
    print(f"\ncodecs: 2 hosts x 1 worker, all-reduce of {MIB} MiB, links of {HOSTS[0].mbit} Mbit/s")
    with shaped_lab(HOSTS) as lab:
        if not lab:
            return
        seconds = measure(lab.daemons, lab.workers, "compression", MIB << 20)
    plain = seconds.pop("none")
    print(f"  {'float32':26}{milliseconds(plain)}")
    for codec, turns in seconds.items():
        gains = ratios_of(plain, turns)
        target = TARGETS.get(codec.partition("(")[0])
        outcome = verdict(target, statistics.median(gains) >= target) if target else ""
        print(f"  {codec:26}{milliseconds(turns)}, {spread(gains, ' times as fast', 2)}{outcome}")
