"""Steps until /shared/enough exists, and fails unless each sample so far has counted once."""

import os
import time

import numpy as np

import gradkv

BATCH = 12

with gradkv.connect(elastic=True) as kv:
    kv.init("sum of samples", np.zeros(1), optimizer=gradkv.Sgd(lr=1))
    for step in kv.steps("train", size=1 << 30, global_batch=BATCH, shuffle=False):
        before = kv.pull("sum of samples")[0]
        time.sleep(0.05)
        kv.push("sum of samples", np.full(1, -float(sum(step.indices))))
        if step.commit():
            assert before == sum(range(BATCH * step.number))
            print(f"committed step {step.number} with {step.world_size} workers", flush=True)
        else:
            print(f"lost step {step.number}", flush=True)
        if os.path.exists("/shared/enough"):
            break
