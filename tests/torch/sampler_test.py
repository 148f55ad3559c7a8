import collections
import itertools
import json
import types

import pytest
import torch
from torch.utils.data import DataLoader as PlainLoader
from torch.utils.data import DistributedSampler

import gradkv
from gradkv.torch import BatchSampler, DataLoader
from tests.torch.reference import assert_all_match, backward, mlp, rows, wrap

# The client's threads exist, but hold nothing that a loader's worker uses.
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")

LOADERS = {
    "plain": (PlainLoader, {}),
    "plain with workers": (PlainLoader, {"num_workers": 1}),
    "plain with lasting workers": (PlainLoader, {"num_workers": 1, "persistent_workers": True}),
    "ours": (DataLoader, {}),
    "ours with workers": (DataLoader, {"num_workers": 2}),
    "ours with lasting workers": (DataLoader, {"num_workers": 1, "persistent_workers": True}),
}
FOLLOWED = [kind for kind in LOADERS if not kind.startswith("plain with")]


def make(kind, kv, size, **options):
    sampler = BatchSampler(size, kv, **options)
    loader, settings = LOADERS[kind]
    return sampler, loader(range(size), batch_sampler=sampler, **settings)


def take(loader, count=None):
    return [batch.tolist() for batch in itertools.islice(loader, count)]


def torch_batches(size, batch, epoch, rank=0, world_size=1, seed=0):
    sampler = DistributedSampler(range(size), world_size, rank, seed=seed)
    sampler.set_epoch(epoch)
    return take(PlainLoader(range(size), batch, sampler=sampler))


@pytest.mark.parametrize("kind", LOADERS)
def test_epochs_advance_and_equal_those_of_distributed_sampler(join, kind):
    for kv in join(2):
        sampler, loader = make(kind, kv, 23, global_batch=6, seed=5)
        for epoch, named in (0, False), (1, False), (1, True), (7, True), (8, False):
            if named:
                sampler.set_epoch(epoch)
            assert (sampler.epoch, len(loader)) == (epoch, 4)
            assert take(loader) == torch_batches(23, 3, epoch, kv.rank, 2, seed=5)


@pytest.mark.parametrize("kind", FOLLOWED)
def test_batch_and_position_are_those_of_training(join, kind):
    kv = join(2)[1]
    sampler, loader = make(kind, kv, 23, global_batch=4)
    expected = kv.batches("expected", size=23, global_batch=4)
    for data, batch in zip(loader, expected, strict=True):
        assert data.tolist() == sampler.batch.indices.tolist() == batch.indices.tolist()
        assert sampler.batch.epoch_detail == batch.epoch_detail
        assert sampler.state_dict() == expected.state_dict()
        assert len(loader) == 6
    assert (sampler.batch.padding, sampler.batch.is_new_epoch) == (1, True)


@pytest.mark.parametrize("steps", [2, 5, 6])
def test_restoring_at_another_world_size_loses_and_repeats_nothing(join, steps):
    options = {"size": 47, "tail": "exact", "seed": 3}
    seen, states = [], []
    for kv, kind in zip(join(2), ["ours with workers", "plain"], strict=True):
        sampler, loader = make(kind, kv, global_batch=8, **options)
        seen += take(loader, steps)
        states.append(json.dumps(sampler.state_dict()))
    assert states[0] == states[1]
    for kv in join(3):
        sampler, loader = make("ours", kv, global_batch=5, **options)
        sampler.load_state_dict(json.loads(states[0]))
        for epoch in range(sampler.epoch, 2):
            sampler.set_epoch(epoch)
            length, batches = len(loader), take(loader)
            assert len(batches) == length
            seen += batches
    assert sorted(itertools.chain(*seen)) == sorted([*range(47)] * 2)


