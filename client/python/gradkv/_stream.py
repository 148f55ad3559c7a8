"""The frames of one Session RPC."""

import dataclasses
import queue
import threading
from collections.abc import Callable, Iterator

import grpc
import numpy as np

from gradkv._channel import metadata, open_channel
from gradkv._descriptors import DescriptorSocket
from gradkv._errors import Error, from_status
from gradkv._settings import Settings
from gradkv._tensors import Array
from gradkv.v1 import gradkv_pb2 as pb

_PART_BYTES = 1 << 20
_GRACE_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class Answer:
    reply: pb.Reply
    payload: Array | None  # The bytes of the reply's segment, or of its data. None after an error.
    error: Error | None = None

    @property
    def data(self) -> Array:
        assert self.payload is not None
        return self.payload


class Stream:
    """No caller waits for the network: gRPC's thread writes, and one of this class reads."""

    def __init__(
        self,
        settings: Settings,
        liveness: float,
        descriptors: DescriptorSocket | None,
        on_answer: Callable[[Answer], object],
        on_end: Callable[[str], object],
    ) -> None:
        self._descriptors = descriptors
        self._on_answer = on_answer
        self._on_end = on_end
        self._outbox: queue.SimpleQueue[tuple[pb.Request, bytes] | None] = queue.SimpleQueue()
        self._channel = open_channel(settings, liveness)
        self._replies = self._channel.stream_stream(
            "/gradkv.v1.Store/Session",
            request_serializer=pb.Request.SerializeToString,
            response_deserializer=pb.Reply.FromString,
        )(self._frames(), metadata=metadata(settings))
        self._reader = threading.Thread(target=self._read, name="gradkv reader", daemon=True)
        self._reader.start()

    def send(self, request: pb.Request, data: bytes) -> None:
        self._outbox.put((request, data))

    def cancel(self) -> None:
        if replies := self._replies:
            replies.cancel()

    def join(self) -> None:
        """A write that is stuck in a frozen daemon's socket would hold the reader for ever."""
        self._reader.join(_GRACE_SECONDS)

    def _frames(self) -> Iterator[pb.Request]:
        while item := self._outbox.get():
            yield from _parts(*item)
            del item

    def _read(self) -> None:
        cause = "it ended the session"
        try:
            for reply in self._replies:
                self._on_answer(self._complete(reply))
        except grpc.RpcError as error:
            cause = error.details()
            error.__traceback__ = None  # The error is the call, and its frames refer to it.
        finally:
            self._on_end(cause)
            self._outbox.put(None)
            if self._descriptors:
                self._descriptors.close()
            self._channel.close()
            # The call's finalizer takes a lock that gRPC's threads may still hold. It must not be
            # left to the interpreter's exit, which ends those threads wherever they are.
            self._replies = None

    def _complete(self, reply: pb.Reply) -> Answer:
        parts, part = [reply.data], reply
        while part.more:
            part = next(self._replies)
            parts.append(part.data)
            reply.keys.extend(part.keys)
        if reply.HasField("error"):
            return Answer(reply, None, from_status(reply.error.code, reply.error.message))
        if not (self._descriptors and reply.HasField("segment")) or reply.segment.ipc_handle:
            return Answer(reply, np.frombuffer(b"".join(parts), np.uint8))
        try:
            mapping = self._descriptors.receive(reply.segment.id, reply.segment.size)
        except Error as error:
            return Answer(reply, None, error)
        return Answer(reply, np.asarray(mapping))


def _parts(request: pb.Request, data: bytes) -> Iterator[pb.Request]:
    for start in range(0, max(len(data), 1), _PART_BYTES):
        request.data = data[start : start + _PART_BYTES]
        request.more = start + _PART_BYTES < len(data)
        yield request
        request = pb.Request(id=request.id)
