"""Trains a small CNN on handwritten digits, with any number of workers.

    gradkv launch --hosts 2 --workers 2 -- python train.py
    torchrun --nproc-per-node 4 train.py    # beside `gradkv serve`

The data is scikit-learn's copy of the test set of "Optical Recognition of Handwritten Digits" by
E. Alpaydin and C. Kaynak (1998), from the UCI Machine Learning Repository.
"""

import argparse

import torch
from sklearn.datasets import load_digits  # type: ignore[import-untyped]
from torch import nn
from torch.utils.data import TensorDataset

import gradkv.torch


def load() -> tuple[TensorDataset, TensorDataset]:
    """Every fifth sample is held out."""
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    held = torch.arange(len(labels)) % 5 == 4
    return TensorDataset(images[~held], labels[~held]), TensorDataset(images[held], labels[held])


def make_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.GELU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.GELU(),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small CNN on handwritten digits.")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch-sizes", type=int, nargs="+", help="one per rank")
    parser.add_argument("--save", metavar="FILE", help="where rank 0 writes the weights")
    args = parser.parse_args()
    training, held_out = load()

    with gradkv.connect() as kv:
        model = gradkv.torch.DataParallel(make_model(), kv)
        sizes = {"batch_sizes": args.batch_sizes} if args.batch_sizes else {"global_batch": 144}
        sampler = gradkv.torch.BatchSampler(training, kv, tail="exact", **sizes)
        loader = gradkv.torch.DataLoader(training, batch_sampler=sampler)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        criterion = nn.CrossEntropyLoss()

        for epoch in range(args.epochs):
            for images, labels in loader:
                optimizer.zero_grad()
                criterion(model(images), labels).backward()
                optimizer.step()
            if kv.rank == 0:
                images, labels = held_out.tensors
                with torch.no_grad():
                    accuracy = (model(images).argmax(1) == labels).float().mean()
                print(f"epoch {epoch}: {accuracy:.1%} of {len(labels)} held-out samples")

        if kv.rank == 0 and args.save:
            torch.save(model.module.state_dict(), args.save)


if __name__ == "__main__":
    main()
