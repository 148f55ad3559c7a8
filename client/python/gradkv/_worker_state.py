"""The workers' own state travels as one int64 tensor: its length in bytes, and then the bytes."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from gradkv._errors import DataLossError, InvalidArgumentError
from gradkv._tensors import Array
from gradkv.v1 import gradkv_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Buffer

Dump: TypeAlias = Callable[[], "Buffer"]
Restore: TypeAlias = Callable[[bytes], object]

_WORD = 8


@dataclasses.dataclass(frozen=True)
class WorkerState:
    dump: Dump
    restore: Restore

    def tensor(self, what: str) -> tuple[pb.TensorSpec, bytes]:
        dumped = self.dump()
        try:
            state = bytes(memoryview(dumped))
        except TypeError:
            raise InvalidArgumentError(
                f"{what}: the dump of share_state must return bytes, not {type(dumped).__name__}"
            ) from None
        data = b"".join([len(state).to_bytes(_WORD, "little"), state, bytes(-len(state) % _WORD)])
        return pb.TensorSpec(dtype=pb.DTYPE_INT64, shape=[len(data) // _WORD]), data

    def restore_from(self, what: str, data: Array) -> None:
        end = _WORD + int.from_bytes(data[:_WORD].tobytes(), "little")
        if end > len(data):
            raise DataLossError(f"{what}: the job's state was not written by share_state")
        self.restore(data[_WORD:end].tobytes())
