"""The reader's training script, for commands that need one: a step of a fixed or elastic job."""

import os
from pathlib import Path

import gradkv

launcher = Path(f"/proc/{os.getppid()}/cmdline").read_bytes().split(b"\0")
with gradkv.connect(elastic=b"--elastic" in launcher) as kv:
    kv.init("w", 0.0, reduce="mean", optimizer=gradkv.Sgd(lr=1))
    if kv.elastic:
        for step in kv.steps("train", size=8, global_batch=8, epochs=1):
            kv.push("w", 1.0)
            step.commit()
    else:
        kv.push("w", 1.0)
    assert kv.pull("w") == -1
