"""An elastic worker that a test steers with files: elastic_worker.py FOLDER HOST.

Its name is HOST and its LOCAL_RANK, such as "a0". It notes what it does in FOLDER/NAME.log.

    NAME.absent    While this exists, the worker does not connect.
    NAME.lingers   While this exists, it keeps its step open.
    NAME.enough    Once this exists, it closes after its step.
    NAME.fails     With this, it exits with 5 after it has closed.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

import gradkv

STEM = Path(sys.argv[1]) / (sys.argv[2] + os.environ["LOCAL_RANK"])


def note(*words):
    with STEM.with_suffix(".log").open("a") as log:
        log.write(" ".join(map(str, words)) + "\n")


def told(word):
    return STEM.with_suffix(f".{word}").exists()


def wait_while(word):
    if told(word):
        note(word)
    while told(word):
        time.sleep(0.02)


note("pid", os.getpid())
wait_while("absent")
with gradkv.connect(elastic=True) as kv:
    kv.init("samples", np.zeros(1), optimizer=gradkv.Sgd(lr=1))
    for step in kv.steps("train", size=1 << 30, global_batch=12, shuffle=False):
        samples = kv.pull("samples")[0]
        wait_while("lingers")
        time.sleep(0.05)
        kv.push("samples", np.full(1, -float(len(step.indices))))
        if step.commit():
            assert samples == 12 * step.number
            note("step", step.number, "of", step.world_size)
        else:
            note("failed", step.number)
        if told("enough"):
            break
sys.exit(5 if told("fails") else 0)
