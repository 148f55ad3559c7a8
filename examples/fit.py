"""Fits the line y = 3x + 1, with any number of workers.

gradkv launch --hosts 2 --workers 2 -- python fit.py
"""

import numpy as np

import gradkv

x = np.stack([np.linspace(0, 1, 1000), np.ones(1000)], axis=1)
y = x @ [3, 1]

with gradkv.connect() as kv:
    kv.init("w", np.zeros(2), reduce="mean", optimizer=gradkv.Sgd(lr=0.5))
    for batch in kv.batches("train", size=len(x), global_batch=50, epochs=10):
        rows = batch.indices  # This worker's part of the global batch.
        error = x[rows] @ kv.pull("w") - y[rows]
        kv.push("w", error @ x[rows] / len(rows), weight=len(rows))
    if kv.rank == 0:
        print("y = {:.2f} x + {:.2f}".format(*kv.pull("w")))
