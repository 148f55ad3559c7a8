"""Runs the benchmarks. Each section is a module with a main()."""

import argparse
import importlib
import signal
import sys

from tests.bench import all_reduce, growth

SECTIONS = [
    "planning",
    "all_reduce",
    "growth",
    "balance",
    "compression",
    "accuracy",
    "priority",
    "tables",
    "elastic",
]
WITH_ROWS = {"all_reduce": all_reduce, "growth": growth}  # Their main() takes the options.
MOST = 1000


def positive(kind):
    def number(text):
        if not 0 < (value := kind(text)) <= MOST:
            raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most {MOST}")
        return value

    return number


def parse(arguments=None):
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument("section", nargs="*", choices=SECTIONS, help="by default, all of them")
    rows = "; ".join(f"of {name}, {', '.join(each.ROWS)}" for name, each in WITH_ROWS.items())
    parser.add_argument(
        "--rows",
        nargs="+",
        action="extend",
        metavar="ROW",
        choices=[row for each in WITH_ROWS.values() for row in each.ROWS],
        help=f"only these: {rows}",
    )
    group = parser.add_argument_group("all_reduce")
    group.add_argument("--turns", type=positive(int), metavar="N", help="in place of each row's")
    group.add_argument(
        "--without",
        nargs="+",
        action="extend",
        default=[],
        metavar="WORD",
        help="leave out the contestants with one of these in their names, such as gloo or python",
    )
    group.add_argument(
        "--slow-links",
        type=positive(float),
        default=1,
        metavar="FACTOR",
        help="divide the rate of every shaped link, if this machine cannot fill them",
    )
    options = parser.parse_args(arguments)
    if options.rows:
        owners = [name for name, each in WITH_ROWS.items() if set(each.ROWS) & set(options.rows)]
        options.section = dict.fromkeys(options.section + owners)
    options.section = list(options.section or SECTIONS)
    return options


def main():
    options = parse()
    sys.stdout.reconfigure(line_buffering=True)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    for section in options.section:
        if section in WITH_ROWS:
            WITH_ROWS[section].main(options)
        else:
            importlib.import_module(f"tests.bench.{section}").main()


if __name__ == "__main__":
    main()
