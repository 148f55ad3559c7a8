"""Prints the seconds to init, push and pull many keys. Usage: keys.py COUNT ELEMENTS"""

import sys
import time

import numpy as np

import gradkv


def main(count, elements):
    values = np.arange(count * elements, dtype=np.float32).reshape(count, elements)
    pulled = np.zeros_like(values)
    keys, ins, outs = [f"layer.{i}" for i in range(count)], list(values), list(pulled)
    with gradkv.connect() as kv:
        for name, call in {
            "init": lambda: kv.init(keys, ins),
            "push": lambda: kv.push(keys, ins).result(),
            "pull": lambda: kv.pull(keys, outs),
        }.items():
            kv.barrier()
            start = time.perf_counter()
            call()
            print(name, time.perf_counter() - start, sep="\t")
        assert np.array_equal(pulled, values * kv.world_size), "a wrong result"


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
