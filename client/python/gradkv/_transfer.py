"""Moves one call's tensors to the daemon and its results back, by the cheapest way for each."""

from collections.abc import Callable, Iterable, Iterator

from gradkv._answers import Answer
from gradkv._descriptors import unshare
from gradkv._gpu_memory import Event, GpuMemory, Gpus
from gradkv._memory import HostMemory, Memory, Slot
from gradkv._operands import Operand, Source
from gradkv._tensors import Array, Kind, Spec, Tensor
from gradkv._torch_cuda import Stream
from gradkv.v1 import gradkv_pb2 as pb


class Transfer:
    """A side that is not in shared memory goes through the slot, or with none in the messages."""

    memory: Memory

    def __init__(self, spec: Spec, source: Source | None, target: Operand | None) -> None:
        self.spec = spec
        self.nbytes = source.nbytes if source else spec.nbytes
        self.slot: Slot | None = None
        self.after_event = 0
        self._source = source
        self._target = target

    @property
    def stream(self) -> Stream | None:
        """The caller's, if the transfer has bytes and all of them are on one GPU."""
        side = self._source or self._target
        if not (side and side.stream and self.nbytes):
            return None
        return side.stream if (self._target or side).stream == side.stream else None

    @property
    def slot_to_keep(self) -> Slot | None:
        return None if self.memory.is_lost else self.slot

    def route(self, memory: Memory) -> None:
        self.memory, self.slot = memory, None
        self.on_gpu = isinstance(memory, GpuMemory)
        alignment = self.spec.dtype.itemsize
        self._input = memory.find(self._source, alignment) if self._source else None
        if self._target is self._source:
            self._output = self._input
        else:
            self._output = memory.find(self._target, alignment) if self._target else None
        copies = (self._source and not self._input) or (self._target and not self._output)
        self.wants_slot = bool(copies) and memory.needs_slot(self.nbytes)

    def fill(self) -> None:
        if self.slot and self._source and not self._input:
            self.memory.fill(self.slot, self._source)

    def load(self, request: pb.Request) -> bytes:
        """Completes the request, and returns the data that goes with it."""
        request.tensor.CopyFrom(self.spec.wire)
        request.after_event = self.after_event
        if not self.on_gpu:  # There, it came before the event.
            self.fill()
        in_slot = self.slot.range if self.slot else None
        if self._target and (output := self._output or in_slot):
            request.output.CopyFrom(output)
        if not self._source:
            return b""
        if not (source := self._input or in_slot):
            return self._source.tobytes()
        request.input.CopyFrom(source)
        return b""

    def lent_input(self) -> bytes:
        """What the request's `input` holds. What a lost daemon had on a GPU is gone."""
        if self.on_gpu or not self._source:
            return b""
        if self.slot and not self._input:
            return bytes(self.slot.view[: self.nbytes].data)
        return self._source.tobytes()

    def recall(self, request: pb.Request) -> None:
        """Takes back from a lost session what `load` lent it. The result comes with the answer."""
        if self._output and self._target and self._target.address and not self.on_gpu:
            unshare(self._target.address, self.nbytes)  # A frozen daemon may wake, and write.
        self.slot = self._input = self._output = None
        request.ClearField("input")
        request.ClearField("output")
        request.ClearField("after_event")

    def unload(self, answer: Answer) -> Tensor:
        if not self._target:
            return None
        if self.slot and not self._output:
            self.memory.drain(self.slot, self._target)
        elif not self._output:
            self._target.copy_from(answer.data)
        return self._target.finish()


class Shipment:
    """The transfers of one call. Those on a GPU share an event, until all have been answered."""

    def __init__(self, host: HostMemory, gpus: Gpus, on_close: Callable[[], object]) -> None:
        self._host = host
        self._gpus = gpus
        self._on_close = on_close
        self._on_gpus: dict[Stream, tuple[GpuMemory, Event, list[Transfer]]] = {}

    async def add(self, what: str, transfer: Transfer, host_only: bool = False) -> None:
        stream = None if host_only else transfer.stream
        if (
            stream
            and stream not in self._on_gpus
            and (memory := await self._gpus.memory(what, stream))
            and (event := await self._gpus.attempt(what, stream, memory.take_event()))
        ):
            self._on_gpus[stream] = memory, event, []
        if stream is None or stream not in self._on_gpus:
            return transfer.route(self._host)
        shared, _, transfers = self._on_gpus[stream]
        transfer.route(shared)
        transfers.append(transfer)

    async def new_gpu_slot(self, what: str, transfer: Transfer) -> None:
        """If the GPU has no room, the transfer is routed through the host instead, with no slot."""
        assert transfer.stream
        step = transfer.memory.slot(what, transfer.nbytes)
        transfer.slot = await self._gpus.attempt(what, transfer.stream, step)
        if transfer.slot is None:
            self._on_gpus[transfer.stream][2].remove(transfer)
            transfer.route(self._host)

    def queue_on_gpus(self) -> None:
        """Once all have their slots: queues the copies, and the event that the daemon awaits."""
        for stream, (memory, event, transfers) in self._on_gpus.items():
            for transfer in transfers:
                if transfer.slot:
                    memory.claim(transfer.slot, stream)
                transfer.fill()
                transfer.after_event = event.id
            memory.record(event, stream)

    def close(self) -> None:
        for memory, event, _transfers in self._on_gpus.values():
            memory.give_back(event)
        self._on_close()


def new_tensors(answer: Answer, kind: Kind) -> list[Tensor]:
    return list(map(kind, new_arrays(answer, answer.reply.tensors)))


def new_arrays(answer: Answer, specs: Iterable[pb.TensorSpec]) -> Iterator[Array]:
    """The tensors of a reply, each in ordinary memory of its own."""
    offset = 0
    for spec in map(Spec.from_wire, specs):
        yield spec.view(answer.data[offset : offset + spec.nbytes].copy())
        offset += spec.nbytes
