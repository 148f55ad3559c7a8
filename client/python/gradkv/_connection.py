"""A client's life, from joining to closing, dropping, or the end of the script."""

import asyncio
import atexit
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

from gradkv import _fork
from gradkv._answers import Answer
from gradkv._arguments import LARGEST, describe, is_list, whole_number, whole_numbers
from gradkv._errors import Error, FailedPreconditionError, ResourceExhaustedError
from gradkv._future import Future
from gradkv._line import Line
from gradkv._loop import Call, Loop
from gradkv._rejoining import RejoiningLine
from gradkv._session import Contact
from gradkv._settings import Settings
from gradkv._tensors import Spec, Tensor, dtype_and_kind
from gradkv._torch_cuda import stream_for
from gradkv.v1 import gradkv_pb2 as pb


class Connection:
    def __init__(self, settings: Settings) -> None:
        _fork.claim()
        deadline = time.monotonic() + settings.timeout
        contact = Contact(settings, deadline, threading.Event())
        self.settings = settings
        self.loop = Loop()
        self.line = (RejoiningLine if settings.elastic else Line)(settings, contact, self.loop)
        self.loading = asyncio.Lock()  # Held by a load until it has moved the batches.
        self._lock = threading.RLock()
        self._closing: Future[None] | None = None
        atexit.register(self._at_exit)
        what = describe("join", settings.job)
        try:
            Call(self.loop, what, lambda _: self.line.open(what, deadline)).wait()
        except BaseException:
            self.drop()
            raise

    def ask(self, what: str, request: pb.Request, data: bytes = b"") -> Answer:
        """Makes a call that needs no turn and no shared memory."""
        return Call(self.loop, what, lambda _: self.line.send(what, request, data)).wait()

    def empty(self, shape: int | Sequence[int], dtype: Any, device: Any) -> Call[Tensor]:
        sizes = whole_numbers("shape", shape) if is_list(shape) else [whole_number("shape", shape)]
        element, kind = dtype_and_kind("empty", dtype)
        spec, stream = Spec(element, tuple(sizes)), stream_for(device)
        what = f"empty {spec}"
        if spec.nbytes > LARGEST:
            raise ResourceExhaustedError(f"empty: no machine has room for {spec}")

        async def work(_: Call[Tensor]) -> Tensor:
            self.line.check_open("empty")
            if stream is None:
                return kind(spec.view(await self.line.allocate(what, spec.nbytes)))
            slot, gpus = None, self.line.attachment.gpus
            # An elastic worker may outlive its daemon, and the daemon's memory on a GPU does not.
            shares = spec.nbytes and not self.settings.elastic
            if shares and (memory := await gpus.memory(what, stream)):
                slot = await gpus.attempt(what, stream, memory.slot(what, spec.nbytes))
            return spec.torch_view(slot.view) if slot else stream.zeros(spec)

        return Call(self.loop, "empty", work)

    def close_async(self) -> Future[None]:
        _fork.check("close")
        with self._lock:
            if self._closing is None:
                call = Call(self.loop, "close", self._close)
                call.post()
                self._closing = call.future
            return self._closing

    def close(self) -> None:
        if _fork.in_child():
            return
        try:
            closing = self.close_async()
        except FailedPreconditionError:  # It was dropped.
            return
        reported = closing._seen
        error = closing.exception()
        self.drop()
        self.loop.callbacks.join()
        if error and not reported:
            raise error

    def drop(self) -> None:
        """Ends the session at once. Unless it was closed, the daemon counts this worker as lost."""
        if _fork.in_child():
            return
        self.loop.post(self._end)
        self.loop.join()
        self.line.join()
        atexit.unregister(self._at_exit)

    async def _close(self, _: Call[None]) -> None:
        try:
            async with self.loading:
                await self.line.send("close", pb.Request(close={}))
        finally:
            self._end()
        await self.loop.other_calls()
        if error := self.loop.failures.take_unseen():
            raise error

    def _end(self) -> None:
        self.line.end(FailedPreconditionError("the client is closed"))
        self.loop.stop()

    def _at_exit(self) -> None:
        crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
        try:
            if not crashed:
                self.close()
        except Error as error:
            print(f"gradkv: closing at exit: {error}", file=sys.stderr)
        finally:
            self.drop()
