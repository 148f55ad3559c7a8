"""Options and saved positions of batches, as the daemon wants them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from gradkv._arguments import (
    SEEDS,
    choice,
    is_list,
    refusal,
    seed_of,
    whole_number,
    whole_numbers,
    words_of,
)
from gradkv._errors import InvalidArgumentError
from gradkv.v1 import gradkv_pb2 as pb

type Tail = Literal["pad", "drop", "exact", "wrap"]
type Deal = Literal["strided", "block", "same"]

_TAILS = words_of(pb.BatchPlan.Tail)
_DEALS = words_of(pb.BatchPlan.Deal)
_FORMAT = 1


def make_plan(
    global_batch: int | None,
    batch_sizes: Sequence[int] | None,
    seed: int,
    shuffle: bool,
    tail: Tail,
    deal: Deal,
    balance: bool,
    max_batch_size: int | Sequence[int] | None,
) -> pb.BatchPlan:
    """Checks what the wire cannot carry. The daemon checks how the options fit together."""
    plan = pb.BatchPlan(
        seed=seed_of(seed),
        sequential=not shuffle,
        tail=choice("tail", tail, _TAILS),
        deal=choice("deal", deal, _DEALS),
        balance=bool(balance),
    )
    if global_batch is None and batch_sizes is None:
        raise InvalidArgumentError("batches needs global_batch or batch_sizes")
    if global_batch is not None:
        plan.global_batch = whole_number("global_batch", global_batch, 1)
    if batch_sizes is not None:
        plan.batch_sizes.extend(_per_rank("batch_sizes", batch_sizes))
    if is_list(max_batch_size):
        plan.max_batch_sizes.extend(_per_rank("max_batch_size", max_batch_size))
    elif max_batch_size is not None:
        plan.max_batch_sizes.append(whole_number("max_batch_size", max_batch_size, 1))
    return plan


def _per_rank(argument: str, values: object) -> list[int]:
    if not (numbers := whole_numbers(argument, values)):
        raise refusal(argument, values, "a list with one entry per rank")
    return numbers


def state_of(position: pb.BatchPosition) -> dict[str, Any]:
    return {
        "format": _FORMAT,
        "size": position.size,
        "seed": position.seed,
        "epoch": position.epoch,
        "left": [[part.begin, part.end] for part in position.left] or [[0, position.size]],
    }


def position_of(state: Mapping[str, Any]) -> pb.BatchPosition:
    """The daemon checks the ranges, and that size and seed are those of the plan."""
    if not isinstance(state, Mapping):
        raise refusal("the state", state, "a dict from state_dict()")
    if (version := whole_number("the state's format", state.get("format"), 1)) > _FORMAT:
        raise InvalidArgumentError(
            f"the state has format {version}, but this gradkv reads up to {_FORMAT}; upgrade it"
        )
    position = pb.BatchPosition(
        size=whole_number("the state's size", state.get("size"), 1),
        seed=whole_number("the state's seed", state.get("seed"), 0, SEEDS - 1),
        epoch=whole_number("the state's epoch", state.get("epoch")),
    )
    left: Any = state.get("left")
    parts = [whole_numbers("the state's left", part) for part in left] if is_list(left) else []
    if not parts or any(len(part) != 2 for part in parts):
        raise refusal("the state's left", left, "a list of [begin, end]")
    if parts != [[0, position.size]]:
        position.left.extend(pb.BatchPosition.Range(begin=begin, end=end) for begin, end in parts)
    return position
