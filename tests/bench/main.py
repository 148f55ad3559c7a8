"""Runs the benchmarks. Each section is a module with a main()."""

import argparse
import importlib
import signal
import sys

SECTIONS = [
    "planning",
    "all_reduce",
    "balance",
    "compression",
    "accuracy",
    "priority",
    "tables",
    "elastic",
]


def main():
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument("section", nargs="*", choices=SECTIONS, help="by default, all of them")
    sections = parser.parse_args().section or SECTIONS
    sys.stdout.reconfigure(line_buffering=True)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    for section in sections:
        importlib.import_module(f"tests.bench.{section}").main()


if __name__ == "__main__":
    main()
