"""Options of batches and steps, and saved positions, as the daemon wants them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from gradkv._arguments import (
    SEEDS,
    Key,
    choice,
    is_list,
    name_of,
    refusal,
    seed_of,
    whole_number,
    whole_numbers,
    words_of,
)
from gradkv._errors import InvalidArgumentError
from gradkv.v1 import gradkv_pb2 as pb

Tail: TypeAlias = Literal["pad", "drop", "exact", "wrap"]
Deal: TypeAlias = Literal["strided", "block", "same"]

_TAILS = words_of(pb.BatchPlan.Tail)
_DEALS = words_of(pb.BatchPlan.Deal)
_FORMAT = 1
_FURTHEST_AHEAD = 16
# Options of batches that depend on the number of workers, and what steps do in their place.
_AS_IN_STEPS = {"tail": "exact", "deal": "strided", "balance": False} | dict.fromkeys(
    ["batch_sizes", "max_batch_sizes", "max_batch_size", "root", "order", "load"]
)


def make_plan(
    global_batch: int | None,
    batch_sizes: Sequence[int] | None,
    seed: int,
    shuffle: bool,
    tail: Tail,
    deal: Deal,
    balance: bool,
    max_batch_sizes: int | Sequence[int] | None,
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
    if is_list(max_batch_sizes):
        plan.max_batch_sizes.extend(_per_rank("max_batch_sizes", max_batch_sizes))
    elif max_batch_sizes is not None:
        plan.max_batch_sizes.append(whole_number("max_batch_sizes", max_batch_sizes, 1))
    return plan


def next_step_of(
    name: Key,
    size: int | None,
    global_batch: int | None,
    seed: int,
    epochs: int | None,
    first_epoch: int,
    shuffle: bool,
    max_batch: int | None,
    ahead: int,
) -> pb.NextStep:
    return pb.NextStep(
        name=name_of("name", name),
        plan=pb.BatchPlan(
            size=whole_number("size", size, 1),
            global_batch=whole_number("global_batch", global_batch, 1),
            seed=seed_of(seed),
            sequential=not shuffle,
            tail=pb.BatchPlan.TAIL_EXACT,
            start=pb.BatchPosition(epoch=whole_number("first_epoch", first_epoch)),
            end_epoch=None if epochs is None else whole_number("epochs", epochs),
        ),
        max_batch=0 if max_batch is None else whole_number("max_batch", max_batch, 1),
        ahead=whole_number("ahead", ahead, 0, _FURTHEST_AHEAD),
    )


def refuse_in_steps(options: Mapping[str, object]) -> None:
    for option, value in options.items():
        if option not in _AS_IN_STEPS:
            raise TypeError(f"steps() got an unexpected keyword argument {option!r}")
        usual = _AS_IN_STEPS[option]
        if not (isinstance(value, type(usual)) and value == usual):
            raise InvalidArgumentError(
                f"steps cannot have {option}, which depends on the number of workers; each global "
                "batch is split evenly, and max_batch caps this worker's micro-batches"
            )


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
