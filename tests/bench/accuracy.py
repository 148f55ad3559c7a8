"""Measures what each codec costs the model of examples/digits in held-out accuracy."""

import statistics

from tests.bench.figures import spread, verdict
from tests.bench.lab import loopback_daemons, measure

TARGET = 1  # The most points that a codec may lose.


def main():
    print("\ndigits: 2 hosts x 2 workers, held-out accuracy, over the seeds of the sample order")
    with loopback_daemons(2) as daemons:
        percents = measure(daemons, [2, 2], "accuracy", "examples/digits/digits.txt")
    plain = percents.pop("none")
    assert statistics.median(plain) >= 90, "the model did not learn"
    print(f"  {'float32':26}{spread(plain, '%', 1)}")
    for codec, runs in percents.items():
        changes = [ours - theirs for ours, theirs in zip(runs, plain, strict=True)]
        outcome = verdict(-TARGET, statistics.median(changes) >= -TARGET)
        print(f"  {codec:26}{spread(runs, '%', 1)}, {spread(changes, ' points', 1)}{outcome}")
