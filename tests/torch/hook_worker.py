"""One of two ranks that use PyTorch's DistributedDataParallel. Takes the path of Gloo's store."""

import copy
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import gradkv.torch
from tests.torch.reference import backward, gradients, loss, mlp, record, rows


def hooked(module, state, **options):
    model = DistributedDataParallel(copy.deepcopy(module), bucket_cap_mb=0.0005, **options)
    sizes = []

    def hook(state, bucket):
        sizes.append((bucket.index(), bucket.buffer().numel()))
        return gradkv.torch.all_reduce_hook(state, bucket)

    model.register_comm_hook(state, hook)
    return model, sizes


def weighted_steps_survive_the_rebuild(kv, **options):
    module, state = mlp(), gradkv.torch.HookState(kv)
    model, sizes = hooked(module, state, **options)
    for counts in (3, 9), (5, 0), (1, 2), (4, 4):
        parts = rows(*counts)
        state.weight = counts[kv.rank]
        backward(model, parts[kv.rank])
        backward(module, torch.cat(parts))
        torch.testing.assert_close(gradients(model), gradients(module))
    assert len({size for index, size in sizes if index == 0}) == 2, sizes
    assert max(index for index, _ in sizes) > 0


def with_no_weight_it_equals_gloo(kv):
    module, parts = mlp(), rows(3, 9)
    models = [DistributedDataParallel(copy.deepcopy(module)) for _ in range(2)]
    models[0].register_comm_hook(gradkv.torch.HookState(kv), gradkv.torch.all_reduce_hook)
    for model in models:
        backward(model, parts[kv.rank])
    torch.testing.assert_close(*map(gradients, models))


def the_first_layers_have_the_highest_priority(kv):
    model, _ = hooked(mlp(), gradkv.torch.HookState(kv))
    backward(model, *rows(2))
    calls = record(kv, "all_reduce_async")
    backward(model, *rows(2))
    del kv.all_reduce_async
    priorities = [options["priority"] for _, options in calls]
    assert len(priorities) > 1
    assert priorities == sorted(set(priorities))
    (_, last_bucket), _ = calls[-1]
    assert model.module[0].weight.grad[0, 0] in last_bucket


def residuals_stay_with_their_parameters(kv):
    """The one bucket keeps its size when DDP reverses it."""
    module = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)).double()
    model, (x,) = DistributedDataParallel(copy.deepcopy(module)), rows(3)
    state = gradkv.torch.HookState(kv, compression=gradkv.Compression("top_k", ratio=0.25))
    model.register_comm_hook(state, gradkv.torch.all_reduce_hook)
    backward(module, x)
    backward(model, x)
    assert sum(g.count_nonzero() for g in gradients(model)) == 8
    total = [torch.zeros(4, 4).double() for _ in range(2)]
    for factor in 1, 0, 0, 0:  # The gradient of one step comes out in four.
        model.zero_grad()
        (loss(model(x)) * factor).backward()
        total = [a + b for a, b in zip(total, gradients(model), strict=True)]
    torch.testing.assert_close(total, gradients(module), rtol=1e-6, atol=0)


def sparse_gradients_are_refused(kv):
    model, _ = hooked(nn.Embedding(5, 2, sparse=True), gradkv.torch.HookState(kv))
    with pytest.raises(gradkv.InvalidArgumentError, match="sparse"):
        backward(model, torch.tensor([1]))


def failure_comes_out_of_backward(kv):
    model, _ = hooked(mlp(), gradkv.torch.HookState(kv))
    if kv.rank == 0:
        with pytest.raises(gradkv.AbortedError, match="rank 1"):
            backward(model, *rows(2))
        with pytest.raises(gradkv.AbortedError):
            kv.close()
    else:
        kv.close()


def main(store):
    torch.manual_seed(0)
    kv = gradkv.connect()
    dist.init_process_group("gloo", f"file://{store}", rank=kv.rank, world_size=kv.world_size)
    weighted_steps_survive_the_rebuild(kv)
    weighted_steps_survive_the_rebuild(kv, gradient_as_bucket_view=True)
    with_no_weight_it_equals_gloo(kv)
    the_first_layers_have_the_highest_priority(kv)
    residuals_stay_with_their_parameters(kv)
    sparse_gradients_are_refused(kv)
    failure_comes_out_of_backward(kv)
    dist.barrier()
    dist.destroy_process_group()
    print("passed")


if __name__ == "__main__":
    main(*sys.argv[1:])
