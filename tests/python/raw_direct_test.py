"""The daemon's side of the direct socket, with a client that writes the frames by hand."""

import contextlib
import queue
import select

import grpc
import numpy as np
import pytest

import gradkv
from gradkv._descriptors import DescriptorSocket
from gradkv.v1 import gradkv_pb2 as pb
from tests.cli.program import PATIENCE
from tests.python import jobs

LIST_KEYS = pb.Request(id=7, list_keys={})


def frame(request):
    return request.ByteSize().to_bytes(4, "little") + request.SerializeToString()


class RawSession:
    def __init__(self, daemon, with_ticket=True, **join):
        self.descriptors = DescriptorSocket(str(daemon.socket), PATIENCE)
        self.channel = grpc.insecure_channel(daemon.address)
        self.requests = queue.SimpleQueue()
        self.replies = self.channel.stream_stream(
            "/gradkv.v1.Store/Session", pb.Request.SerializeToString, pb.Reply.FromString
        )(iter(self.requests.get, None), timeout=PATIENCE)
        ticket = self.descriptors.ticket if with_ticket else None
        join = {"job": jobs.new_job(), "rank": 0, "world_size": 1} | join
        self.requests.put(pb.Request(id=1, join=pb.Join(direct=True, ticket=ticket, **join)))
        self.socket = None

    def await_join(self):
        reply = next(self.replies)
        assert not reply.HasField("error"), reply
        if reply.direct:
            self.socket = self.descriptors.receive_direct_socket()
            self.socket.settimeout(PATIENCE)
        return self

    def read(self):
        return pb.Reply.FromString(self._read(int.from_bytes(self._read(4), "little")))

    def _read(self, size):
        data = b""
        while len(data) < size:
            data += (piece := self.socket.recv(size - len(data)))
            assert piece, "the daemon closed the socket"
        return data

    def close(self):
        self.requests.put(None)
        self.channel.close()
        self.descriptors.close()
        if self.socket:
            self.socket.close()


@pytest.fixture
def raw():
    with contextlib.ExitStack() as sessions:
        yield lambda *a, **k: sessions.enter_context(contextlib.closing(RawSession(*a, **k)))


@pytest.mark.parametrize(
    "data", [(2**24 + 1).to_bytes(4, "little"), b"\3\0\0\0\xff\xff\xff"], ids=["large", "garbled"]
)
def test_a_bad_frame_ends_only_its_session(raw, cluster, kv, data):
    session = raw(cluster[0]).await_join()
    session.socket.sendall(data)
    assert session.replies.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert kv.all_reduce("a", 3) == 3


def test_a_frame_may_come_byte_by_byte(raw, cluster):
    session = raw(cluster[0]).await_join()
    tensor = {"dtype": pb.DTYPE_INT32, "shape": [2]}
    for byte in frame(pb.Request(id=2, tensor=tensor, data=b"12345678", all_reduce={"name": "a"})):
        session.socket.sendall(bytes([byte]))
    reply = session.read()
    assert (reply.id, reply.data) == (2, b"12345678")


def test_closing_the_socket_alone_loses_the_worker(raw, cluster):
    job = {"job": jobs.new_job(), "world_size": 2}
    session = raw(cluster[0], **job)
    kv = gradkv.connect(cluster[0].address, rank=1, **job)
    session.await_join().socket.close()
    with pytest.raises(gradkv.UnavailableError, match="lost rank 0"), kv:
        kv.barrier()
    assert session.replies.code() != grpc.StatusCode.DEADLINE_EXCEEDED


def test_only_a_client_that_leaves_much_unread_is_cut_off(raw, serve):
    daemon = serve("--liveness-timeout", 2)
    with gradkv.connect(daemon.address, job="j") as kv:
        kv.init("k", np.zeros(500))  # Small enough to go in the reply.
        modest, greedy = (raw(daemon, job="j", rank=None).await_join() for _ in range(2))
        for session, count in (modest, 500), (greedy, 2000):
            pulls = (pb.Request(id=2 + number, pull={"key": "k"}) for number in range(count))
            session.socket.sendall(b"".join(map(frame, pulls)))
            assert select.select([session.socket], [], [], PATIENCE)[0]
        assert "unread" in greedy.replies.details()
        assert [len(modest.read().data) for _ in range(500)] == [4000] * 500
        modest.socket.sendall(frame(LIST_KEYS))
        assert [info.key for info in modest.read().keys] == ["k"]


def test_without_a_ticket_the_session_stays_on_grpc(raw, cluster):
    session = raw(cluster[0], with_ticket=False).await_join()
    assert session.socket is None
    session.requests.put(LIST_KEYS)
    assert next(session.replies).id == LIST_KEYS.id