@pytest.mark.parametrize(
    ("kind", "steps"), [*itertools.product(LOADERS, [1, 5]), *itertools.product(FOLLOWED, [6])]
)
def test_an_abandoned_loop_starts_over(join, kind, steps):
    sampler, loader = make(kind, *join(1), 21, global_batch=3)
    take(loader, steps)
    assert (sampler.epoch, len(loader)) == (0, 7)
    assert take(loader) == torch_batches(21, 3, 0)
    take(loader, steps)
    sampler.set_epoch(1)
    assert take(loader) == torch_batches(21, 3, 1)


@pytest.mark.parametrize("kind", FOLLOWED)
def test_the_state_after_a_break_resumes_and_outlasts_a_peek(join, kind):
    sampler, loader = make(kind, *join(1), 21, global_batch=3)
    first = take(loader, 2)
    sampler.load_state_dict(sampler.state_dict())
    take(loader, 1)
    sampler.set_epoch(0)
    assert len(loader) == 5
    assert first + take(loader, 5) == torch_batches(21, 3, 0)
    assert len(loader) == 7


@pytest.mark.parametrize("kind", LOADERS)
def test_a_loop_that_gave_its_last_batch_is_finished(join, kind):
    sampler, loader = make(kind, *join(1), 9, global_batch=3)
    for epoch in range(2):
        assert (sampler.epoch, len(loader)) == (epoch, 3)
        assert take(loader, 3) == torch_batches(9, 3, epoch)


@pytest.mark.parametrize("balance", [False, True])
def test_one_rank_may_peek_alone(join, balance):
    loaders = [make("ours", kv, 24, global_batch=6, balance=balance)[1] for kv in join(2)]
    take(loaders[0], 1)
    for _ in range(3):
        samples = torch.cat([torch.cat(step) for step in zip(*loaders, strict=True)])
        assert sorted(samples.tolist()) == list(range(24))


def test_wrapped_random_orders_outlast_loading_ahead(join):
    options = {"tail": "wrap", "root": 0, "order": lambda _: torch.randperm(11)}
    _, loader = make("ours with workers", *join(1), 11, global_batch=4, **options)
    samples = []
    for _ in range(3):
        take(loader, 1)
        samples += itertools.chain(*take(loader))
    assert [sorted(samples[i : i + 11]) for i in (0, 11, 22)] == [list(range(11))] * 3


def test_plain_loader_with_workers_refuses_what_it_cannot_know(join):
    sampler, loader = make("plain with workers", *join(1), 21, global_batch=3)
    take(loader, 1)
    for ask in sampler.state_dict, lambda: sampler.batch:
        with pytest.raises(gradkv.FailedPreconditionError, match=r"gradkv\.torch\.DataLoader"):
            ask()
    assert take(loader) == torch_batches(21, 3, 0)
    sampler.set_epoch(1)
    assert sampler.state_dict()["epoch"] == 1

    _, loader = make("plain with workers", *join(1), 21, global_batch=3, balance=True)
    with pytest.raises(gradkv.FailedPreconditionError, match="balance"):
        take(loader)


def test_moving_the_sampler_ends_its_loop(join):
    sampler, loader = make("ours", *join(1), 9, global_batch=3)
    next(loop := iter(loader))
    sampler.set_epoch(4)
    with pytest.raises(gradkv.FailedPreconditionError, match="set_epoch"):
        next(loop)
    assert take(loader) == torch_batches(9, 3, 4)


@pytest.mark.parametrize(
    "options",
    [
        {"global_batch": 4, "tail": "wrap"},
        {"global_batch": 5, "tail": "drop", "deal": "block"},
        {"global_batch": 3, "deal": "same", "shuffle": False},
        {"batch_sizes": [4, 1], "seed": 9},
        {"global_batch": 4, "root": 0, "order": lambda epoch: [epoch, *range(10)]},
    ],
)
def test_options_are_those_of_batches(run, options):
    def worker(kv):
        sampler = BatchSampler(range(11), kv, **options)
        ours = [indices for _ in range(3) for indices in sampler]
        batches = kv.batches("expected", size=11, epochs=3, **options)
        assert ours == [batch.indices.tolist() for batch in batches]

    run(2, worker)


