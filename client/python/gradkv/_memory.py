"""Memory that the daemon maps too."""

import bisect
import weakref

import numpy as np

from gradkv._errors import Error, ResourceExhaustedError, within
from gradkv._loop import Loop
from gradkv._session import Session
from gradkv._tensors import Array
from gradkv.v1 import gradkv_pb2 as pb

_LARGEST_INLINE = 4096
_SLAB_BYTES = 1 << 20
_LARGEST_IN_SLAB = _SLAB_BYTES // 8
_ALIGNMENT = 64  # Slots share no cache line.


class _Lease:
    """The base of all views of a segment, which is released when the last of them dies."""

    def __init__(self, memory: Array) -> None:
        self._memory = memory
        self.__array_interface__ = memory.__array_interface__


class Memory:
    """Only for the loop's thread. Its arrays may die on any."""

    def __init__(self, session: Session, loop: Loop) -> None:
        self._session = session
        self._loop = loop
        # Holding each mapping for as long as its entry keeps other arrays off its addresses.
        self._segments: dict[int, tuple[int, Array]] = {}
        self._starts: list[int] = []
        self._slab: weakref.ref[Array] | None = None
        self._slab_used = 0

    async def allocate(self, what: str, size: int) -> Array:
        """Zeroed bytes. They are ordinary memory if the session has no other."""
        if size == 0 or not self._session.has_shared_memory:
            return np.zeros(size, np.uint8)
        try:
            answer = await self._session.send("allocate", pb.Request(allocate={"size": size}))
        except Error as error:
            raise within(what, error) from None
        assert answer.payload is not None
        start = answer.payload.ctypes.data
        self._segments[start] = answer.reply.segment.id, answer.payload
        bisect.insort(self._starts, start)
        lease = _Lease(answer.payload)
        release = weakref.finalize(lease, self._loop.post, lambda: self._release(start))
        release.atexit = False  # type: ignore[misc]
        return np.asarray(lease)

    def needs_slot(self, size: int) -> bool:
        return self._session.has_shared_memory and size > _LARGEST_INLINE

    async def slot(self, what: str, size: int) -> Array:
        """Bytes through which ordinary tensors pass. Small slots share a segment."""
        if size > _LARGEST_IN_SLAB:
            return await self.allocate(what, size)
        slab = self._slab() if self._slab else None
        if slab is None or self._slab_used + size > _SLAB_BYTES:
            try:
                slab = await self.allocate(what, _SLAB_BYTES)
            except ResourceExhaustedError:
                return await self.allocate(what, size)
            self._slab, self._slab_used = weakref.ref(slab), 0
        start = self._slab_used
        self._slab_used += -(-size // _ALIGNMENT) * _ALIGNMENT
        return slab[start : start + size]

    def find(self, array: Array) -> pb.SharedRange | None:
        """Where the daemon can use the array as it lies."""
        if not (self._starts and array.size and array.flags.c_contiguous and array.dtype.isnative):
            return None
        address = array.ctypes.data
        start = self._starts[bisect.bisect(self._starts, address) - 1]
        segment, memory = self._segments[start]
        offset = address - start
        if not 0 <= offset <= memory.size - array.nbytes or offset % array.itemsize:
            return None
        return pb.SharedRange(segment=segment, offset=offset)

    def _release(self, start: int) -> None:
        del self._starts[bisect.bisect_left(self._starts, start)]
        self._session.release(self._segments.pop(start)[0])
