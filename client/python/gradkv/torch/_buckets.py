"""Groups gradients into flat buffers, each of which is one all-reduce."""

import collections
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from gradkv import Client, Compression, Future

_FIRST_BUCKET_BYTES = 1 << 20  # Small, so that the network has work early in the backward pass.


def gradient_dtype(parameter: Tensor) -> torch.dtype:
    return getattr(parameter, "grad_dtype", None) or parameter.dtype  # New in PyTorch 2.10.


class Bucket:
    """Holds copies, so that a failed round spoils no gradient and a round can be repeated.

    It works on the current streams of its `devices`.
    """

    def __init__(
        self,
        kv: Client,
        name: str,
        parameters: Mapping[int, Tensor],
        compression: Compression | None,
    ) -> None:
        self.parameters = parameters
        self.compression = compression
        self.devices = {parameter.device for parameter in parameters.values()}
        self._kv = kv
        self._name = name
        (dtype,) = {gradient_dtype(parameter) for parameter in parameters.values()}
        sizes = [parameter.numel() for parameter in parameters.values()]
        count = sum(sizes) * (1 + dtype.is_complex)
        self._buffer: Tensor = kv.empty(count, dtype.to_real(), _gpu_with_most(parameters))
        parts = self._buffer.view(dtype).split_with_sizes(sizes)
        self._slots = {
            index: part.view(parameter.shape)
            for (index, parameter), part in zip(parameters.items(), parts, strict=True)
        }

    @torch.no_grad()
    def send(self, weight: float, priority: int, *, exact: bool = False) -> Future[Tensor]:
        for index, parameter in self.parameters.items():
            if parameter.grad is None or not parameter.requires_grad:
                self._slots[index].zero_()
            else:
                self._slots[index].copy_(parameter.grad)
        return self._kv.all_reduce_async(
            self._name,
            self._buffer,
            reduce="mean",
            weight=weight,
            priority=priority,
            compression=None if exact else self.compression,
        )

    @torch.no_grad()
    def deliver(self, index: int) -> None:
        """Makes a finished round's result the parameter's gradient."""
        parameter, slot = self.parameters[index], self._slots[index]
        if parameter.grad is None:
            parameter.grad = torch.empty_like(parameter, dtype=slot.dtype)
        parameter.grad.copy_(slot)


def _gpu_with_most(parameters: Mapping[int, Tensor]) -> torch.device | None:
    sizes: collections.Counter[torch.device] = collections.Counter()
    for parameter in parameters.values():
        if parameter.is_cuda:
            sizes[parameter.device] += parameter.numel()
    return max(sizes, key=sizes.__getitem__, default=None)


def partition(parameters: Mapping[int, Tensor], cap: int) -> Iterator[dict[int, Tensor]]:
    """Groups of one dtype and about `cap` bytes, last parameter first, as gradients come.

    Devices play no part, since the ranks need the same groups wherever each has its parameters.
    """
    groups: dict[torch.dtype, dict[int, Tensor]] = {}
    sizes: dict[torch.dtype, int] = {}
    limit = min(cap, _FIRST_BUCKET_BYTES)
    for index in sorted(parameters, reverse=True):
        parameter = parameters[index]
        dtype = gradient_dtype(parameter)
        groups.setdefault(dtype, {})[index] = parameter
        sizes[dtype] = sizes.get(dtype, 0) + parameter.numel() * dtype.itemsize
        if sizes[dtype] >= limit:
            yield groups.pop(dtype)
            sizes[dtype], limit = 0, cap
    yield from groups.values()


class Layout:
    """The buckets of all parameters that have been trainable, so that freezing makes none anew.

    In an elastic job they are of those that are trainable now, since a newcomer has no past.
    """

    def __init__(self, kv: Client, name: str, cap: int, compression: Compression | None) -> None:
        self._kv = kv
        self._name = name
        self._cap = cap
        self._compression = compression
        self._forms: dict[int, tuple[int, torch.dtype, torch.Size, torch.device]] = {}
        self._buckets: list[Bucket] = []

    def buckets_for(self, parameters: list[Tensor]) -> list[Bucket]:
        """Those that hold a parameter which is trainable now."""
        known = {id(p) for bucket in self._buckets for p in bucket.parameters.values()}
        if self._kv.elastic:
            known.clear()
        held = {i: p for i, p in enumerate(parameters) if p.requires_grad or id(p) in known}
        forms = {i: (id(p), gradient_dtype(p), p.shape, p.device) for i, p in held.items()}
        if forms != self._forms:
            self.free()  # Before the new ones take memory.
            self._buckets = [
                Bucket(self._kv, self._name_of(number, group), group, self._compression)
                for number, group in enumerate(partition(held, self._cap))
            ]
            self._forms = forms
        return [b for b in self._buckets if any(p.requires_grad for p in b.parameters.values())]

    def free(self) -> None:
        self._forms, self._buckets = {}, []

    def _name_of(self, number: int, group: Mapping[int, Tensor]) -> str:
        """A residual stays with its name, so other parameters must not come to have that name."""
        name = f"{self._name}, bucket {number}"
        return f"{name}, parameters {min(group)} to {max(group)}" if self._compression else name
