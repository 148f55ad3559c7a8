"""Compares wrapped models on several ranks with a plain one that sees all their samples."""

import copy

import torch
from torch import nn

from gradkv.torch import DataParallel


class Custom(nn.Module):
    """Three layers, which `function` uses as it likes."""

    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(4, 4, dtype=torch.float64) for _ in range(3))
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def mlp(dtype=torch.float64):
    layers = nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3)
    return nn.Sequential(*layers).to(dtype)


def rows(*counts, dtype=torch.float64):
    return [torch.randn(count, 4, dtype=dtype) for count in counts]


def loss(output):
    """NaN for an empty batch, and so is the gradient of whatever `output` is scaled by."""
    return output.square().sum() / output.new_tensor(len(output))


def wrap(module, kv, **options):
    """A copy of `module`, by default with a bucket for each parameter."""
    return DataParallel(copy.deepcopy(module), kv, **{"bucket_cap_mb": 0} | options)


def gradients(model):
    return [None if p.grad is None else p.grad.clone() for p in model.parameters()]


def assert_all_match(results, expected, **tolerance):
    """The ranks agree to the bit, and with `expected` within rounding."""
    for result in results:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(results[0], expected, **tolerance)


def check(run, module, parts, step, **tolerance):
    """step(model, x) leaves the same gradients on each rank's part as alone on all of them."""

    def worker(kv):
        model = wrap(module, kv)
        step(model, parts[kv.rank])
        return gradients(model)

    results = run(len(parts), worker)
    alone = copy.deepcopy(module)
    step(alone, torch.cat(parts))
    assert any(gradient is not None for gradient in gradients(alone))
    assert_all_match(results, gradients(alone), **tolerance)
    return results[0]


def record(kv, call):
    """Returns a list that gets the arguments and options of each such call of this client."""
    calls, real = [], getattr(kv, call)

    def recording(*arguments, **options):
        calls.append((arguments, options))
        return real(*arguments, **options)

    setattr(kv, call, recording)
    return calls


def backward(model, x):
    loss(model(x)).backward()
