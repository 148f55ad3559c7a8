"""A worker that checks the Python client and gradkv.torch. Usage: torch_check.py cpu|cuda"""

# grpc comes before torch, so that the archive's copy gets its own, newer, C++ library.
import grpc  # noqa: F401

# isort: split
import copy
import sys

import torch
from torch.testing import assert_close

import gradkv
import gradkv.torch

COUNT = 200_003


def contribution(rank, device, dtype=torch.float32):
    """Small whole numbers. On a GPU they are ready only after a stall of the current stream."""
    if device.type == "cuda":
        torch.cuda._sleep(20_000_000)
    return (torch.arange(COUNT, device=device) % 1021 * (rank + 1) % 8).to(dtype)


def total(kv, device, dtype=torch.float32):
    return sum(contribution(rank, device, dtype) for rank in range(kv.world_size))


def check_all_reduce(kv, device):
    for name in ["float32", "float64", "float16", "bfloat16", "int32", "int64"]:
        dtype = getattr(torch, name)
        x = contribution(kv.rank, device, dtype)
        kv.all_reduce("own", x)
        assert_close(x, total(kv, device, dtype), rtol=0, atol=0)

    shared = torch.as_tensor(kv.empty(COUNT, "float32", device=device))
    shared.copy_(contribution(kv.rank, device))
    kv.all_reduce("shared", shared)
    assert_close(shared, total(kv, device), rtol=0, atol=0)

    strided = contribution(kv.rank, device)[1::2]
    kv.all_reduce("strided", strided)
    assert_close(strided, total(kv, device)[1::2], rtol=0, atol=0)


def check_key(kv, device):
    kv.init("w", contribution(kv.rank, device), optimizer=gradkv.Sgd(lr=1))
    gradient = contribution(kv.rank, device)
    kv.push("w", gradient)
    gradient.fill_(float("nan"))  # The push has its copy.
    w = torch.empty_like(gradient)
    kv.pull("w", out=w)
    assert_close(w, contribution(0, device) - total(kv, device), rtol=0, atol=0)
    kv.delete("w")


def check_data_parallel(kv, device):
    """Ranks with unequal batches follow one process that has them all."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(64, 512), torch.nn.Tanh(), torch.nn.Linear(512, 512)]
    alone = torch.nn.Sequential(*layers).to(device, torch.float64)
    model = gradkv.torch.DataParallel(copy.deepcopy(alone), kv, bucket_cap_mb=1)
    sizes = [8 * (rank + 1) for rank in range(kv.world_size)]
    for _ in range(3):
        x = torch.randn(sum(sizes), 64, dtype=torch.float64).to(device)
        alone(x).square().mean().backward()
        model(x.split(sizes)[kv.rank]).square().mean().backward()
        assert_close([p.grad for p in model.parameters()], [p.grad for p in alone.parameters()])
        for p in [*alone.parameters(), *model.parameters()]:
            p.detach().sub_(p.grad, alpha=0.5)
            p.grad = None


def main(kind):
    backend = getattr(torch, kind)
    with gradkv.connect() as kv:
        device = torch.device(kind, kv.rank % backend.device_count())
        backend.set_device(device)
        for stream in [backend.current_stream(), backend.Stream()]:
            with backend.stream(stream):
                check_all_reduce(kv, device)
                check_key(kv, device)
                check_data_parallel(kv, device)
    print("PASSED: all results are right")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except Exception as error:
        print(f"FAILED: {type(error).__name__}:", *str(error).split())
        raise
