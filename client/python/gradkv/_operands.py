"""The tensors that a call reads and writes, on the host or on a GPU."""

import abc
import dataclasses
from collections.abc import Sequence

import numpy as np

from gradkv._errors import InvalidArgumentError
from gradkv._tensors import (
    Array,
    Kind,
    Spec,
    Tensor,
    as_array,
    as_torch,
    copy_into,
    is_torch,
    spec_of,
)
from gradkv._torch_cuda import Stream, is_cuda


class Source(abc.ABC):
    """What a call sends."""

    nbytes: int
    address: int | None = None  # If its bytes lie there as the daemon wants them.
    stream: Stream | None = None  # If it is on a GPU.

    @abc.abstractmethod
    def copy_to(self, memory: Array) -> None:
        """Puts its bytes at the start of the host's `memory`."""

    def tobytes(self) -> bytes:
        memory = np.empty(self.nbytes, np.uint8)
        self.copy_to(memory)
        return memory.tobytes()


class Operand(Source):
    """A caller's tensor, or a new one that the caller is to get."""

    def __init__(self, spec: Spec, kind: Kind, is_writable: bool) -> None:
        self.spec = spec
        self.nbytes = spec.nbytes
        self.kind = kind
        self.is_writable = is_writable

    @abc.abstractmethod
    def copy_from(self, memory: Array) -> None: ...

    @abc.abstractmethod
    def finish(self) -> Tensor:
        """Once it is filled: what the caller gets."""

    def as_output(self) -> "Operand":
        return self if self.is_writable else blank(self.spec, self.kind)


class _OnHost(Operand):
    def __init__(self, x: Tensor, array: Array, spec: Spec, kind: Kind, is_writable: bool) -> None:
        """`array` is the memory of `x`, or a copy. A new tensor has no `x` yet."""
        super().__init__(spec, kind, is_writable)
        self._x = x
        self._array = array
        if array.size and array.flags.c_contiguous and array.dtype.isnative:
            self.address = array.ctypes.data

    def copy_to(self, memory: Array) -> None:
        _copy(self.spec.view(memory), self._array)

    def copy_from(self, memory: Array) -> None:
        _copy(self._array, self.spec.view(memory))

    def finish(self) -> Tensor:
        x = self._x
        if x is None:
            return self.kind(self._array)
        is_copy = is_torch(x) and (not x.is_cpu or x.is_neg())
        return copy_into(x, as_torch(self._array)) if is_copy else x

    def tobytes(self) -> bytes:
        return self._array.astype(self.spec.dtype, copy=False).tobytes()


class OnGpu(Operand):
    stream: Stream

    def __init__(self, x: Tensor, spec: Spec, stream: Stream) -> None:
        super().__init__(spec, GpuKind(stream), not _repeats(x.shape, x.stride()))
        self.tensor = x
        self.stream = stream
        if self.nbytes and x.is_contiguous() and not x.is_neg():
            self.address = x.data_ptr()

    def copy_to(self, memory: Array) -> None:
        self.stream.copy(as_torch(self.spec.view(memory)), self.tensor)

    def copy_from(self, memory: Array) -> None:
        self.stream.copy(self.tensor, as_torch(self.spec.view(memory)))

    def finish(self) -> Tensor:
        return self.tensor


@dataclasses.dataclass(frozen=True)
class GpuKind:
    """The kind of a CUDA tensor. Results belong to the caller's stream."""

    stream: Stream

    def __call__(self, array: Array) -> Tensor:
        tensor = self.stream.empty(Spec(array.dtype, array.shape))
        self.stream.copy(tensor, as_torch(array))
        return tensor


def blank(spec: Spec, kind: Kind) -> Operand:
    if isinstance(kind, GpuKind):
        return OnGpu(kind.stream.empty(spec), spec, kind.stream)
    return _OnHost(None, np.empty(spec.shape, spec.dtype), spec, kind, is_writable=True)


def kind_of(what: str, x: Tensor) -> Kind:
    return GpuKind(Stream.current(x.device)) if is_cuda(x) else as_array(what, x)[1]


def operand(what: str, x: Tensor) -> Operand:
    """Only for the caller's thread, whose stream it takes."""
    if is_cuda(x):
        return OnGpu(x, spec_of(what, x), Stream.current(x.device))
    array, kind = as_array(what, x)
    is_writable = (
        array.flags.writeable
        and not _repeats(array.shape, array.strides)
        and not isinstance(x, (np.generic, int, float))
    )
    return _OnHost(x, array, spec_of(what, array), kind, is_writable)


def output(what: str, out: Tensor) -> Operand:
    result = operand(what, out)
    if not result.is_writable:
        raise InvalidArgumentError(f"{what}: out must be an array that can be written")
    return result


def _repeats(shape: Sequence[int], strides: Sequence[int]) -> bool:
    if 0 not in strides:
        return False
    pairs = zip(shape, strides, strict=True)
    return 0 not in shape and any(stride == 0 and size > 1 for size, stride in pairs)


def _copy(target: Array, source: Array) -> None:
    if target.dtype.names and target.dtype == source.dtype:  # NumPy copies records slowly.
        target, source = target.view(np.uint16), source.view(np.uint16)
    np.copyto(target, source)
