"""Measures what must stay flat as tensors, keys and rounds grow, and what waiting costs."""

from tests.bench.growth import memory, sizes, waiting

ROWS = {
    "bytes": sizes.time_per_byte,
    "keys": sizes.time_per_key,
    "memory": memory.against_state,
    "rounds": memory.over_rounds,
    "waiting": waiting.main,
}


def main(options):
    for name, measure in ROWS.items():
        if not options.rows or name in options.rows:
            measure()
