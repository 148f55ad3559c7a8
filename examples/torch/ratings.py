"""Learns made-up ratings of items by users, whose embeddings are tables in the store.

gradkv launch --hosts 2 --workers 2 -- python ratings.py
"""

import argparse

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

import gradkv.torch

USERS, ITEMS, TASTES, WIDTH = 200, 100, 3, 8


def make_ratings() -> tuple[TensorDataset, TensorDataset]:
    """For training, and held out. Ids are as scattered as hashes are."""
    torch.manual_seed(0)
    user_ids, item_ids = torch.randint(2**62, (USERS,)), torch.randint(2**62, (ITEMS,))
    ratings = 3 + torch.randn(USERS, TASTES) @ torch.randn(TASTES, ITEMS) / 2
    users, items = torch.unravel_index(torch.randperm(ratings.numel()), ratings.shape)
    columns = user_ids[users], item_ids[items], ratings[users, items]
    return TensorDataset(*(c[:8000] for c in columns)), TensorDataset(*(c[8000:] for c in columns))


class Recommender(nn.Module):
    def __init__(self, kv: gradkv.Client) -> None:
        super().__init__()
        self.users, self.items = (
            gradkv.torch.Embedding(
                kv, key, WIDTH, gradkv.Adagrad(lr=0.3), init=gradkv.RowInit("normal", 0.1, seed)
            )
            for seed, key in enumerate(["users", "items"])
        )
        self.mean = nn.Parameter(torch.zeros(()))

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        ratings: Tensor = (self.users(users) * self.items(items)).sum(1) + self.mean
        return ratings


def main() -> None:
    parser = argparse.ArgumentParser(description="Learns made-up ratings.")
    parser.add_argument("--epochs", type=int, default=6)
    args = parser.parse_args()
    training, held_out = make_ratings()

    with gradkv.connect() as kv:
        model = gradkv.torch.DataParallel(Recommender(kv), kv)
        sampler = gradkv.torch.BatchSampler(training, kv, global_batch=500, tail="exact")
        loader = gradkv.torch.DataLoader(training, batch_sampler=sampler)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.4)
        criterion = nn.MSELoss()

        for epoch in range(args.epochs):
            for users, items, ratings in loader:
                optimizer.zero_grad()
                criterion(model(users, items), ratings).backward()
                optimizer.step()
                model.module.users.step()
                model.module.items.step()
            if kv.rank == 0:
                users, items, ratings = held_out.tensors
                with torch.no_grad():
                    error = criterion(model(users, items), ratings)
                print(f"epoch {epoch}: mean squared error {error:.4f} on held-out ratings")


if __name__ == "__main__":
    main()
