"""A row's times, and the ratios and verdicts that follow from them."""

import statistics
from typing import NamedTuple

from tests.bench.comparison.rows import GLOO, MPI, Row
from tests.bench.figures import ratios_of


class Ratio(NamedTuple):
    """Of two contestants' times, turn by turn."""

    words: str
    values: list[float]  # Empty if one of them did not run.
    target: float | None
    at_most: bool

    @property
    def met(self):
        median = statistics.median(self.values)
        return median <= self.target if self.at_most else median >= self.target


class Result(NamedTuple):
    row: Row
    seconds: dict[str, list[float]]  # Per call, by contestant.
    skipped: list[str]  # What did not run, and why.

    def over(self, first, second):
        if first not in self.seconds or second not in self.seconds:
            return []
        return ratios_of(self.seconds[first], self.seconds[second])

    def ratios(self, line):
        return [
            Ratio(f"over {line.limit}", self.over(line.ours, line.limit), line.within, True),
            Ratio(f"as fast as {GLOO}", self.over(GLOO, line.ours), line.gloo, False),
            Ratio(f"as fast as {MPI}", self.over(MPI, line.ours), line.mpi, False),
        ]

    @property
    def lines(self):
        """Those that ran."""
        return [line for line in self.row.lines if line.ours in self.seconds]
