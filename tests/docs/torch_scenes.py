"""The scenes of the PyTorch page's blocks."""

import os

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch.utils.data import TensorDataset

import gradkv.torch
from tests.docs.stage import Scenes

SCENES = Scenes()
NAMES = {"torch": torch, "cross_entropy": cross_entropy}


def data(size=16):
    """The label is the place of the greatest input."""
    x = torch.randn(size, 3, generator=torch.Generator().manual_seed(0))
    return x, x.argmax(1)


def classifier(seed=0):
    torch.manual_seed(seed)
    return nn.Linear(3, 3)


def accuracy(model):
    x, y = data(200)
    return (model(x).argmax(1) == y).float().mean()


def assert_gradients_are_of_all(model, x, y):
    alone = classifier()
    cross_entropy(alone(x), y).backward()
    assert_close([p.grad for p in model.parameters()], [p.grad for p in alone.parameters()])


def assert_same_on_all(kv, model):
    weight = next(model.parameters()).detach()
    assert torch.equal(kv.broadcast(weight), weight)


def loader_of(kv, size=16, **options):
    dataset = TensorDataset(*data(size))
    sampler = gradkv.torch.BatchSampler(dataset, kv, global_batch=8, **options)
    return sampler, gradkv.torch.DataLoader(dataset, batch_sampler=sampler)


@SCENES.of("pytorch", "+import gradkv.torch")
def five_lines(stage):
    model = classifier(seed=int(os.environ["RANK"]))
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    names = stage.run(**NAMES, model=model, optimizer=optimizer, dataset=TensorDataset(*data(2048)))
    assert accuracy(model) > 0.9
    assert_same_on_all(names.kv, model)
    names.kv.close()


@SCENES.of("pytorch", "set_weight")
def weights_by_tokens(stage):
    kv, (x, y) = stage.connect(), data()
    y[:5] = -100
    model = gradkv.torch.DataParallel(classifier(), kv)
    mine = {"x": x.view(2, 2, 4, 3)[kv.rank], "y": y.view(2, 2, 4)[kv.rank]}
    stage.run(**NAMES, **mine, model=model, PAD=-100)
    assert_gradients_are_of_all(model, x, y)


@SCENES.of("pytorch", "no_sync")
def accumulates(stage):
    kv, (x, y) = stage.connect(), data()
    model = gradkv.torch.DataParallel(classifier(), kv)
    parts = list(zip(x.split([1, 5, 2, 0, 8]), y.split([1, 5, 2, 0, 8]), strict=True))
    stage.run(**NAMES, model=model, micro_batches=parts[2:] if kv.rank else parts[:2])
    assert_gradients_are_of_all(model, x, y)


@SCENES.of("pytorch", "validation_loader")
def resumes_and_validates(stage):
    kv = stage.connect()
    (earlier, _), (sampler, loader) = loader_of(kv), loader_of(kv)
    earlier.set_epoch(8)
    validation_sampler, validation_loader = loader_of(kv, size=13)
    names = stage.run(
        checkpoint={"sampler": earlier.state_dict()},
        sampler=sampler,
        loader=loader,
        validation_sampler=validation_sampler,
        validation_loader=validation_loader,
        model=nn.Identity(),
        correct=0,
    )
    assert sampler.epoch == 10
    assert kv.all_reduce("correct", names.correct) == 13


@SCENES.of("pytorch", "gradkv.torch.Embedding(")
def embeds(stage):
    stage.connect()
    ids = torch.tensor([4, 10**15, -2])
    torch.manual_seed(0)
    head, y = nn.Linear(64, 3), torch.arange(3)
    users = stage.run(**NAMES, head=head, loader=[(ids, y)] * 30).users
    assert torch.equal(head(users(ids)).argmax(1), y)


@SCENES.of("pytorch", "LocalSgd(")
def syncs(stage):
    kv, model = stage.connect(), classifier()
    start = model.bias.detach().clone()

    def loader():
        for _ in range(100):
            model.bias.data += kv.rank / 50
            yield data()

    stage.run(model=model, loader=loader())
    assert_close(model.bias.data, start + 0.7 * 1.9, rtol=0, atol=1e-4)  # Nesterov's first step.


@SCENES.of("pytorch", "gradkv.torch.Publisher(")
def publishes(stage):
    kv, other = stage.connect(), classifier(seed=5)
    stage.run(model=classifier(seed=kv.rank))
    assert gradkv.torch.load_published(other, kv, newer_than=0) == 1
    assert_close(other.state_dict(), classifier().state_dict())


@SCENES.of("pytorch", "reader=True", workers=1)
def evaluates_versions(stage):
    trainer, trained, seen = stage.connect(job="run-7", keep=True), classifier(), []
    publisher = gradkv.torch.Publisher(trained, trainer)

    def evaluate(model):
        seen.append(torch.equal(model.bias, trained.bias))
        trained.bias.data += 1
        if len(seen) < 3:
            publisher.publish().result()
        else:
            trainer.close()

    with pytest.raises(gradkv.OutOfRangeError):
        stage.run(model=classifier(seed=1), evaluate=evaluate)
    assert seen == [True] * 3


@SCENES.of("pytorch", "kv.save(")
def checkpoints(stage):
    kv = stage.connect()
    publisher = gradkv.torch.Publisher(classifier(), kv)
    sampler, _ = loader_of(kv)
    sampler.set_epoch(4)
    model = stage.run(publisher=publisher, sampler=sampler, model=classifier(seed=1)).model
    assert sampler.epoch == 4
    assert_close(model.state_dict(), classifier().state_dict())


@SCENES.of("pytorch", "gradkv.torch.Elastic(", workers=1)
def trains_elastically(stage):
    model = classifier()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    names = stage.run(
        **NAMES,
        model=model,
        optimizer=optimizer,
        scheduler=torch.optim.lr_scheduler.StepLR(optimizer, 100),
        scaler=torch.amp.GradScaler("cpu"),
        clip_grad_norm_=nn.utils.clip_grad_norm_,
        dataset=TensorDataset(*data(1024)),
    )
    assert names.scheduler.last_epoch == 40
    assert accuracy(model) > 0.9


@SCENES.of("pytorch", "run.evaluate(")
def evaluates_elastically(stage):
    kv = stage.connect(job="run-7", elastic=True, min_workers=2)
    run, dataset = gradkv.torch.Elastic(kv), TensorDataset(*data(13))
    for step in run.steps("train", dataset, global_batch=13, epochs=1):
        assert len(list(step)) == 1
        assert step.commit()
        names = stage.run(run=run, step=step, model=nn.Identity(), held_out=dataset)
    assert names.totals == {"correct": 13}


@SCENES.of("pytorch", "register_comm_hook")
def hooks(stage):
    kv, (x, y) = stage.connect(), data()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = torch.distributed.FileStore("store", 2)
    torch.distributed.init_process_group("gloo", store=store, rank=kv.rank, world_size=2)
    ddp = nn.parallel.DistributedDataParallel(classifier())
    mine = slice(3, None) if kv.rank else slice(3)
    stage.run(**NAMES, ddp=ddp, x=x[mine], y=y[mine])
    assert_gradients_are_of_all(ddp, x, y)
