"""Matches replies to requests, and fails them all when the daemon is lost."""

import asyncio
import contextlib
import itertools
import threading
import time
from typing import Any

import grpc

from gradkv._answers import Answer, Pending
from gradkv._channel import await_daemon, hello, metadata
from gradkv._descriptors import DescriptorSocket
from gradkv._errors import (
    Error,
    FailedPreconditionError,
    PermissionDeniedError,
    ResourceExhaustedError,
    SessionLostError,
    UnauthenticatedError,
    UnavailableError,
    within,
)
from gradkv._loop import Loop
from gradkv._settings import Settings
from gradkv._stream import Stream
from gradkv.v1 import gradkv_pb2 as pb

_PAUSE_SECONDS = 0.05
# What a daemon ends a session with that it does not let begin. Trying again would not help.
_REFUSALS = (
    FailedPreconditionError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
)


class Contact:
    """What a session needs of a daemon. Making one waits for the daemon to start, or for `stop`."""

    def __init__(self, settings: Settings, deadline: float, stop: threading.Event) -> None:
        path = settings.socket_path
        while True:
            self.spare_channel, self.liveness = await_daemon(settings, deadline, stop)
            patience = min(self.liveness, 3600)
            try:
                self.descriptors = DescriptorSocket(path, patience) if path else None
                return
            except UnavailableError:  # The daemon has gone since it answered.
                self.spare_channel.close()
                if not settings.elastic or stop.wait(_PAUSE_SECONDS) or time.monotonic() > deadline:
                    raise


class Session:
    """Only for the loop's thread, once it is made."""

    def __init__(self, settings: Settings, contact: Contact, loop: Loop) -> None:
        self.ticket = contact.descriptors.ticket if contact.descriptors else None
        self.is_lost = False  # Only an elastic worker's is ever lost. Any other fails.
        self.ended: asyncio.Future[Error] = loop.new_future()  # It follows all the answers.
        self._settings = settings
        self._contact = contact
        self._loop = loop
        self._ids = itertools.count(1)
        self._pending: dict[int, tuple[str, Pending]] = {}
        self._refusal: Error | None = None
        self._admitted = False
        self._heard = True
        self._probe: Any = None
        self._stream = Stream(
            settings, contact.liveness, contact.descriptors, loop, self._on_answer, self._on_loss
        )
        loop.post(self._watch)

    @property
    def has_shared_memory(self) -> bool:
        return self.ticket is not None and not self.is_lost

    def lifeline(self) -> object:
        """While this object lives, the daemon keeps what the session has not released on a GPU."""
        return self._contact.descriptors and self._contact.descriptors.hold

    def check_open(self, what: str) -> None:
        if self._refusal:
            raise within(what, self._refusal)

    def send(self, what: str, request: pb.Request, data: bytes = b"") -> Pending:
        self.check_open(what)
        if request.HasField("close"):
            self._refusal = FailedPreconditionError("the client is closed")
        answer = self._loop.new_future()
        request.id = number = next(self._ids)
        self._pending[number] = what, answer
        self._stream.send(request, data)
        return answer

    def together(self) -> contextlib.AbstractContextManager[None]:
        return self._stream.together()

    def release(self, segment: int) -> None:
        """Nobody awaits the reply. The end of the session frees the segment too."""
        if not self._refusal:
            self._stream.send(pb.Request(id=next(self._ids), release={"segment": segment}), b"")

    def end(self, error: Error) -> None:
        self._refusal = self._refusal or error
        self._stream.close()
        self._contact.spare_channel.close()
        pending, self._pending = self._pending, {}
        for what, answer in pending.values():
            answer.set_exception(within(what, error))
        if not self.ended.done():
            self.ended.set_result(error)

    def join(self) -> None:
        """For any thread, after `end`."""
        self._stream.join()

    def _on_answer(self, answer: Answer) -> None:
        self._admitted = self._heard = True
        if answer.reply.dismissed and self._settings.elastic:
            self._lose(f"this worker was dismissed ({answer.error})")
        if not (call := self._pending.pop(answer.reply.id, None)):
            return
        what, future = call
        if answer.error is None:
            future.set_result(answer)
        elif answer.reply.HasField("error"):
            future.set_exception(answer.error)
        else:
            if answer.reply.HasField("segment"):  # It could not be mapped.
                self.release(answer.reply.segment.id)
            future.set_exception(within(what, answer.error))

    def _on_loss(self, cause: Error) -> None:
        settings = self._settings
        loss = f"lost its daemon at {settings.address} ({cause})"
        if not self._admitted and isinstance(cause, _REFUSALS):
            self.end(cause)
        elif not settings.elastic:
            who = f"rank {settings.rank}" if settings.rank >= 0 else "this reader"
            self.end(UnavailableError(f"{who} {loss}"))
        else:
            self._lose(f"this worker {loss}")

    def _lose(self, why: str) -> None:
        if not self.ended.done():
            self.is_lost = True
            self._refusal = SessionLostError(why)
            self.end(self._refusal)

    def _watch(self) -> None:
        """gRPC times a ping only once it is written, which a frozen daemon's full socket prevents.

        So while a call waits in silence, the daemon is greeted on another connection.
        """
        if self.ended.done():
            return
        liveness = self._contact.liveness
        if self._pending and not self._heard and self._probe is None:
            self._probe = hello(self._contact.spare_channel).future(
                b"", timeout=liveness, metadata=metadata(self._settings)
            )
            self._probe.add_done_callback(lambda _: self._loop.post(self._on_probed))
        self._heard = False
        asyncio.get_running_loop().call_later(liveness / 4, self._watch)

    def _on_probed(self) -> None:
        probe, self._probe = self._probe, None
        if probe.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
            self._on_loss(UnavailableError(f"silent for {self._contact.liveness:g} s"))
