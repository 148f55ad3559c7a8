"""Adds up an evaluation pass, over the steps that commit."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

import gradkv
from gradkv import Client, InvalidArgumentError
from gradkv._arguments import refusal

Sums: TypeAlias = dict[str, Tensor]  # In float64 on the CPU, in order of name.


def add_up(parts: Iterable[Mapping[str, Any]]) -> Sums:
    total: Sums = {}
    for part in map(_as_sums, parts):
        if total:
            _require_alike(_outline(total), _outline(part))
        total = {name: total.get(name, 0) + value for name, value in part.items()}
    return total


def commit_sums(kv: Client, step: gradkv.Step, mine: Sums) -> Sums | None:
    """Returns the sums over all workers, or None if the step has failed.

    A worker with no samples has none, so rank 0, which always has, says what they look like.
    """
    leads = int(step.rank == 0)
    text = np.array(list(json.dumps(_outline(mine)).encode()), np.int32)
    flat = torch.cat([value.flatten() for value in mine.values()]) if mine else torch.empty(0)
    sizes = np.array([len(text), len(flat)], np.int64)
    text_size, count = kv.all_reduce("Elastic, sizes of sums", sizes, weight=leads).tolist()
    if text_size:  # Otherwise the step has failed.
        text = kv.all_reduce("Elastic, names of sums", np.resize(text, text_size), weight=leads)
    if not text.all() or not text_size:
        step.commit()
        return None
    outline = json.loads(bytes(text.tolist()))
    if mine:
        _require_alike(outline, _outline(mine))
    flat = kv.all_reduce("Elastic, sums", flat if mine else torch.zeros(count, dtype=torch.float64))
    if not step.commit():
        return None
    parts = flat.split_with_sizes([torch.Size(shape).numel() for shape in outline.values()])
    return {name: part.view(outline[name]) for name, part in zip(outline, parts, strict=True)}


def _as_sums(given: Mapping[str, Any]) -> Sums:
    try:
        if given and all(isinstance(name, str) for name in given.keys()):
            return {
                name: torch.as_tensor(given[name], dtype=torch.float64, device="cpu")
                for name in sorted(given)
            }
    except (AttributeError, TypeError, ValueError, RuntimeError):
        pass
    raise refusal("what score returns", given, "a dict of numbers or tensors, by name")


def _outline(sums: Sums) -> dict[str, list[int]]:
    return {name: list(value.shape) for name, value in sums.items()}


def _require_alike(first: Mapping[str, list[int]], other: Mapping[str, list[int]]) -> None:
    if first != other:
        raise InvalidArgumentError(
            f"score must return sums of the same names and shapes for every micro-batch, but gave "
            f"{first} and {other}"
        )
