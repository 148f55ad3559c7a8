"""Memory that the daemon maps too: what the host's and a GPU's have in common, and the host's."""

import abc
import asyncio
import bisect
import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from gradkv._errors import Error, ResourceExhaustedError, within
from gradkv._loop import Loop
from gradkv._operands import Operand, Source
from gradkv._session import Session
from gradkv._tensors import Array
from gradkv._torch_cuda import Stream
from gradkv.v1 import gradkv_pb2 as pb

_LARGEST_INLINE = 4096
_ALIGNMENT = 256  # As cudaMalloc's. Slots share no cache line.


@dataclasses.dataclass(eq=False)
class Lease:
    """A mapped segment, which is released when this object dies."""

    segment: pb.Segment
    address: int


class Window:
    """Bytes of a segment, as the base of arrays: `protocol` names the attribute that they read."""

    def __init__(self, lease: Lease, start: int, size: int, protocol: str) -> None:
        self._lease = lease
        data = lease.address + start, False
        setattr(self, protocol, {"version": 3, "typestr": "|u1", "shape": (size,), "data": data})


@dataclasses.dataclass(eq=False)
class Slot:
    """Where ordinary tensors pass through."""

    range: pb.SharedRange
    size: int
    view: Any  # An array or a CUDA tensor.
    stream: Stream | None = None  # On a GPU, the last that used it.


class Memory(abc.ABC):
    """Only for the loop's thread. Its arrays may die on any."""

    def __init__(self, session: Session, loop: Loop, slab_bytes: int) -> None:
        self._session = session
        self._loop = loop
        self._segments: dict[int, pb.Segment] = {}
        self._starts: list[int] = []
        self._slab_bytes = slab_bytes
        self._slab: weakref.ref[Lease] | None = None
        self._slab_used = 0
        self._slab_lock = asyncio.Lock()

    @property
    def is_lost(self) -> bool:
        return self._session.is_lost

    @abc.abstractmethod
    def needs_slot(self, size: int) -> bool: ...

    @abc.abstractmethod
    def fill(self, slot: Slot, source: Source) -> None: ...

    @abc.abstractmethod
    def drain(self, slot: Slot, target: Operand) -> None: ...

    @abc.abstractmethod
    async def _map(self, size: int) -> tuple[Lease, Callable[[], object]]:
        """A new segment, and what ends its mapping."""

    @abc.abstractmethod
    def _view(self, lease: Lease, start: int, size: int) -> Any: ...

    async def slot(self, what: str, size: int) -> Slot:
        """Zeroed bytes. Small slots share a segment."""
        lease, start = None, 0
        if size <= self._slab_bytes // 8:
            async with self._slab_lock:
                lease = await self._slab_with_room(what, size)
                if lease:
                    start = self._slab_used
                    self._slab_used += -(-size // _ALIGNMENT) * _ALIGNMENT
        lease = lease or await self._lease(what, size)
        place = pb.SharedRange(segment=lease.segment.id, offset=start)
        return Slot(place, size, self._view(lease, start, size))

    def find(self, tensor: Source, alignment: int) -> pb.SharedRange | None:
        """Where the daemon can use the tensor as it lies."""
        if tensor.address is None or not self._starts or self.is_lost:
            return None
        start = self._starts[bisect.bisect(self._starts, tensor.address) - 1]
        segment, offset = self._segments[start], tensor.address - start
        if not 0 <= offset <= segment.size - tensor.nbytes or offset % alignment:
            return None
        return pb.SharedRange(segment=segment.id, offset=offset)

    async def _slab_with_room(self, what: str, size: int) -> Lease | None:
        slab = self._slab() if self._slab else None
        if slab is None or self._slab_used + size > self._slab_bytes:
            try:
                slab = await self._lease(what, self._slab_bytes)
            except ResourceExhaustedError:
                return None
            self._slab, self._slab_used = weakref.ref(slab), 0
        return slab

    async def _lease(self, what: str, size: int) -> Lease:
        try:
            lease, unmap = await self._map(size)
        except Error as error:
            raise within(what, error) from None
        self._segments[lease.address] = lease.segment
        bisect.insort(self._starts, lease.address)
        weakref.finalize(lease, self._on_death, lease.address, [unmap]).atexit = False  # type: ignore[misc]
        return lease

    def _on_death(self, start: int, unmaps: list[Callable[[], object]]) -> None:
        """The mapping outlasts its entry, which keeps other arrays off its addresses."""

        def unmap() -> None:  # Once, though a loop that is just stopping may get here too.
            try:
                once = unmaps.pop()
            except IndexError:
                return
            once()

        def release() -> None:
            del self._starts[bisect.bisect_left(self._starts, start)]
            self._release(self._segments.pop(start).id, unmap)

        if not self._loop.post(release):
            self._release(None, unmap)

    def _release(self, segment: int | None, unmap: Callable[[], object]) -> None:
        """Once the loop has stopped, this runs on any thread, and has no segment to release."""
        unmap()
        if segment is not None:
            self._session.release(segment)


class HostMemory(Memory):
    def __init__(self, session: Session, loop: Loop) -> None:
        super().__init__(session, loop, slab_bytes=1 << 20)

    async def allocate(self, what: str, size: int) -> Array:
        """Zeroed bytes. They are ordinary memory if the session has no other."""
        if size == 0 or not self._session.has_shared_memory:
            return np.zeros(size, np.uint8)
        return self._view(await self._lease(what, size), 0, size)

    def needs_slot(self, size: int) -> bool:
        return self._session.has_shared_memory and size > _LARGEST_INLINE

    def fill(self, slot: Slot, source: Source) -> None:
        source.copy_to(slot.view)

    def drain(self, slot: Slot, target: Operand) -> None:
        target.copy_from(slot.view)

    async def _map(self, size: int) -> tuple[Lease, Callable[[], object]]:
        answer = await self._session.send("allocate", pb.Request(allocate={"size": size}))
        mapped = [answer.data]  # It is unmapped with its last reference.
        return Lease(answer.reply.segment, answer.data.ctypes.data), mapped.clear

    def _view(self, lease: Lease, start: int, size: int) -> Array:
        return np.asarray(Window(lease, start, size, "__array_interface__"))
