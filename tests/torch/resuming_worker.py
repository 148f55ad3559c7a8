"""One of two ranks whose whole state is in the store. Usage: resuming_worker FOLDER killed|resumed

The first run saves after its third step, trains to the end, and is then killed.
"""

import os
import signal
import sys

import torch
from torch import nn

import gradkv.torch
from tests.torch.reference import loss

SAMPLES = 37


def main(folder, run):
    torch.manual_seed(run == "resumed")
    kv = gradkv.connect()
    embedding = gradkv.torch.Embedding(kv, "rows", 4, gradkv.Adam(0.1))
    layers = nn.Sequential(embedding, nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
    model = gradkv.torch.DataParallel(layers, kv, compression="one_bit")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    publisher = gradkv.torch.Publisher(model, kv)
    sampler = gradkv.torch.BatchSampler(SAMPLES, kv, global_batch=8, tail="exact")
    loader = gradkv.torch.DataLoader(range(SAMPLES), batch_sampler=sampler, num_workers=1)
    if run == "resumed":
        kv.load("checkpoint")
        gradkv.torch.load_published(model, kv)

    batches = []
    for _ in range(sampler.epoch, 2):
        for ids in loader:
            batches.append(ids.tolist())
            optimizer.zero_grad()
            loss(model(ids % 11)).backward()
            optimizer.step()
            embedding.step()
            if run == "killed" and len(batches) == 3:
                publisher.publish()
                kv.save("checkpoint")

    state = {"batches": batches, "rows": embedding(torch.arange(11)), **model.state_dict()}
    torch.save(state, f"{folder}/{run} {kv.rank}")
    kv.barrier()
    if run == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    kv.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
