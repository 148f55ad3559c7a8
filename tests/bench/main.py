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
    "hosts",
]
WITH_ROWS = {"all_reduce": all_reduce, "growth": growth}  # Their main() takes the options.


def from_one_to(most, kind):
    def number(text):
        if not 1 <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not from 1 to {most}")
        return value

    return number


def contestant_word(word):
    rows = all_reduce.all_rows().values()
    if not any(each.is_named(word) for row in rows for each in row.contestants):
        raise argparse.ArgumentTypeError(f"no contestant has {word!r} in its name")
    return word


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
    group.add_argument(
        "--turns", type=from_one_to(1000, int), metavar="N", help="in place of each row's"
    )
    group.add_argument(
        "--without",
        nargs="+",
        action="extend",
        type=contestant_word,
        default=[],
        metavar="WORD",
        help="leave out the contestants with one of these in their names, such as gloo or python",
    )
    group.add_argument(
        "--slow-links",
        type=from_one_to(100, float),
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
