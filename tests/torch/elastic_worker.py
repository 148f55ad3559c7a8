"""One training script, as a worker of an elastic job and as a plain process."""

import os
import signal

import torch
from torch import nn
from torch.utils.data import TensorDataset

import gradkv.torch

SIZE, BATCH, EPOCHS = 41, 10, 4  # Each epoch's fifth step has one sample.
OVERFLOW = 6  # The step that the scaler skips.
_random = torch.Generator().manual_seed(1)
DATA = TensorDataset(*(torch.randn(SIZE, n, generator=_random).double() for n in (4, 3)))


class Trainee:
    def __init__(self, seed):
        torch.manual_seed(seed)
        self.model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)).double()
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.05)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 3, gamma=0.8)
        self.scaler = torch.amp.GradScaler("cpu", growth_interval=4)

    def backward(self, number, x, y):
        loss = nn.functional.mse_loss(self.model(x), y)
        self.scaler.scale(loss * (torch.inf if number == OVERFLOW else 1)).backward()

    def update(self):
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()

    def score(self, batch):
        x, y = batch
        return {"error": (self.model(x) - y).square().sum(0), "samples": float(len(x))}

    def outcome(self, totals):
        return {
            "parameters": [parameter.detach() for parameter in self.model.parameters()],
            "optimizer": self.optimizer.state_dict()["state"],
            "lr": self.scheduler.get_last_lr(),
            "scaler": self.scaler.state_dict(),
            "totals": totals,
        }


def train_alone():
    trainee, totals, number = Trainee(seed=0), {}, 0
    for epoch in range(EPOCHS):
        order = torch.randperm(SIZE, generator=torch.Generator().manual_seed(epoch))
        for indices in order.split(BATCH):
            trainee.optimizer.zero_grad()
            trainee.backward(number, *DATA[indices])
            trainee.update()
            number += 1
        with torch.no_grad():
            totals[epoch] = trainee.score(DATA.tensors)
    return trainee.outcome(totals)


def muster(kv, count):
    """Waits for more workers than `min_workers`. Whoever joins later must not call it."""
    for step in kv.steps("muster", size=1, global_batch=1):
        if step.commit() and step.world_size == count:
            return


def train(address, output, *, seed=0, company=None, dies=None, loaders=0, **options):
    """`dies` is ("step", number) or ("evaluation", epoch): in the middle, by SIGKILL."""
    torch.set_num_threads(1)
    trainee, totals, steps = Trainee(seed), {}, []

    def reach(*point):
        if point == dies:
            os.kill(os.getpid(), signal.SIGKILL)

    def score(batch):
        if (batch[0][:, None] == DATA.tensors[0][20:30]).all(2).any():  # The third step of five.
            reach("evaluation", step.epoch)
        return trainee.score(batch)

    with gradkv.connect(address, job="run", elastic=True, **options) as kv:
        trainee.model = gradkv.torch.DataParallel(trainee.model, kv, bucket_cap_mb=0)
        run = gradkv.torch.Elastic(kv, **vars(trainee))
        if company:
            muster(kv, company)
        sizes = {"global_batch": BATCH, "max_batch": 3}
        loading = {"num_workers": loaders, "multiprocessing_context": "fork"} if loaders else {}
        for step in run.steps("train", DATA, epochs=EPOCHS, **sizes, **loading):
            for x, y in step:
                trainee.backward(step.number, x, y)
            kv.barrier()  # So all have begun the step in which one dies.
            reach("step", step.number)
            steps.append((step.number, step.world_size, step.commit()))
            if steps[-1][-1]:
                trainee.update()
                if step.is_new_epoch:
                    totals[step.epoch] = run.evaluate(
                        "test", DATA, score, number=step.epoch, **sizes
                    )
    torch.save((trainee.outcome(totals), steps), output)
