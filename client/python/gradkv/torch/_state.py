"""The bytes that newcomers get and checkpoints hold. They are a stored format.

Format 1 is the line "gradkv.torch state 1", and then what `torch.save` makes of a dict of:
  objects  by name, each one's `state_dict()`
  frozen   by a module's name, the names of its parameters that need no gradient
  passes   by an evaluation's name, the "number" of its latest pass and that one's "sums" so far
"""

import io
import pickle
import re
import warnings
from collections.abc import Mapping
from typing import Any, Protocol, TypedDict, runtime_checkable

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from gradkv import DataLossError, FailedPreconditionError, InvalidArgumentError
from gradkv._arguments import quote
from gradkv.torch._tally import Sums

_FORMAT = 1
_HEADING = re.compile(rb"gradkv\.torch state (\d{1,9})\n")
_WHOSE = "the job's state (the leader's, or a checkpoint's)"


@runtime_checkable
class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> object: ...


class Pass(TypedDict):
    number: int
    sums: Sums


class State:
    def __init__(self, objects: Mapping[str, Stateful]) -> None:
        self.passes: dict[str, Pass] = {}
        self._objects = objects
        self._modules = {n: each for n, each in objects.items() if isinstance(each, nn.Module)}
        for name, each in objects.items():
            _check(name, each)

    def dump(self) -> bytes:
        frozen = {
            name: [path for path, p in module.named_parameters() if not p.requires_grad]
            for name, module in self._modules.items()
        }
        objects = {name: _state_of(each) for name, each in self._objects.items()}
        saved = _save({"objects": objects, "frozen": frozen, "passes": self.passes})
        if why := _why_unloadable(saved):  # Raising would cost the job one leader after another.
            warnings.warn(f"gradkv: {_WHOSE} {why}", RuntimeWarning, stacklevel=1)
        return b"gradkv.torch state %d\n" % _FORMAT + saved

    def restore(self, data: bytes) -> None:
        state = _load(data)
        if state["objects"].keys() != self._objects.keys():
            raise InvalidArgumentError(
                f"{_WHOSE} is of {sorted(state['objects'])}, but this worker's Elastic has "
                f"{sorted(self._objects)}"
            )
        for name, each in self._objects.items():
            try:
                each.load_state_dict(state["objects"][name])
            except (RuntimeError, ValueError, LookupError) as error:
                raise InvalidArgumentError(
                    f"{_WHOSE} does not fit this worker's {quote(name)}: {error}"
                ) from error
        for name, module in self._modules.items():
            frozen = set(state["frozen"].get(name, ()))
            for path, parameter in module.named_parameters():
                parameter.requires_grad_(path not in frozen)
        self.passes = state["passes"]


def _check(name: str, given: object) -> None:
    """Finds at the start what would otherwise show only when a worker has been lost."""
    if not isinstance(given, Stateful):
        raise InvalidArgumentError(
            f"{quote(name)} must have state_dict and load_state_dict, but is of the type "
            f"{type(given).__name__}"
        )
    try:
        why = _why_unloadable(_save(_state_of(given)))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        why = f"cannot be saved: {error}"
    if why:
        raise InvalidArgumentError(f"the state of {quote(name)} {why}")


def _state_of(given: Stateful) -> Any:
    if isinstance(given, nn.Module):
        return given.state_dict()
    # A schedule that is written with NumPy leaves its scalars in the optimizer.
    return tree_map_only(np.generic, lambda scalar: scalar.item(), given.state_dict())


def _save(value: object) -> bytes:
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def _why_unloadable(saved: bytes) -> str | None:
    if names := torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(saved)):
        return (
            f"holds {', '.join(sorted(names))}, which torch.load(weights_only=True) refuses: keep "
            "to tensors and plain values, or call torch.serialization.add_safe_globals"
        )
    return None


def _load(data: bytes) -> Any:
    if not (heading := _HEADING.match(data)):
        raise InvalidArgumentError(f"{_WHOSE} does not come from a gradkv.torch.Elastic")
    if int(heading[1]) != _FORMAT:
        raise FailedPreconditionError(
            f"{_WHOSE} has format {int(heading[1])}, but this gradkv reads only {_FORMAT}: upgrade"
        )
    try:
        saved = io.BytesIO(data[heading.end() :])
        return torch.load(saved, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError) as error:
        raise DataLossError(f"{_WHOSE} cannot be loaded: {error}") from error
