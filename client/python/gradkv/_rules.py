"""What pushes do to a key. The daemon checks how the parts of a rule fit together."""

import dataclasses
from typing import Any, Literal, TypeAlias

from gradkv._arguments import (
    choice,
    name_of,
    real_number,
    refusal,
    seed_of,
    weight_of,
    whole_number,
    words_of,
)
from gradkv._optimizers import Optimizer, optimizer_fields, optimizer_of
from gradkv._tensors import dtype_name
from gradkv.v1 import gradkv_pb2 as pb

Reduce: TypeAlias = Literal["sum", "mean"]
Mode: TypeAlias = Literal["sync", "async"]
Codec: TypeAlias = Literal["float16", "bfloat16", "int8", "two_bit", "one_bit", "top_k"]

_REDUCTIONS = words_of(pb.Reduce)
_MODES = words_of(pb.Mode)
_CODECS = {word: code for word, code in words_of(pb.Compression.Codec).items() if code}
_DISTRIBUTIONS = words_of(pb.RowInit.Distribution)


@dataclasses.dataclass(frozen=True)
class Group:
    """Keys that update together. Push them all before waiting for any."""

    name: str
    size: int | None = None  # How many keys it has. By default, those of the `init` call.
    _: dataclasses.KW_ONLY
    max_norm: float | None = None  # As in torch's clip_grad_norm_, over all the keys.
    skip_nonfinite: bool = False  # If any gradient has an infinity or a NaN, no key changes.


@dataclasses.dataclass(frozen=True)
class Compression:
    """How tensors travel between hosts. A codec's name alone stands for its defaults."""

    codec: Codec
    _: dataclasses.KW_ONLY
    threshold: float = 0.5  # For "two_bit": each host sends +threshold, -threshold or 0.
    ratio: float = 0.01  # For "top_k": the part of each chunk that is sent.


@dataclasses.dataclass(frozen=True)
class RowInit:
    """What a table's rows hold before their first push: a function of the seed and the id."""

    distribution: Literal["zeros", "uniform", "normal"] = "zeros"
    # The bound of "uniform", or the standard deviation of "normal". Both need one above 0.
    scale: float = 0
    seed: int = 0


@dataclasses.dataclass(frozen=True)
class KeyInfo:
    key: str
    dtype: str
    shape: tuple[int, ...]  # For a table, of one row.
    reduce: Reduce
    optimizer: Optimizer | None  # The one in use.
    round: int  # How many rounds of pushes the value has seen; 0 if it is asynchronous.
    mode: Mode = "sync"
    staleness: int | None = None
    compression: Compression | None = None
    group: Group | None = None
    table: RowInit | None = None  # Only a table has this.


def reduction(reduce: Reduce) -> Any:
    return choice("reduce", reduce, _REDUCTIONS)


def priority_of(priority: int) -> int:
    return whole_number("priority", priority, -(2**31), 2**31 - 1)


def push_options(weight: float, priority: int, retry_id: int | None) -> pb.Push:
    """All but the key."""
    return pb.Push(
        weight=weight_of(weight),
        priority=priority_of(priority),
        retry_id=0 if retry_id is None else whole_number("retry_id", retry_id, 1, 2**64 - 1),
    )


def update_rule(
    reduce: Reduce,
    optimizer: Optimizer | None,
    mode: Mode,
    staleness: int | None = None,
    compression: Codec | Compression | None = None,
) -> pb.UpdateRule:
    return pb.UpdateRule(
        reduce=reduction(reduce),
        mode=choice("mode", mode, _MODES),
        staleness=None if staleness is None else whole_number("staleness", staleness),
        compression=compression_of(compression),
        **({} if optimizer is None else optimizer_fields(optimizer)),
    )


def compression_of(compression: Codec | Compression | None) -> pb.Compression | None:
    if compression is None:
        return None
    if not isinstance(compression, Compression):
        compression = Compression(compression)
    return pb.Compression(
        codec=choice("compression", compression.codec, _CODECS),
        threshold=real_number("threshold", compression.threshold),
        ratio=real_number("ratio", compression.ratio, 1),
    )


def group_of(group: Group, keys_in_call: int) -> pb.Group:
    if not isinstance(group, Group):
        raise refusal("group", group, "a gradkv.Group or None")
    return pb.Group(
        name=name_of("a group's name", group.name),
        size=keys_in_call if group.size is None else whole_number("a group's size", group.size, 1),
        max_norm=None if group.max_norm is None else real_number("max_norm", group.max_norm),
        skip_nonfinite=bool(group.skip_nonfinite),
    )


def row_init_of(init: RowInit | None) -> pb.RowInit:
    if init is None:
        return pb.RowInit()
    if not isinstance(init, RowInit):
        raise refusal("init", init, "a gradkv.RowInit or None")
    return pb.RowInit(
        distribution=choice("distribution", init.distribution, _DISTRIBUTIONS),
        scale=real_number("scale", init.scale),
        seed=seed_of(init.seed),
    )


def key_info(info: pb.KeyInfo) -> KeyInfo:
    rule, table = info.rule, info.table
    return KeyInfo(
        info.key,
        dtype_name(info.tensor.dtype),
        tuple(info.tensor.shape),
        _word(rule.reduce, _REDUCTIONS),
        optimizer_of(rule),
        info.round,
        _word(rule.mode, _MODES),
        rule.staleness if rule.HasField("staleness") else None,
        _compression_from(rule.compression) if rule.compression.codec else None,
        Group(**_given(rule.group)) if rule.HasField("group") else None,
        RowInit(_word(table.distribution, _DISTRIBUTIONS), table.scale, table.seed)
        if info.HasField("table")
        else None,
    )


def _compression_from(message: pb.Compression) -> Compression:
    return Compression(**_given(message) | {"codec": _word(message.codec, _CODECS)})


def _given(message: Any) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields()}


def _word(code: int, words: dict[str, Any]) -> Any:
    return next(word for word, other in words.items() if other == code)
