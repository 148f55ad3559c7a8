"""Measures a large table's memory, and how fast its rows are pushed and pulled."""

from tests.bench.figures import verdict
from tests.bench.lab import loopback_daemons, measure
from tests.bench.usage import resident_bytes

ROWS = 10_000_000
WIDTH = 32
RAW_BYTES = ROWS * WIDTH * 4  # The values alone, without their ids.
TARGET = 1.3


def table(mode):
    print(f"\n{mode} table: 2 hosts x 1 worker on loopback, {ROWS:,} rows of {WIDTH} float32, Sgd")
    with loopback_daemons(2) as daemons:
        seconds = measure(daemons, [1, 1], "tables", mode, ROWS, WIDTH)
        peaks = [resident_bytes(daemon.process, peak=True) for daemon in daemons]
    (dense,) = seconds.pop("dense")
    for name, (total,) in seconds.items():
        rate = f"{ROWS / total / 1e6:.2f} million rows/s"
        print(f"  {name:22}{rate}, {total / dense:.2f} times a dense push_pull of as many bytes")
    ratio = sum(peaks) / RAW_BYTES
    assert ratio > 1, "the rows are not in these daemons"
    shares = " + ".join(f"{peak / 1e6:.0f}" for peak in peaks)
    print(f"  {'peak resident memory':22}{shares} MB, for {RAW_BYTES / 1e6:.0f} MB of values")
    print(f"  {'  ratio':22}{ratio:.2f}{verdict(TARGET, ratio < TARGET)}")


def main():
    table("sync")
    table("async")
