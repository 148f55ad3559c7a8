"""What the root tells the other ranks about a step: its arrays, or why there are none.

A parcel is one int64 tensor, so that a step is one broadcast and arrays may have any dtype. Its
bytes are a series of .npy files: a JSON label, and then the arrays.
"""

import functools
import io
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from gradkv._errors import AbortedError, InvalidArgumentError
from gradkv._tensors import Array, as_array, as_torch, is_torch

Cut: TypeAlias = Callable[[slice], Any]

_WORD = 8


def of_nothing() -> Array:
    return _pack({"form": "none", "torch": []}, [])


def of_failure(message: str) -> Array:
    return _pack({"failure": message}, [])


def of_arrays(what: str, loaded: Any, rows: int) -> Array:
    label: dict[str, Any] = {"form": "one"}
    tensors = [loaded]
    if isinstance(loaded, Mapping):
        if not all(isinstance(name, str) for name in loaded):
            raise InvalidArgumentError(f"{what}: the keys of its dict must be strings")
        label, tensors = {"form": "dict", "names": list(loaded)}, list(loaded.values())
    elif isinstance(loaded, tuple | list):
        label, tensors = {"form": "tuple"}, list(loaded)
    arrays = [as_array(what, tensor)[0] for tensor in tensors]
    for array in arrays:
        if array.shape[:1] != (rows,) or array.dtype.hasobject:
            raise InvalidArgumentError(
                f"{what}: each array must have {rows} rows of plain data, one per index, but one "
                f"is {array.dtype}{list(array.shape)}"
            )
    return _pack(label | {"torch": list(map(is_torch, tensors))}, arrays)


def unpack(parcel: Array) -> Cut:
    """Raises the root's failure, or returns what gives some rows in the form that the root gave."""
    file = io.BytesIO(parcel.data)
    label = json.loads(np.load(file).item())
    if "failure" in label:
        raise AbortedError(label["failure"])
    return functools.partial(_rows, label, [np.load(file) for _ in label["torch"]])


def _rows(label: dict[str, Any], wholes: list[Array], rows: slice) -> Any:
    arrays = []
    for whole, was_torch in zip(wholes, label["torch"], strict=True):
        array = whole[rows].copy()
        arrays.append(as_torch(array) if was_torch and "torch" in sys.modules else array)
    if label["form"] == "dict":
        return dict(zip(label["names"], arrays, strict=True))
    if label["form"] == "tuple":
        return tuple(arrays)
    return arrays[0] if arrays else None


def _pack(label: dict[str, Any], arrays: list[Array]) -> Array:
    file = io.BytesIO()
    for array in [np.array(json.dumps(label).encode()), *arrays]:
        np.save(file, array, allow_pickle=False)
    file.write(bytes(-file.tell() % _WORD))
    return np.frombuffer(file.getbuffer(), np.int64)
