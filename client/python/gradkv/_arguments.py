"""Checks of plain arguments. Each error names the argument."""

import json
import math
import operator
import os
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex, TypeAlias, TypeVar

from gradkv._errors import InvalidArgumentError

T = TypeVar("T")

Key: TypeAlias = str | SupportsIndex
Folder: TypeAlias = str | os.PathLike[str]

LARGEST = 2**62
SEEDS = 2**64
_LONGEST_NAME = 1024
_LARGEST_WEIGHT = 1e18


def refusal(argument: str, value: object, wanted: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{argument} must be {wanted}, but is {reprlib.repr(value)}")


def whole_number(argument: str, value: Any, least: int = 0, most: int = LARGEST) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = least - 1
    if isinstance(value, bool) or not least <= number <= most:
        raise refusal(argument, value, f"a whole number from {least} to {most}")
    return number


def whole_numbers(argument: str, values: Any, least: int = 0) -> list[int]:
    if isinstance(values, str) or not is_list(values):
        raise refusal(argument, values, "a list of whole numbers")
    return [whole_number(f"each of {argument}", value, least) for value in values]


def real_number(argument: str, value: Any, most: float = math.inf, least: float = 0) -> float:
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not least <= number <= most:
        raise refusal(argument, value, f"a number from {least:g} to {most:g}")
    return number


def weight_of(value: object) -> float:
    return real_number("weight", value, _LARGEST_WEIGHT)


def seed_of(value: object) -> int:
    return whole_number("seed", value, -SEEDS // 2, SEEDS - 1) % SEEDS  # As torch does.


def seconds_of(timeout: object, argument: str = "timeout") -> float:
    """As on the wire, where 0 means the default."""
    if timeout is None:
        return 0
    if (seconds := real_number(argument, timeout)) == 0:
        raise refusal(argument, timeout, "above 0")
    return seconds


def choice(argument: str, value: object, options: Mapping[str, T]) -> T:
    if not isinstance(value, str) or value not in options:
        raise refusal(argument, value, "one of " + ", ".join(map(quote, options)))
    return options[value]


def words_of(enum: Any) -> dict[str, Any]:
    """A Protobuf enum's values by the words that callers use: "pad" for TAIL_PAD."""
    return {name.partition("_")[2].lower(): code for name, code in enum.items()}


def is_list(value: object) -> bool:
    """Arrays of no dimensions claim to be iterable, but are not."""
    return (
        isinstance(value, Iterable)
        and not isinstance(value, str | bytes)
        and getattr(value, "ndim", 1) > 0
    )


def name_of(argument: str, key: Any) -> str:
    try:
        name = key if isinstance(key, str) else str(operator.index(key))
        size = len(name.encode())
    except (TypeError, UnicodeError):
        size = 0
    if isinstance(key, bool) or not 1 <= size <= _LONGEST_NAME:
        raise refusal(argument, key, f"an integer, or a string of 1 to {_LONGEST_NAME} UTF-8 bytes")
    return name


def path_of(argument: str, folder: Folder) -> str:
    try:
        path = os.fsdecode(folder)
        path.encode()
    except (TypeError, UnicodeError):
        raise refusal(argument, folder, "a path in UTF-8") from None
    return path


def quote(name: str) -> str:
    return json.encoder.encode_basestring(name)


def describe(call: str, name: str) -> str:
    return f"{call} of {quote(name)}"
