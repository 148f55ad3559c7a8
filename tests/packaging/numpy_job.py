"""A worker that takes one step of SGD."""

import numpy as np

import gradkv

with gradkv.connect() as kv:
    start = np.arange(1 << 18, dtype=np.float32)
    kv.init("w", start, reduce="mean", optimizer=gradkv.Sgd(lr=2))
    kv.push("w", np.full_like(start, kv.rank + 1))
    np.testing.assert_array_equal(kv.pull("w"), start - 3)
    np.testing.assert_array_equal(kv.broadcast(np.array([kv.rank + 7]), root=1), [8])
    print(f"rank {kv.rank} of {kv.world_size} is done, with {gradkv.__file__}")
