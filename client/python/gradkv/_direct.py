"""The plain socket that takes over a session's requests and replies from gRPC."""

import asyncio
import collections
import contextlib
import socket
import time
from collections.abc import Callable, Iterator

from gradkv.v1 import gradkv_pb2 as pb

_SIZE_BYTES = 4
_BATCH_BYTES = 1 << 18  # More than a socket holds.
_LONGEST_HOLD_SECONDS = 0.0005


class DirectSocket:
    """Only for the loop's thread, which no interrupt reaches and which this never blocks."""

    def __init__(
        self,
        connection: socket.socket,
        on_reply: Callable[[pb.Reply], object],
        on_end: Callable[[], object],
    ) -> None:
        self._socket = connection
        self._on_reply = on_reply
        self._on_end = on_end
        self._queued: collections.deque[Iterator[pb.Request]] = collections.deque()
        self._unwritten = bytearray()
        self._held_until: float | None = None
        self._is_full = False
        self._is_open = True
        self._buffer = memoryview(bytearray(_BATCH_BYTES))
        self._unparsed = bytearray()
        self._events = asyncio.get_running_loop()
        connection.setblocking(False)
        self._events.add_reader(connection, self._read)

    def send(self, parts: Iterator[pb.Request]) -> None:
        self._queued.append(parts)
        if self._held_until is None:
            self._flush()
        elif time.monotonic() > self._held_until:
            self._flush()
            if self._receive():  # The daemon cuts off a client that leaves much unread for long.
                self._events.call_soon(self._deliver)
            self._held_until = time.monotonic() + _LONGEST_HOLD_SECONDS

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Requests share a write, unless they take so long to make that the daemon would idle."""
        self._held_until = time.monotonic() + _LONGEST_HOLD_SECONDS
        try:
            yield
        finally:
            self._held_until = None
            self._flush()

    def drain(self) -> None:
        """Delivers the replies that have arrived."""
        while self._is_open and self._read():
            pass

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._events.remove_reader(self._socket)
            self._events.remove_writer(self._socket)
            self._socket.close()
            for kept in self._queued, self._unwritten, self._unparsed:
                kept.clear()

    def _flush(self) -> None:
        while not self._is_full and self._serialize():
            try:
                written = self._socket.send(self._unwritten, socket.MSG_NOSIGNAL)
            except BlockingIOError:
                self._is_full = True
                self._events.add_writer(self._socket, self._on_room)
            except OSError:  # The session is over, but its last replies may be unread.
                self._queued.clear()
                self._unwritten.clear()
            else:
                del self._unwritten[:written]

    def _on_room(self) -> None:
        self._events.remove_writer(self._socket)
        self._is_full = False
        self._flush()

    def _serialize(self) -> bool:
        """Keeps only a little ahead of the socket. Returns whether there is anything to write."""
        while self._queued and len(self._unwritten) < _BATCH_BYTES:
            if (part := next(self._queued[0], None)) is None:
                self._queued.popleft()
            else:
                frame = part.SerializeToString()
                self._unwritten += len(frame).to_bytes(_SIZE_BYTES, "little") + frame
        return bool(self._unwritten)

    def _read(self) -> bool:
        """Returns whether anything came."""
        count = self._receive()
        self._deliver()
        if count == 0:
            self.close()
            self._on_end()
        return bool(count)

    def _receive(self) -> int | None:
        """How many bytes came: 0 at the end, and None if there are none yet."""
        try:
            count = self._socket.recv_into(self._buffer)
        except BlockingIOError:
            return None
        except OSError:
            return 0
        self._unparsed += self._buffer[:count]
        return count

    def _deliver(self) -> None:
        unparsed = self._unparsed
        while len(unparsed) >= (end := _SIZE_BYTES + _size_at_start(unparsed)):
            reply = pb.Reply.FromString(bytes(unparsed[_SIZE_BYTES:end]))
            del unparsed[:end]
            self._on_reply(reply)


def _size_at_start(data: bytearray) -> int:
    return int.from_bytes(data[:_SIZE_BYTES], "little")
