"""Trains the model of train.py with DiLoCo: the workers talk only once in several steps.

gradkv launch --hosts 2 --workers 1 -- python diloco.py
"""

import argparse

import torch
from train import load, make_model  # type: ignore[import-not-found]

import gradkv.torch


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small CNN with DiLoCo.")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--inner-steps", type=int, default=10, help="between two outer steps")
    parser.add_argument("--compression", metavar="CODEC", help="such as int8")
    args = parser.parse_args()
    training, held_out = load()

    with gradkv.connect() as kv:
        model = make_model()
        local_sgd = gradkv.torch.LocalSgd(model, kv, compression=args.compression)
        optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
        criterion = torch.nn.CrossEntropyLoss()
        sampler = gradkv.torch.BatchSampler(training, kv, global_batch=72)
        loader = gradkv.torch.DataLoader(training, batch_sampler=sampler)

        for epoch in range(args.epochs):
            for step, (images, labels) in enumerate(loader, 1):
                optimizer.zero_grad()
                criterion(model(images), labels).backward()
                optimizer.step()
                if step % args.inner_steps == 0 or step == len(loader):
                    local_sgd.sync()
            if kv.rank == 0:
                images, labels = held_out.tensors
                with torch.no_grad():
                    accuracy = (model(images).argmax(1) == labels).float().mean()
                print(f"epoch {epoch}: {accuracy:.1%} of {len(labels)} held-out samples")


if __name__ == "__main__":
    main()
