"""The optimizers that daemons run, with torch.optim's arithmetic, names and defaults.

First the gradient is multiplied by `grad_scale`, then clipped with its `Group`, and then clamped to
±`clip_value`.
"""

import dataclasses
import math
from typing import Any, TypeAlias

from gradkv._arguments import is_list, real_number, refusal
from gradkv.v1 import gradkv_pb2 as pb


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Scaled:
    grad_scale: float = 1
    clip_value: float | None = None


@dataclasses.dataclass(frozen=True)
class Sgd(_Scaled):
    """torch.optim.SGD, with no dampening."""

    lr: float
    momentum: float = 0
    _: dataclasses.KW_ONLY  # Torch's third argument is the dampening.
    weight_decay: float = 0
    nesterov: bool = False


@dataclasses.dataclass(frozen=True)
class _Moments(_Scaled):
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8


@dataclasses.dataclass(frozen=True)
class Adam(_Moments):
    """torch.optim.Adam."""

    weight_decay: float = 0


@dataclasses.dataclass(frozen=True)
class AdamW(_Moments):
    """torch.optim.AdamW."""

    weight_decay: float = 1e-2


@dataclasses.dataclass(frozen=True)
class Adagrad(_Scaled):
    """torch.optim.Adagrad."""

    lr: float = 1e-2
    lr_decay: float = 0
    weight_decay: float = 0
    initial_accumulator_value: float = 0
    eps: float = 1e-10


Optimizer: TypeAlias = Sgd | Adam | AdamW | Adagrad

_BY_FIELD: dict[str, Any] = {"sgd": Sgd, "adam": Adam, "adamw": AdamW, "adagrad": Adagrad}


def optimizer_fields(optimizer: Optimizer) -> dict[str, Any]:
    """For a pb.Optimizer or a pb.UpdateRule. The daemon checks how the numbers fit together."""
    for field, kind in _BY_FIELD.items():
        if isinstance(optimizer, kind):
            message: dict[str, Any] = {}
            for argument in dataclasses.fields(kind):
                message |= _on_wire(argument.name, getattr(optimizer, argument.name))
            return {field: message}
    raise refusal("optimizer", optimizer, "a gradkv.Sgd, Adam, AdamW or Adagrad")


def _on_wire(argument: str, value: Any) -> dict[str, Any]:
    if argument == "betas":
        if not is_list(value) or len(betas := list(value)) != 2:
            raise refusal(argument, value, "a pair of numbers")
        return {f"beta{i}": real_number("each of betas", beta) for i, beta in enumerate(betas, 1)}
    if argument == "nesterov":
        return {argument: bool(value)}
    if argument == "clip_value" and value is None:
        return {}
    least = -math.inf if argument == "grad_scale" else 0
    return {argument: real_number(argument, value, least=least)}


def optimizer_of(rule: pb.UpdateRule) -> Optimizer | None:
    if (field := rule.WhichOneof("optimizer")) is None:
        return None
    arguments = {given.name: value for given, value in getattr(rule, field).ListFields()}
    if field == "sgd":
        arguments.setdefault("lr", 0)
    elif field != "adagrad":
        first, second = _Moments.betas
        arguments["betas"] = arguments.pop("beta1", first), arguments.pop("beta2", second)
    optimizer: Optimizer = _BY_FIELD[field](**arguments)
    return optimizer
