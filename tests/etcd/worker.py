"""worker.py ADDRESS CHECKPOINT: an elastic worker that goes on until it is killed.

For each step that commits it prints the step's number, the world size and whether it was fresh. It
fails if the samples so far have not counted once each.
"""

import sys
import time

import numpy as np

import gradkv

BATCH = 12

address, checkpoint = sys.argv[1:]
saving = {"checkpoint": checkpoint, "every": 5} if checkpoint else {}
with gradkv.connect(address, job="run", elastic=True, timeout=120, **saving) as kv:
    kv.init("sum of samples", np.zeros(1), optimizer=gradkv.Sgd(lr=1))
    for step in kv.steps("train", size=1 << 30, global_batch=BATCH, shuffle=False):
        before = kv.pull("sum of samples")[0]
        time.sleep(0.05)
        kv.push("sum of samples", np.full(1, -float(sum(step.indices))))
        if step.commit():
            assert before == sum(range(BATCH * step.number))
            print(step.number, step.world_size, int(step.fresh), flush=True)
