"""The frames of one Session RPC."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Iterator

import grpc
import numpy as np

from gradkv._answers import Answer
from gradkv._channel import metadata, open_channel
from gradkv._descriptors import DescriptorSocket
from gradkv._direct import DirectSocket
from gradkv._errors import Error, ResourceExhaustedError, UnavailableError, from_status
from gradkv._loop import Loop
from gradkv._settings import Settings
from gradkv.v1 import gradkv_pb2 as pb

_PART_BYTES = 1 << 20
_GRACE_SECONDS = 1.0


class Stream:
    """For the loop's thread, once it is made. The callbacks run there too.

    It never waits for the network. gRPC's thread writes and one of this class reads, until the
    daemon grants a direct socket.
    """

    def __init__(
        self,
        settings: Settings,
        liveness: float,
        descriptors: DescriptorSocket | None,
        loop: Loop,
        on_answer: Callable[[Answer], object],
        on_end: Callable[[Error], object],
    ) -> None:
        self._descriptors = descriptors
        self._loop = loop
        self._on_answer = on_answer
        self._on_end = on_end
        self._is_closed = False
        self._unfinished: Answer | None = None  # Its reply has more parts to come.
        self._direct: DirectSocket | None = None
        self._ending = threading.Event()
        self._outbox: queue.SimpleQueue[Iterator[pb.Request] | None] = queue.SimpleQueue()
        self._channel = open_channel(settings, liveness)
        self._replies = self._channel.stream_stream(
            "/gradkv.v1.Store/Session",
            request_serializer=pb.Request.SerializeToString,
            response_deserializer=pb.Reply.FromString,
        )(self._frames(), metadata=metadata(settings))
        self._reader = threading.Thread(target=self._read, name="gradkv reader", daemon=True)
        self._reader.start()

    def send(self, request: pb.Request, data: bytes) -> None:
        if self._direct:
            self._direct.send(_parts(request, data))
        else:
            self._outbox.put(_parts(request, data))

    def together(self) -> contextlib.AbstractContextManager[None]:
        return self._direct.together() if self._direct else contextlib.nullcontext()

    def close(self) -> None:
        self._is_closed = True
        self.cancel()
        if self._direct:
            self._direct.close()
        if self._descriptors:
            self._descriptors.close()

    def _on_reply(self, part: pb.Reply) -> None:
        if self._is_closed:
            return
        answer = self._unfinished or self._begin(part)
        if self._unfinished:
            answer.reply.keys.extend(part.keys)
        try:
            if isinstance(answer.payload, bytearray):
                answer.payload.extend(part.data)
        except MemoryError:
            answer = Answer(answer.reply, None, ResourceExhaustedError("no memory for the reply"))
        self._unfinished = answer if part.more else None
        if not part.more:
            self._on_answer(answer)

    def _begin(self, reply: pb.Reply) -> Answer:
        if reply.HasField("error"):
            return Answer(reply, None, from_status(reply.error.code, reply.error.message))
        try:
            if self._descriptors and reply.direct:
                connection = self._descriptors.receive_direct_socket()
                self._direct = DirectSocket(connection, self._on_reply, self._ending.set)
            if self._descriptors and reply.HasField("segment") and not reply.segment.ipc_handle:
                mapping = self._descriptors.receive(reply.segment.id, reply.segment.size)
                return Answer(reply, np.asarray(mapping))
        except Error as error:
            return Answer(reply, None, error)
        return Answer(reply, bytearray())

    def _end(self, cause: Error) -> None:
        if self._direct:
            self._direct.drain()
        self._on_end(cause)

    # The rest is for other threads.

    def cancel(self) -> None:
        self._ending.set()
        if replies := self._replies:
            replies.cancel()

    def join(self) -> None:
        """A write that is stuck in a frozen daemon's socket would hold the reader for ever."""
        self._reader.join(_GRACE_SECONDS)

    def _frames(self) -> Iterator[pb.Request]:
        while parts := self._outbox.get():
            yield from parts

    def _read(self) -> None:
        cause: Error = UnavailableError("it ended the session")
        try:
            for reply in self._replies:
                self._loop.post(functools.partial(self._on_reply, reply))
                # Only the end is still to come, and gRPC's own wait wakes ten times a second.
                if reply.direct and self._replies.add_callback(self._ending.set):
                    self._ending.wait()
        except grpc.RpcError as error:
            cause = from_status(error.code().value[0], error.details())
            error.__traceback__ = None  # The error is the call, and its frames refer to it.
        finally:
            self._loop.post(lambda: self._end(cause))
            self._outbox.put(None)
            self._channel.close()
            # The call's finalizer takes a lock that gRPC's threads may still hold. It must not be
            # left to the interpreter's exit, which ends those threads wherever they are.
            self._replies = None


def _parts(request: pb.Request, data: bytes) -> Iterator[pb.Request]:
    start = 0
    while len(data) - start > _PART_BYTES:
        request.data, request.more = data[start : start + _PART_BYTES], True
        yield request
        request, start = pb.Request(id=request.id), start + _PART_BYTES
    if data:
        request.data = data[start:]
    yield request
