"""A worker that trains on its half of the data, and compares with training on all of it."""

import copy

import torch

import gradkv.torch


def train(model, inputs, targets):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(5):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()


torch.manual_seed(0)
inputs, targets = torch.randn(16, 4), torch.randn(16, 2)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
alone = copy.deepcopy(model)
train(alone, inputs, targets)

with gradkv.connect() as kv:
    own = slice(kv.rank, None, kv.world_size)
    train(gradkv.torch.DataParallel(model, kv), inputs[own], targets[own])
    torch.testing.assert_close(model.state_dict(), alone.state_dict())
    print(f"rank {kv.rank} of {kv.world_size} is done, with {gradkv.__file__}")
