"""Finds and replaces the tensors in a model's inputs and outputs."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map


def tensors_in(value: object) -> Iterator[Tensor]:
    for leaf in tree_leaves(value):
        if isinstance(leaf, Tensor):
            yield leaf
        elif isinstance(leaf, Mapping):
            yield from tensors_in(list(leaf.values()))
        elif fields := _fields(leaf):
            yield from tensors_in(fields)


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """A copy of the containers and dataclasses in `value`, with each tensor replaced."""

    def replace(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return function(leaf)
        if fields := _fields(leaf):
            leaf = copy.copy(leaf)
            for name, field in fields.items():
                object.__setattr__(leaf, name, map_tensors(function, field))  # It may be frozen.
        return leaf

    return tree_map(replace, value)


def _fields(value: object) -> dict[str, object]:
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return {}
    names = (field.name for field in dataclasses.fields(value))
    return {name: getattr(value, name) for name in names if hasattr(value, name)}