def test_refusals(join):
    (kv,) = join(1)
    sampler = BatchSampler(4, kv, global_batch=2)
    for words, call in {
        "epochs": lambda: BatchSampler(4, kv, global_batch=2, epochs=3),
        "size": lambda: BatchSampler([], kv, global_batch=2),
        "in_order": lambda: DataLoader(range(4), batch_sampler=sampler, in_order=False),
        "batch_sampler": lambda: DataLoader(range(4), batch_sampler=[[0, 1]]),
    }.items():
        with pytest.raises(gradkv.InvalidArgumentError, match=words):
            call()


Pair = collections.namedtuple("Pair", "name label")


@pytest.mark.parametrize("workers", [0, 1])
def test_empty_batch(join, workers):
    kv = join(2)[1]
    dataset = [{"image": torch.ones(2, 3).half(), "rest": (Pair("a", 7), 0.5), "path": "p"}]
    sampler = BatchSampler(dataset, kv, global_batch=2, tail="exact")
    (batch,) = DataLoader(dataset, batch_sampler=sampler, num_workers=workers)
    pair, half = batch["rest"]
    assert (batch["image"].shape, batch["image"].dtype) == ((0, 2, 3), torch.float16)
    assert [len(column) for column in (pair.name, pair.label, half, batch["path"])] == [0] * 4
    assert list(DataLoader(dataset, batch_sampler=sampler, collate_fn=len)) == [0]
    with pytest.warns(UserWarning, match="batch is empty"):
        assert list(PlainLoader(dataset, batch_sampler=sampler, collate_fn=len)) == [0]


def test_pace_is_that_of_the_batch_trained_on_without_waits(join, monkeypatch):
    clock = {"now": 0.0, "waited": 0.0}
    paces = []
    sampler, loader = make("ours with workers", *join(1), 23, global_batch=4, balance=True)
    fake_time = types.SimpleNamespace(monotonic=lambda: clock["now"])
    monkeypatch.setattr("gradkv.torch._sampler.time", fake_time)
    monkeypatch.setattr(gradkv.Client, "seconds_waited", property(lambda _: clock["waited"]))
    monkeypatch.setattr(gradkv.Batches, "report_pace", lambda _, *pace: paces.append(pace))
    for step, _ in enumerate(loader, 1):
        clock["now"] += step + 100
        clock["waited"] += 100
    assert paces == [(4, 1), (4, 2), (4, 3), (4, 4), (4, 5), (3, 6)]
    assert sampler.epoch == 1


def test_balanced_training_equals_one_process(run, monkeypatch):
    """Rank 1's clock runs so much faster that it seems slow, however loaded the machine is."""
    module, (data,) = mlp(), rows(97)
    real = BatchSampler._busy_seconds
    monkeypatch.setattr(BatchSampler, "_busy_seconds", lambda s: real(s) * 1e6**s._kv.rank)

    def train(model, loader):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        sizes = []
        for x in itertools.chain(loader, loader, loader):
            optimizer.zero_grad()
            backward(model, x)
            optimizer.step()
            sizes.append(len(x))
        return list(model.parameters()), sizes

    def worker(kv):
        options = {"balance": True, "max_batch_size": 12} if kv.world_size > 1 else {}
        sampler = BatchSampler(data, kv, global_batch=16, tail="exact", **options)
        model = wrap(module, kv) if kv.world_size > 1 else module
        return train(model, DataLoader(data, batch_sampler=sampler))

    parameters, sizes = zip(*run(2, worker), strict=True)
    assert [own[-3] for own in sizes] == [12, 4]
    assert 0 in sizes[1]
    assert_all_match(parameters, run(1, worker)[0][0])


