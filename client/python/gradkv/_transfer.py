"""Moves one call's tensor to the daemon and its result back, by the cheapest way for each."""

import numpy as np

from gradkv._memory import Memory
from gradkv._stream import Answer
from gradkv._tensors import Array, Kind, Operand, Spec, Tensor
from gradkv.v1 import gradkv_pb2 as pb


class Transfer:
    """A side that is not in shared memory goes through the slot, or with none in the messages."""

    def __init__(
        self, memory: Memory, spec: Spec, source: Operand | None, target: Operand | None
    ) -> None:
        self.spec = spec
        self.slot: Array | None = None
        self._memory = memory
        self._source = source
        self._target = target
        self._input = memory.find(source.array) if source else None
        self._output = memory.find(target.array) if target else None
        copies = (source and not self._input) or (target and not self._output)
        self.wants_slot = bool(copies) and memory.needs_slot(spec.nbytes)

    def load(self, request: pb.Request) -> bytes:
        """Completes the request, and returns the data that goes with it."""
        request.tensor.CopyFrom(self.spec.to_wire())
        in_slot = None if self.slot is None else self._memory.find(self.slot)
        if self._target and (output := self._output or in_slot):
            request.output.CopyFrom(output)
        if not self._source:
            return b""
        if not (source := self._input or in_slot):
            return self._source.array.astype(self.spec.dtype, copy=False).tobytes()
        if self.slot is not None and not self._input:
            _copy(self.spec.view(self.slot), self._source.array)
        request.input.CopyFrom(source)
        return b""

    def unload(self, answer: Answer) -> Tensor:
        if not (self._target and self._target.finish):
            return None
        if not self._output:
            result = answer.payload if self.slot is None else self.slot
            assert result is not None
            _copy(self._target.array, self.spec.view(result))
        return self._target.finish()


def new_tensors(answer: Answer, kind: Kind) -> list[Tensor]:
    """The tensors of a reply, each in ordinary memory of its own."""
    assert answer.payload is not None
    tensors, offset = [], 0
    for spec in map(Spec.from_wire, answer.reply.tensors):
        tensors.append(kind(spec.view(answer.payload[offset : offset + spec.nbytes].copy())))
        offset += spec.nbytes
    return tensors


def _copy(target: Array, source: Array) -> None:
    if target.dtype.names and target.dtype == source.dtype:  # NumPy copies records slowly.
        target, source = target.view(np.uint16), source.view(np.uint16)
    np.copyto(target, source)
