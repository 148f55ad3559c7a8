"""Makes every rank's copy of a model the same as rank 0's."""

import io
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from gradkv import Client, InvalidArgumentError
from gradkv.torch._buckets import gradient_dtype

_GROUP_BYTES = 64 << 20  # Bounds the memory that a broadcast takes.

_Outline: TypeAlias = list[tuple[str, str]]  # Each part's name, and what all ranks must agree on.


def require_shapes(module: nn.Module) -> None:
    if not isinstance(module, nn.Module):
        raise InvalidArgumentError(f"module must be a torch.nn.Module, not {type(module).__name__}")
    for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
        if nn.parameter.is_lazy(tensor):
            raise InvalidArgumentError(f'"{name}" has no shape yet: run the model once first')


def check_alike(kv: Client, name: str, module: nn.Module, options: Mapping[str, object]) -> None:
    """Raises the same error on every rank."""
    parts = kv.gather(_pack(_outline(module, options)), name=f"{name}, outlines")
    outlines = [_unpack(part) for part in parts]
    found = (d for rank, o in enumerate(outlines) for d in _differences(outlines[0], o, rank))
    if difference := _unpack(kv.broadcast(_pack(next(found, "")), name=f"{name}, verdict")):
        raise InvalidArgumentError(f"{name}: the ranks' models differ: {difference}")


@torch.no_grad()
def copy_from_rank_0(kv: Client, name: str, tensors: Iterable[Tensor]) -> None:
    for group in _groups(tensors):
        if kv.rank == 0:
            # A view would be saved with all of its base.
            kv.broadcast(_pack([tensor.to("cpu", copy=True) for tensor in group]), name=name)
        else:
            for tensor, value in zip(group, _unpack(kv.broadcast(name=name)), strict=True):
                tensor.copy_(value)


def _outline(module: nn.Module, options: Mapping[str, object]) -> _Outline:
    def form(tensor: Tensor) -> str:
        return f"{tensor.dtype}{list(tensor.shape)}".removeprefix("torch.")

    def role(parameter: Tensor) -> str:
        if not parameter.requires_grad:
            return "frozen"
        return f"{gradient_dtype(parameter)} gradient".removeprefix("torch.")

    return [
        *((option, str(value)) for option, value in options.items()),
        *((f'parameter "{n}"', f"{form(p)}, {role(p)}") for n, p in module.named_parameters()),
        *((f'buffer "{n}"', form(buffer)) for n, buffer in module.named_buffers()),
    ]


def _differences(first: _Outline, other: _Outline, rank: int) -> Iterator[str]:
    def words(part: tuple[str, str] | None) -> str:
        return f"{part[0]} ({part[1]})" if part else "nothing more"

    for a, b in itertools.zip_longest(first, other):
        if a is None or b is None or a[1] != b[1]:
            yield f"rank {rank} has {words(b)} where rank 0 has {words(a)}"


def _groups(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    group, size = [], 0
    for tensor in tensors:
        group.append(tensor)
        size += tensor.numel() * tensor.element_size()
        if size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _pack(value: object) -> np.ndarray:
    """gradkv has no dtype for bytes, so they go as int32, behind the count of those that pad."""
    file = io.BytesIO()
    torch.save(value, file)
    size = file.tell()
    file.write(bytes(-size % 4))
    return np.concatenate([[-size % 4], np.frombuffer(file.getbuffer(), np.int32)], dtype=np.int32)


def _unpack(words: np.ndarray) -> Any:
    data = words[1:].view(np.uint8)
    return torch.load(io.BytesIO(data[: len(data) - words[0]].data), weights_only=True)
