"""Sees every kind of tensor as a NumPy array, and turns arrays back into that kind."""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradkv._errors import InvalidArgumentError
from gradkv.v1 import gradkv_pb2 as pb

Tensor: TypeAlias = Any
Array: TypeAlias = NDArray[Any]
Kind: TypeAlias = Callable[[Array], Tensor]

# NumPy has no such type. As a record of the 16 bits, neither NumPy nor torch takes it for a number.
bfloat16 = np.dtype([("bfloat16", "<u2")])

_DTYPES: dict[pb.DType, np.dtype[Any]] = {
    pb.DTYPE_FLOAT32: np.dtype("<f4"),
    pb.DTYPE_FLOAT64: np.dtype("<f8"),
    pb.DTYPE_FLOAT16: np.dtype("<f2"),
    pb.DTYPE_BFLOAT16: bfloat16,
    pb.DTYPE_INT32: np.dtype("<i4"),
    pb.DTYPE_INT64: np.dtype("<i8"),
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def dtype_name(code: pb.DType) -> str:
    return pb.DType.Name(code).removeprefix("DTYPE_").lower()


_BY_NAME = {dtype_name(code): dtype for code, dtype in _DTYPES.items()}


@dataclasses.dataclass(frozen=True)
class Spec:
    """A dtype as it is on the wire, and a shape."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @staticmethod
    def from_wire(spec: pb.TensorSpec) -> "Spec":
        return Spec(_DTYPES[spec.dtype], tuple(spec.shape))

    @functools.cached_property
    def wire(self) -> pb.TensorSpec:
        """Shared, so only for copying."""
        return pb.TensorSpec(dtype=_CODES[self.dtype], shape=self.shape)

    @functools.cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, memory: Array) -> Array:
        """This tensor, in an array of bytes."""
        return memory[: self.nbytes].view(self.dtype).reshape(self.shape)

    @property
    def torch_dtype(self) -> Any:
        return getattr(sys.modules["torch"], dtype_name(_CODES[self.dtype]))

    def torch_view(self, memory: Tensor) -> Tensor:
        """This tensor, in a torch tensor of bytes."""
        return memory[: self.nbytes].view(self.torch_dtype).view(self.shape)

    def __str__(self) -> str:
        return f"{dtype_name(_CODES[self.dtype])}{list(self.shape)}"


_shared_spec = functools.lru_cache(1024)(Spec)  # Training uses the same few at every step.


def spec_of(what: str, x: Tensor) -> Spec:
    """Of an array or a torch tensor."""
    return _shared_spec(_supported(what, x.dtype), tuple(x.shape))


def is_torch(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(what: str, x: Tensor) -> tuple[Array, Kind]:
    """The array is `x`'s own memory, unless that is a scalar or not on the CPU."""
    if isinstance(x, np.ndarray):
        return np.asarray(x), as_numpy
    if isinstance(x, np.generic):
        return np.asarray(x), _as_numpy_scalar
    if isinstance(x, int | float):
        return np.asarray(x), _as_number
    if not is_torch(x):
        raise InvalidArgumentError(
            f"{what}: a tensor is a NumPy array, a torch tensor or a number, not {type(x).__name__}"
        )
    torch = sys.modules["torch"]
    kind = functools.partial(as_torch, device=x.device)
    try:
        if x.dtype == torch.bfloat16:
            return x.detach().resolve_neg().cpu().view(torch.int16).numpy().view(bfloat16), kind
        return x.numpy(force=True), kind
    except (TypeError, RuntimeError) as error:
        raise InvalidArgumentError(f"{what}: cannot read this torch tensor: {error}") from None


def dtype_and_kind(what: str, dtype: Any) -> tuple[np.dtype[Any], Kind]:
    if isinstance(dtype, getattr(sys.modules.get("torch"), "dtype", ())):
        return _supported(what, dtype), as_torch
    try:
        return _supported(what, np.dtype(dtype)), as_numpy
    except TypeError:
        return _supported(what, dtype), as_numpy


def as_numpy(array: Array) -> Tensor:
    return array


def as_torch(array: Array, device: Any = "cpu") -> Tensor:
    torch = sys.modules["torch"]
    if array.dtype == bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
    return torch.from_numpy(array).to(device)


def copy_into(x: Tensor, source: Tensor) -> Tensor:
    """Writes a torch tensor of any sort, unseen by autograd, and returns it."""
    with sys.modules["torch"].inference_mode(x.is_inference()):
        x.detach().copy_(source)
    return x


def _as_numpy_scalar(array: Array) -> Tensor:
    return array[()] if array.ndim == 0 else array


def _as_number(array: Array) -> Tensor:
    return array.item() if array.ndim == 0 and array.dtype != bfloat16 else array


def _supported(what: str, dtype: Any) -> np.dtype[Any]:
    """Takes NumPy's dtypes, torch's, and names."""
    if isinstance(dtype, np.dtype):
        little = dtype if dtype.isnative else dtype.newbyteorder("<")
        found = little if little in _CODES else None
    else:
        found = _BY_NAME.get(str(dtype).removeprefix("torch."))
    if found is None:
        raise InvalidArgumentError(
            f"{what}: the dtype is {dtype}; convert it to one of {', '.join(_BY_NAME)}"
        )
    return found