@pytest.mark.parametrize("kind", FOLLOWED)
@pytest.mark.parametrize("trained", [0, 2, 6, 7])
@pytest.mark.parametrize("loads_first", [False, True])
def test_checkpoint_holds_the_position_of_training(join, kind, trained, loads_first):
    (kv,), (later,) = join(1), join(1)
    _, loader = make(kind, kv, 23, global_batch=4)
    two_epochs = itertools.chain(loader, loader)
    before = take(two_epochs, trained)
    kv.save("position")

    if loads_first:
        later.load("position")
    sampler, loader = make(kind, later, 23, global_batch=4)
    if not loads_first:
        take(loader, 1)
        later.load("position")
    after = [batch for _ in range(sampler.epoch, 2) for batch in take(loader)]
    assert before + after == torch_batches(23, 4, 0) + torch_batches(23, 4, 1)


def test_save_refuses_a_position_that_a_plain_loader_has_run_ahead_of(join):
    (kv,) = join(1)
    sampler, loader = make("plain with workers", kv, 23, global_batch=4)
    take(loader, 1)
    words = r"BatchSampler\(size=23, seed=0\) 1.*use gradkv\.torch\.DataLoader.*resumable=False"
    with pytest.raises(gradkv.FailedPreconditionError, match=words):
        kv.save("unknown")
    sampler.set_epoch(1)
    kv.save("unknown")
    sampler.set_epoch(5)
    kv.load("unknown")
    assert sampler.epoch == 1


def test_load_ends_the_loop_under_way(join):
    (kv,) = join(1)
    _, loader = make("ours", kv, 23, global_batch=4)
    kv.save("start")
    next(loop := iter(loader))
    kv.load("start")
    with pytest.raises(gradkv.FailedPreconditionError, match=r"kv\.load"):
        next(loop)
    assert take(loader) == torch_batches(23, 4, 0)


def test_a_restored_position_shifts_only_one_evaluation(join):
    (kv,) = join(1)
    sampler, loader = make("ours", kv, 23, global_batch=4)
    whole = torch_batches(23, 4, 0)
    take(loader, 2)
    kv.save("shifted")
    kv.load("shifted")
    for expected in whole[2:4], whole[:2], whole[:2]:
        sampler.set_epoch(0)
        sampler.set_epoch(0)
        assert take(loader, 2) == expected


@pytest.mark.parametrize("given_to", ["sampler", "loader"])
@pytest.mark.parametrize("loads_first", [False, True])
def test_what_is_not_resumable_is_neither_saved_nor_moved(join, given_to, loads_first):
    def evaluation(kv):
        sampler = BatchSampler(23, kv, global_batch=4, resumable=given_to != "sampler")
        return DataLoader(range(23), batch_sampler=sampler, resumable=given_to != "loader")

    def resumed(folder, make_loader):
        (kv,) = join(1)
        if loads_first:
            kv.load(folder)
        loader = make_loader(kv)
        if not loads_first:
            kv.load(folder)
        return take(loader)

    def training(kv):
        return make("ours", kv, 23, global_batch=4)[1]

    for saved, later in (training, evaluation), (evaluation, training):
        (kv,) = join(1)
        take(saved(kv), 2)
        kv.save("afresh")
        assert resumed("afresh", later) == torch_batches(23, 4, 0)


def test_a_plain_loader_that_is_not_resumable_holds_up_no_save(join):
    (kv,) = join(1)
    _, loader = make("plain with workers", kv, 23, global_batch=4, resumable=False)
    take(loader, 1)
    kv.save("plain")
    kv.load("plain")
    assert take(loader) == torch_batches(23, 4, 0)


@pytest.mark.parametrize("root", [None, 0])
def test_a_resumed_run_may_make_fewer_samplers(run, root):
    def train(kv, resumes):
        def sampler(size, seed=0):
            dataset = size if root in (None, kv.rank) else None
            return BatchSampler(dataset, kv, global_batch=2, seed=seed, root=root)

        training = sampler(8)
        if resumes:
            kv.load("fewer")
        for epoch in range(training.epoch, 4):
            last = list(training)
            list(sampler(6))
            if epoch == 2 and not resumes:
                kv.save("fewer")
        return last, list(sampler(4)), list(sampler(6, seed=1))

    assert run(2, lambda kv: train(kv, False)) == run(2, lambda kv: train(kv, True))
