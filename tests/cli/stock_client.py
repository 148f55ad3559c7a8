"""A client made of nothing but the public .proto and stock grpcio."""

import itertools
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from tests.cli.gradkv.v1 import gradkv_pb2 as pb

from tests.cli.program import PATIENCE

PART = 1 << 20


class CallError(Exception):
    def __init__(self, error):
        super().__init__(error.message)
        self.code = next(code for code in grpc.StatusCode if code.value[0] == error.code)


def tensor(array):
    """The fields of a request that carries the array."""
    dtype = pb.DType.Value(f"DTYPE_{array.dtype.name.upper()}")
    return {"tensor": {"dtype": dtype, "shape": array.shape}, "data": array.tobytes()}


def array(reply):
    (spec,) = reply.tensors
    dtype = pb.DType.Name(spec.dtype).removeprefix("DTYPE_").lower()
    return np.frombuffer(reply.data, dtype).reshape(spec.shape)


class Session:
    """Has one call in flight at a time."""

    def __init__(self, address, token=None):
        self._channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self._ids = itertools.count(1)
        self._requests = queue.Queue()
        self._replies = self._channel.stream_stream(
            "/gradkv.v1.Store/Session", response_deserializer=pb.Reply.FromString
        )(
            iter(self._requests.get, None),
            timeout=PATIENCE,
            metadata=[("authorization", f"Bearer {token}")] if token else [],
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._requests.put(None)
        self._channel.close()
        # At the interpreter's exit, its finalizer could wait for a lock of a thread that is gone.
        self._replies = None

    def send_bytes(self, message):
        self._requests.put(message)

    def send(self, data=b"", **fields):
        number = next(self._ids)
        for start in range(0, max(len(data), 1), PART):
            part = {"data": data[start : start + PART], "more": start + PART < len(data)}
            request = pb.Request(id=number, **part, **(fields if start == 0 else {}))
            self.send_bytes(request.SerializeToString())

    def receive(self):
        reply = part = next(self._replies)
        data = [part.data]
        while part.more:
            part = next(self._replies)
            assert part.id == reply.id
            data.append(part.data)
        reply.data = b"".join(data)
        if reply.HasField("error"):
            raise CallError(reply.error)
        return reply

    def call(self, **fields):
        self.send(**fields)
        return self.receive()

    def join(self, job="default", rank=0, world_size=1, **fields):
        self.call(join={"job": job, "rank": rank, "world_size": world_size, **fields})
        return self


def together(sessions, fields_of_rank):
    """One collective call. Returns the replies in order of rank."""
    for rank, session in enumerate(sessions):
        session.send(**fields_of_rank(rank))
    # All at once: a worker is lost if its reply lies unread for the liveness timeout.
    with ThreadPoolExecutor(len(sessions)) as readers:
        return list(readers.map(Session.receive, sessions))
