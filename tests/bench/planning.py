"""Measures how long the tree planner takes."""

from tests.bench.lab import run_together


def main():
    print(*run_together([(["tests/bench/plan"], {})]), end="")
