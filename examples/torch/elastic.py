"""Trains train.py's CNN in an elastic job. Kill a worker, and the result is the same.

    gradkv launch --elastic --hosts 2 --workers 1 -- python elastic.py

The job takes its name from `launch`, or else from GRADKV_JOB.
"""

import argparse

import torch
from torch import Tensor, nn
from train import load, make_model  # type: ignore[import-not-found]

import gradkv.torch


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small CNN in an elastic job.")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--min-workers", type=int, default=1, help="pause with fewer")
    parser.add_argument("--save", metavar="FILE", help="where the leader writes the weights")
    args = parser.parse_args()
    training, held_out = load()

    with gradkv.connect(elastic=True, min_workers=args.min_workers) as kv:
        model = gradkv.torch.DataParallel(make_model(), kv)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        run = gradkv.torch.Elastic(kv, model=model, optimizer=optimizer)

        def score(batch: list[Tensor]) -> dict[str, Tensor]:
            images, labels = batch
            return {"correct": (model(images).argmax(1) == labels).sum()}

        for step in run.steps("train", training, global_batch=144, epochs=args.epochs):
            for images, labels in step:
                nn.CrossEntropyLoss()(model(images), labels).backward()
            if not step.commit():
                continue
            optimizer.step()
            if step.is_new_epoch:
                totals = run.evaluate("test", held_out, score, number=step.epoch, global_batch=128)
                if totals and kv.is_leader:
                    accuracy = totals["correct"] / len(held_out)
                    print(f"epoch {step.epoch}: {accuracy:.1%}, with {kv.world_size} workers")

        if kv.is_leader and args.save:
            torch.save(model.module.state_dict(), args.save)


if __name__ == "__main__":
    main()
