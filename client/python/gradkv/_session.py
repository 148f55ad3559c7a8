"""Matches replies to requests, and fails them all when the daemon is lost."""

import asyncio
import itertools
from typing import Any

import grpc

from gradkv._channel import await_daemon, hello, metadata
from gradkv._descriptors import DescriptorSocket
from gradkv._errors import Error, FailedPreconditionError, UnavailableError, within
from gradkv._loop import Call, Loop
from gradkv._settings import Settings
from gradkv._stream import Answer, Stream
from gradkv.v1 import gradkv_pb2 as pb


class Contact:
    """What a session needs of a daemon. Making one waits for the daemon to start."""

    def __init__(self, settings: Settings, deadline: float) -> None:
        self.spare_channel, self.liveness = await_daemon(settings, deadline)
        path = settings.socket_path
        self.descriptors = DescriptorSocket(path, min(self.liveness, 3600)) if path else None


class Session:
    """Only for the loop's thread, once it is made."""

    def __init__(self, settings: Settings, contact: Contact, loop: Loop) -> None:
        self.has_shared_memory = contact.descriptors is not None
        self._settings = settings
        self._contact = contact
        self._loop = loop
        self._ids = itertools.count(1)
        self._pending: dict[int, tuple[str, asyncio.Future[Answer]]] = {}
        self._refusal: Error | None = None
        self._heard = True
        self._probe: Any = None
        self._stream = Stream(
            settings,
            contact.liveness,
            contact.descriptors,
            on_answer=lambda answer: loop.post(lambda: self._on_answer(answer)),
            on_end=lambda cause: loop.post(lambda: self._on_loss(cause)),
        )
        loop.post(self._watch)

    def lifeline(self) -> object:
        """While this object lives, the daemon keeps what the session has not released on a GPU."""
        return self._contact.descriptors and self._contact.descriptors.hold

    def check_open(self, what: str) -> None:
        if self._refusal:
            raise within(what, self._refusal)

    def send(self, what: str, request: pb.Request, data: bytes = b"") -> asyncio.Future[Answer]:
        self.check_open(what)
        if request.HasField("close"):
            self._refusal = FailedPreconditionError("the client is closed")
        answer = asyncio.get_running_loop().create_future()
        request.id = next(self._ids)
        self._pending[request.id] = what, answer
        self._stream.send(request, data)
        return answer

    async def ask(self, call: Call[Any], request: pb.Request, data: bytes = b"") -> Answer:
        """For a call that is one request, and takes no turn."""
        with call.using_tensors():
            answer = self.send(call.what, request, data)
        call.mark_sent()
        return await answer

    def release(self, segment: int) -> None:
        """Nobody awaits the reply. The end of the session frees the segment too."""
        if not self._refusal:
            self._stream.send(pb.Request(id=next(self._ids), release={"segment": segment}), b"")

    def end(self, error: Error) -> None:
        self._refusal = self._refusal or error
        self._stream.cancel()
        self._contact.spare_channel.close()
        pending, self._pending = self._pending, {}
        for what, answer in pending.values():
            answer.set_exception(within(what, error))

    def join(self) -> None:
        """For any thread, after `end`."""
        self._stream.join()

    def _on_answer(self, answer: Answer) -> None:
        self._heard = True
        if not (call := self._pending.pop(answer.reply.id, None)):
            return
        what, future = call
        if answer.error is None:
            future.set_result(answer)
        elif answer.reply.HasField("error"):
            future.set_exception(answer.error)
        else:
            self.release(answer.reply.segment.id)  # It could not be mapped.
            future.set_exception(within(what, answer.error))

    def _on_loss(self, cause: str) -> None:
        rank = self._settings.rank
        who = f"rank {rank}" if rank >= 0 else "this reader"
        self.end(UnavailableError(f"{who} lost its daemon at {self._settings.address} ({cause})"))

    def _watch(self) -> None:
        """gRPC times a ping only once it is written, which a frozen daemon's full socket prevents.

        So while a call waits in silence, the daemon is greeted on another connection.
        """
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
            self._on_loss(f"silent for {self._contact.liveness:g} s")
