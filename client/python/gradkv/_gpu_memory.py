"""The buffers and events that the daemon shares on a GPU, through CUDA IPC."""

import asyncio
import ctypes
import dataclasses
import functools
import math
import queue
import threading
import warnings
import weakref
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gradkv._cuda import Context, CudaError
from gradkv._errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    within,
)
from gradkv._future import Gate
from gradkv._loop import Loop
from gradkv._memory import Lease, Memory, Slot, Window
from gradkv._operands import OnGpu, Operand, Source
from gradkv._session import Session
from gradkv._tensors import Tensor
from gradkv._torch_cuda import Stream
from gradkv.v1 import gradkv_pb2 as pb

T = TypeVar("T")

_GRACE_SECONDS = 1.0
_CANNOT_SHARE = (CudaError, FailedPreconditionError, InvalidArgumentError, ResourceExhaustedError)


@dataclasses.dataclass(frozen=True)
class Event:
    id: int
    handle: ctypes.c_void_p


def _sweep(tasks: queue.SimpleQueue[Callable[[], object] | None]) -> None:
    while task := tasks.get():
        task()
        del task


class GpuMemory(Memory):
    def __init__(self, session: Session, loop: Loop, stream: Stream) -> None:
        super().__init__(session, loop, slab_bytes=2 << 20)
        self._torch = stream
        # The daemon frees nothing while the lifeline is open, and each mapping holds the context.
        self._context = Context(stream.gpu, tied=session.lifeline())
        self._idle_events: list[Event] = []
        self._first_slot: Slot | None = None
        self._too_large = math.inf  # Not asked for again, until a segment has been released.
        # Unmapping waits for the GPU, whose streams may be stuck. Only this thread waits with it.
        self._sweeps: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        weakref.finalize(self._context, self._sweeps.put, None).atexit = False  # type: ignore[misc]
        threading.Thread(target=_sweep, args=[self._sweeps], name="gradkv gpu", daemon=True).start()

    async def probe(self) -> None:
        """Fails unless both events and memory can be shared. Later calls use what it made."""
        self.give_back(await self.take_event())
        self._first_slot = await self.slot("CUDA IPC", 1)

    def close(self) -> None:
        """After the last call. What tensors still use stays mapped until they die."""
        for event in self._idle_events:
            self._context.close_event(event.handle)
        swept = Gate()
        del self._first_slot
        self._sweeps.put(swept.open)
        swept.wait(_GRACE_SECONDS)
        del self._context

    async def take_event(self) -> Event:
        if self._idle_events:
            return self._idle_events.pop()
        request = pb.Request(create_event={"gpu": self._context.uuid})
        shared = (await self._obtain(request)).event
        return Event(shared.id, self._context.open_event(shared.ipc_handle))

    def give_back(self, event: Event) -> None:
        self._idle_events.append(event)

    def record(self, event: Event, stream: Stream) -> None:
        self._context.record(event.handle, stream.handle)

    def claim(self, slot: Slot, stream: Stream) -> None:
        """The copy of an earlier call may still be in the queue of another stream."""
        if slot.stream and slot.stream != stream:
            self._context.order(slot.stream.handle, stream.handle)
        slot.stream = stream

    def needs_slot(self, size: int) -> bool:
        return True

    def fill(self, slot: Slot, source: Source) -> None:
        assert isinstance(source, OnGpu)
        source.stream.copy(source.spec.torch_view(slot.view), source.tensor)

    def drain(self, slot: Slot, target: Operand) -> None:
        assert isinstance(target, OnGpu)
        target.stream.copy(target.tensor, target.spec.torch_view(slot.view))

    async def _obtain(self, request: pb.Request) -> pb.Reply:
        what = str(request.WhichOneof("call"))
        try:
            answer = await self._session.send(what, request)
        except ResourceExhaustedError:
            self._torch.empty_cache()
            answer = await self._session.send(what, request)
        return answer.reply

    async def _map(self, size: int) -> tuple[Lease, Callable[[], object]]:
        request = pb.Request(allocate={"size": size, "gpu": self._context.uuid})
        if size >= self._too_large:
            raise ResourceExhaustedError("the GPU is full")
        try:
            segment = (await self._obtain(request)).segment
        except ResourceExhaustedError:
            self._too_large = min(self._too_large, size)
            raise
        try:
            address = self._context.open_memory(segment.ipc_handle)
        except CudaError:
            self._session.release(segment.id)
            raise
        return Lease(segment, address), functools.partial(self._context.close_memory, address)

    def _view(self, lease: Lease, start: int, size: int) -> Tensor:
        return self._torch.adopt(Window(lease, start, size, "__cuda_array_interface__"))

    def _release(self, segment: int | None, unmap: Callable[[], object]) -> None:
        def release() -> None:
            if segment is not None:
                self._session.release(segment)
                self._too_large = math.inf

        self._sweeps.put(unmap)
        self._sweeps.put(lambda: self._loop.post(release))


class Gpus:
    """Finds out, once for each GPU, whether its memory can be shared. For the loop's thread."""

    def __init__(self, session: Session, loop: Loop) -> None:
        self._session = session
        self._loop = loop
        self._memories: dict[int, GpuMemory | None] = {}
        self._warned: set[int] = set()
        self._lock = asyncio.Lock()

    async def memory(self, what: str, stream: Stream) -> GpuMemory | None:
        """None if tensors have to go through the host."""
        if self._session.is_lost:
            return None
        async with self._lock:
            self._session.check_open(what)
            if stream.gpu not in self._memories:
                self._memories[stream.gpu] = None
                self._memories[stream.gpu] = await self.attempt(what, stream, self._open(stream))
            return self._memories[stream.gpu]

    async def attempt(self, what: str, stream: Stream, step: Awaitable[T]) -> T | None:
        """None if the step failed in a way that going through the host gets around."""
        try:
            return await step
        except _CANNOT_SHARE as error:
            self._session.check_open(what)
            if stream.gpu not in self._warned:
                self._warned.add(stream.gpu)
                warnings.warn(
                    f"gradkv copies tensors on cuda:{stream.gpu} through host memory, which is "
                    f"slower: {error}",
                    RuntimeWarning,
                    stacklevel=1,
                )
            return None
        except Error as error:
            raise within(what, error) from None

    async def _open(self, stream: Stream) -> GpuMemory:
        if not self._session.has_shared_memory:
            raise FailedPreconditionError("CUDA IPC needs the daemon's Unix socket, not TCP")
        memory = GpuMemory(self._session, self._loop, stream)
        try:
            await memory.probe()
        except Error:
            memory.close()
            raise
        return memory

    def close(self) -> None:
        """For a callback thread, after the last call that used them."""
        memories, self._memories = self._memories, {}
        for memory in filter(None, memories.values()):
            memory.close()
