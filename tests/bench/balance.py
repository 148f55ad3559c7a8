"""Measures how much of unequal workers' summed rates balance=True reaches."""

import statistics
import subprocess
import sys
import time

import torch
from torch import nn

import gradkv.torch
from tests.bench.figures import ratios_of, spread, verdict
from tests.cli.program import GRADKV

SECONDS_PER_SAMPLE = [0.001, 0.002, 0.004]  # Each rank sleeps for this long.
GLOBAL_BATCH = 420
TURNS = 3
STEPS = 10  # Timed in each turn.
WARMUP = 10  # Steps before them. The first few are dealt before any pace is known.
TARGET = 0.9


def train(model, x, rank):
    model.zero_grad()
    time.sleep(SECONDS_PER_SAMPLE[rank] * len(x))
    model(x).square().mean().backward()


def rate_alone(kv, module, data):
    """Samples per second with no communication, on a batch that takes all ranks equally long."""
    rates = [1 / seconds for seconds in SECONDS_PER_SAMPLE]
    size = round(GLOBAL_BATCH * rates[kv.rank] / sum(rates))
    batches = torch.utils.data.DataLoader(data[: size * STEPS], size)
    start = time.perf_counter()
    for x in batches:
        train(module, x, kv.rank)
    return size * STEPS / (time.perf_counter() - start)


def rate_together(kv, model, data, warmup, steps, **options):
    size = GLOBAL_BATCH * (warmup + steps)
    sampler = gradkv.torch.BatchSampler(size, kv, global_batch=GLOBAL_BATCH, **options)
    ends = []
    for x in gradkv.torch.DataLoader(data, batch_sampler=sampler):
        train(model, x, kv.rank)
        ends.append(time.perf_counter())
    sizes = [int(size) for size in kv.gather(len(x))]
    return GLOBAL_BATCH * steps / (ends[-1] - ends[warmup - 1]), sizes


def report(name, turns, limits, target=None):
    rates, sizes = zip(*turns, strict=True)
    ratios = ratios_of(rates, limits)
    outcome = verdict(target, statistics.median(ratios) >= target) if target else ""
    print(f"  {name:22}{spread(rates, ' samples/s', 0)}, last split {sizes[-1]}")
    print(f"  {'  of the sum':22}{spread(ratios, '', 2)}{outcome}")


def worker():
    torch.set_num_threads(1)
    data = torch.randn(GLOBAL_BATCH * (WARMUP + STEPS), 64)
    limits, even, balanced = [], [], []
    with gradkv.connect() as kv:
        model = gradkv.torch.DataParallel(nn.Linear(64, 64), kv)
        for _ in range(TURNS):
            limits.append(float(kv.all_reduce("rates", rate_alone(kv, model.module, data))))
            even.append(rate_together(kv, model, data, 1, 4))
            balanced.append(rate_together(kv, model, data, WARMUP, STEPS, balance=True))
        if kv.rank == 0:
            print(f"  {'sum of rates alone':22}{spread(limits, ' samples/s', 0)}")
            report("even batches", even, limits)
            report("balance=True", balanced, limits, TARGET)


def main():
    print(f"\n3 workers at 1, 2 and 4 ms per sample, global batch {GLOBAL_BATCH}")
    command = [sys.executable, "-m", "tests.bench.balance"]
    launch = [GRADKV, "launch", "--hosts", "3", "--workers", "1", "--", *command]
    output = subprocess.run(launch, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(output.replace("[rank 0] ", ""), end="")


if __name__ == "__main__":
    worker()
