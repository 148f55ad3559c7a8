"""Keeps buffers, such as batch statistics, the same on all workers of an elastic job."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from gradkv import Client, FailedPreconditionError
from gradkv.torch._options import AHEAD_OF_BUCKETS
from gradkv.torch._stored import assign, stored_form

_NAME = "Elastic, buffers"


@dataclasses.dataclass
class _Buffer:
    owner: nn.Module
    attribute: str
    saved: Tensor  # Its value when the step opened.
    is_own: bool = False  # It had changed before that, and so may not be the others'.

    @property
    def tensor(self) -> Tensor:
        return self.owner.get_buffer(self.attribute)

    def has_changed(self) -> bool:
        return _form(self.tensor) != _form(self.saved) or not torch.equal(self.tensor, self.saved)


class Buffers:
    """The persistent ones. Those that have changed on any worker get the leader's value."""

    def __init__(self, kv: Client, modules: Mapping[str, nn.Module]) -> None:
        self._kv = kv
        self._modules = modules
        self._buffers: dict[str, _Buffer] = {}

    def open(self) -> None:
        known, self._buffers = self._buffers, {}
        for name, (owner, attribute) in self._find().items():
            buffer = known.get(name)
            if buffer is None or buffer.owner is not owner or buffer.has_changed():
                saved = owner.get_buffer(attribute).detach().clone()
                buffer = _Buffer(owner, attribute, saved, is_own=True)
            self._buffers[name] = buffer

    def conclude(self, leads: bool) -> Iterator[None]:
        """Yields before it waits."""
        self._require_same_forms()
        if not self._buffers:
            return
        mine = np.array([b.is_own or b.has_changed() for b in self._buffers.values()], np.int32)
        poll = self._kv.all_reduce_async(_NAME, mine, priority=AHEAD_OF_BUCKETS)
        yield
        groups = collections.defaultdict[torch.dtype, list[Tensor]](list)
        for buffer, votes in zip(self._buffers.values(), poll.result(), strict=True):
            if votes:
                groups[buffer.tensor.dtype].append(buffer.tensor)
        values = [
            self._kv.all_reduce_async(f"{_NAME}, {dtype}", _flat(group), weight=int(leads))
            for dtype, group in groups.items()
        ]
        yield
        for group, value in zip(groups.values(), values, strict=True):
            _unflatten(value.result(), group)

    @torch.no_grad()
    def committed(self) -> None:
        for buffer in self._buffers.values():
            buffer.saved.copy_(buffer.tensor)
            buffer.is_own = False

    @torch.no_grad()
    def discard(self) -> None:
        for buffer in self._buffers.values():
            if _form(buffer.tensor) != _form(buffer.saved):
                setattr(buffer.owner, buffer.attribute, buffer.saved.clone())
            elif buffer.has_changed():
                buffer.tensor.copy_(buffer.saved)

    def _find(self) -> dict[str, tuple[nn.Module, str]]:
        return {
            f"{path}.{attribute}": (owner, attribute)
            for name, module in self._modules.items()
            for path, owner in module.named_modules(prefix=name)
            for attribute, _ in owner.named_buffers(recurse=False)
            if attribute not in owner._non_persistent_buffers_set
        }

    def _require_same_forms(self) -> None:
        """A worker with no samples would not know the new ones."""
        before = {(name, _form(buffer.saved)) for name, buffer in self._buffers.items()}
        now = {(name, _form(owner.get_buffer(a))) for name, (owner, a) in self._find().items()}
        for name, _ in before ^ now:
            raise FailedPreconditionError(
                f'the buffer "{name}" came, went or changed its form within a step, so the workers '
                "cannot share it: run the model once before the loop, or use persistent=False"
            )


def _form(tensor: Tensor | None) -> object:
    return None if tensor is None else (tensor.dtype, tensor.shape, tensor.device)


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([stored_form(tensor).cpu().flatten() for tensor in tensors])


def _unflatten(flat: Tensor, tensors: list[Tensor]) -> None:
    shapes = [stored_form(tensor).shape for tensor in tensors]
    parts = flat.split_with_sizes([shape.numel() for shape in shapes])
    for tensor, shape, part in zip(tensors, shapes, parts, strict=True):
        assign(tensor, part.view(shape))
