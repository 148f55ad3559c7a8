"""Says where it is, waits while /shared/hold exists, and sums its rank + 1 with the others'."""

import os
import sys
import time

import numpy as np

import gradkv

with gradkv.connect() as kv:
    print(f"rank {kv.rank} of {kv.world_size} is {os.getuid()}@{os.uname().nodename}", flush=True)
    while os.path.exists("/shared/hold"):
        time.sleep(0.02)
    values = np.full(1 << 18, kv.rank + 1, np.float32)
    kv.all_reduce("ranks", values)
    print(f"the sum is {np.unique(values).tolist()}, and the arguments are {sys.argv[1:]}")
