"""What newcomers get and checkpoints hold."""

import fractions
import io
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import gradkv
from gradkv.torch._state import State

# Never to be written again: checkpoints hold such bytes.
FORMAT_1 = Path(__file__).with_name("state_format_1.bin").read_bytes()


class Box:
    def __init__(self, content=None):
        self.content = content

    def state_dict(self):
        return {"content": self.content}

    def load_state_dict(self, state):
        self.content = state["content"]


def objects(width=2):
    model = nn.Linear(width, 1)
    return {"model": model, "optimizer": torch.optim.SGD(model.parameters(), lr=1), "box": Box()}


def test_format_1_is_read():
    state = State(given := objects())
    state.restore(FORMAT_1)
    model, optimizer, box = given.values()
    assert (model.weight.tolist(), model.bias.tolist()) == ([[0.5, 1.5]], [3])
    assert (model.weight.requires_grad, model.bias.requires_grad) == (True, False)
    assert optimizer.param_groups[0]["lr"] == 0.5
    assert optimizer.state[model.weight]["momentum_buffer"].tolist() == [[1, 1]]
    assert box.content == [7, "text"]
    assert state.passes == {"test": {"number": 4, "sums": {"correct": 12}}}


def test_format_1_is_written():
    def parts(data):
        heading, saved = data.split(b"\n", 1)
        content = torch.load(io.BytesIO(saved), weights_only=True)
        return heading, repr(content)

    state = State(objects())
    state.restore(FORMAT_1)
    assert parts(state.dump()) == parts(FORMAT_1)


@pytest.mark.parametrize(
    ("given", "data", "error", "message"),
    [
        (objects(3), FORMAT_1, gradkv.InvalidArgumentError, r'(?s)"model".*weight.*\[1, 2\]'),
        ({"net": Box()}, FORMAT_1, gradkv.InvalidArgumentError, r"'optimizer'\], but.*\['net'\]"),
        ({}, b"gradkv.torch state 2\n", gradkv.FailedPreconditionError, "format 2"),
        ({}, b"weights", gradkv.InvalidArgumentError, "does not come from"),
        (objects(), FORMAT_1[:-100], gradkv.DataLossError, "cannot be loaded"),
    ],
    ids=["shape", "names", "newer", "foreign", "cut short"],
)
def test_state_that_does_not_fit_is_refused(given, data, error, message):
    with pytest.raises(error, match=message):
        State(given).restore(data)


def test_only_plain_values_are_loaded():
    state = State({"box": (box := Box())})
    box.content = fractions.Fraction(1, 3)
    with pytest.warns(RuntimeWarning, match="fractions.Fraction"):
        data = state.dump()
    with pytest.raises(gradkv.DataLossError, match="Fraction"):
        state.restore(data)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (3, "must have state_dict"),
        (Box(fractions.Fraction(1, 3)), "holds fractions.Fraction"),
        (Box(lambda: 1), "cannot be saved"),
    ],
)
def test_what_could_not_be_loaded_is_refused_at_the_start(given, message):
    with pytest.raises(gradkv.InvalidArgumentError, match=f'"thing" {message}'):
        State({"thing": given})


def test_schedule_written_with_numpy_is_carried():
    def made():
        optimizer = objects()["optimizer"]
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, np.cos)
        return optimizer, scheduler, State({"optimizer": optimizer, "scheduler": scheduler})

    (optimizer, scheduler, leader), (new_optimizer, _, newcomer) = made(), made()
    optimizer.step()
    scheduler.step()
    newcomer.restore(leader.dump())
    assert new_optimizer.param_groups[0]["lr"] == np.cos(1)
