"""What a round of pushes does to a key."""

import dataclasses
from typing import Literal

from gradkv._arguments import choice, real_number, refusal
from gradkv._tensors import dtype_name
from gradkv.v1 import gradkv_pb2 as pb

type Reduce = Literal["sum", "mean"]

_REDUCTIONS = {"sum": pb.REDUCE_SUM, "mean": pb.REDUCE_MEAN}


@dataclasses.dataclass(frozen=True)
class Sgd:
    """value -= lr * gradient, computed by the daemons."""

    lr: float


@dataclasses.dataclass(frozen=True)
class KeyInfo:
    key: str
    dtype: str
    shape: tuple[int, ...]
    reduce: Reduce
    optimizer: Sgd | None
    round: int  # How many rounds of pushes the value has seen.


def reduction(reduce: Reduce) -> pb.Reduce:
    return choice("reduce", reduce, _REDUCTIONS)


def update_rule(reduce: Reduce, optimizer: Sgd | None) -> pb.UpdateRule:
    if optimizer is not None and not isinstance(optimizer, Sgd):
        raise refusal("optimizer", optimizer, "a gradkv.Sgd or None")
    sgd = pb.Sgd(lr=real_number("lr", optimizer.lr)) if optimizer else None
    return pb.UpdateRule(reduce=reduction(reduce), sgd=sgd)


def key_info(info: pb.KeyInfo) -> KeyInfo:
    return KeyInfo(
        info.key,
        dtype_name(info.tensor.dtype),
        tuple(info.tensor.shape),
        "mean" if info.rule.reduce == pb.REDUCE_MEAN else "sum",
        Sgd(info.rule.sgd.lr) if info.rule.HasField("sgd") else None,
        info.round,
    )
