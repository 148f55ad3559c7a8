"""No request crashes a daemon, holds it up, or reaches memory and files that are not its own."""

import contextlib
import itertools
import mmap
import socket
import time

import grpc
import numpy as np
import pytest

import gradkv
from tests.cli.program import PATIENCE, wait_for
from tests.cli.stock_client import CallError, Session, array, pb, tensor

Code = grpc.StatusCode
PAGE = 4096
ONES = np.ones(4, np.float32)


@pytest.fixture
def daemon(serve, address, folder):
    """It has another job, which must be unharmed when the test is over."""
    (folder / "data").mkdir()
    flags = ["--memory-limit", "256MiB", "--data-dir", folder / "data"]
    flags += ["--liveness-timeout", PATIENCE]  # No session here is to end by being slow.
    daemon = serve("--listen", address, "--insecure", *flags)
    with gradkv.connect(daemon.address, job="bystander") as kv:
        kv.init("w", np.arange(5000))
        yield daemon
        assert kv.pull("w").tolist() == list(range(5000))
        assert kv.all_reduce("a", 3) == 3


@contextlib.contextmanager
def sharing(daemon, job):
    """A worker, and a function that gives it a segment of one page: its id, and its memory."""
    descriptors = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with descriptors, Session(daemon.address) as session:
        descriptors.connect(f"{daemon.socket}.fd")
        session.join(job, ticket=descriptors.recv(16))

        def allocate():
            segment = session.call(allocate={"size": PAGE}).segment
            with open(socket.recv_fds(descriptors, 8, 1)[1][0], "r+b") as file:
                with pytest.raises(PermissionError):  # A shorter file would fault in the daemon.
                    file.truncate(0)
                return segment.id, mmap.mmap(file.fileno(), PAGE)

        yield session, allocate


def refusal(session, **fields):
    with pytest.raises(CallError) as error:
        session.call(**fields)
    return error.value.code


def spec(*shape, dtype=pb.DTYPE_FLOAT32):
    return {"tensor": {"dtype": dtype, "shape": shape}}


def test_sizes_that_overflow(daemon):
    with sharing(daemon, "j") as (session, allocate):
        segment, _ = allocate()
        session.call(init_table={"key": "t"}, **spec(4))
        calls = [{"allocate": {"size": size}} for size in (2**63 - 1, 2**63, 2**64 - 1)]
        # Their sizes in bytes wrap around to 0 or to 16, or do so once ids are added.
        for shape in [2**62], [2**62 + 4], [2**32, 2**32], [2**61 // 3 + 1, 4], [2**63 - 1] * 2:
            calls += [
                call | spec(*shape, dtype=dtype) | source
                for call, dtype in [
                    ({"init": {"key": "k"}}, pb.DTYPE_FLOAT32),
                    ({"all_reduce": {"name": "a"}}, pb.DTYPE_FLOAT32),
                    ({"all_reduce": {"name": "a", "weight": 0}}, pb.DTYPE_FLOAT32),
                    ({"gather": {}}, pb.DTYPE_FLOAT32),
                    ({"init_table": {"key": "u"}}, pb.DTYPE_FLOAT32),
                    ({"push_rows": {"key": "t"}}, pb.DTYPE_FLOAT32),
                    ({"pull_rows": {"key": "t"}}, pb.DTYPE_INT64),
                ]
                for source in ({}, {"input": {"segment": segment}})
            ]
        for call in calls:
            assert refusal(session, **call) in (Code.INVALID_ARGUMENT, Code.RESOURCE_EXHAUSTED), (
                call
            )
        assert list(array(session.call(all_reduce={"name": "a"}, **tensor(ONES)))) == [1] * 4


def test_ranges_outside_a_segment(daemon):
    with sharing(daemon, "j") as (session, allocate):
        segment, memory = allocate()
        session.call(init={"key": "w"}, **tensor(ONES))
        for offset in 1, PAGE - 12, PAGE, 2**32, 2**63, 2**64 - 16, 2**64 - 4:
            place = {"segment": segment, "offset": offset}
            for call in (
                {"push": {"key": "w"}, "input": place},
                {"pull": {"key": "w"}, "output": place},
            ):
                assert refusal(session, **call, **spec(4)) == Code.INVALID_ARGUMENT, call
        assert memory[:] == bytes(PAGE)
        session.call(pull={"key": "w"}, output={"segment": segment, "offset": PAGE - 16}, **spec(4))
        assert memory[:] == bytes(PAGE - 16) + ONES.tobytes()


def test_another_sessions_segment_and_a_released_one(daemon):
    with sharing(daemon, "owner") as (owner, allocate), sharing(daemon, "other") as (other, _):
        segment, memory = allocate()
        memory[:16] = ONES.tobytes()
        place = {"segment": segment}
        other.call(init={"key": "w"}, **tensor(2 * ONES))
        for call in [
            {"push": {"key": "w"}, "input": place, **spec(4)},
            {"pull": {"key": "w"}, "output": place, **spec(4)},
            {"release": place},
        ]:
            assert refusal(other, **call) == Code.INVALID_ARGUMENT, call
        read = {"all_reduce": {"name": "a"}, "input": place, **spec(4)}
        assert list(array(owner.call(**read))) == [1] * 4
        owner.call(release=place)
        assert refusal(owner, **read) == Code.INVALID_ARGUMENT


def test_a_ticket_serves_one_session(daemon):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as descriptors:
        descriptors.connect(f"{daemon.socket}.fd")
        ticket = descriptors.recv(16)
        with Session(daemon.address) as owner, Session(daemon.address) as other:
            owner.join("owner", ticket=ticket)
            assert refusal(other, join={"ticket": ticket}) == Code.INVALID_ARGUMENT
            assert owner.call(allocate={"size": PAGE}).segment.size == PAGE


def test_a_write_that_is_cut_off_changes_nothing_and_keeps_no_memory(daemon, address):
    def reserved():
        return int(daemon.status()["memory_reserved"])

    value = np.ones(1 << 20, np.float32)
    with gradkv.connect(daemon.address, keep=True) as kv:
        kv.init("a", value, mode="async")
    for call in {"push": {"key": "a"}}, {"init": {"key": "b", "rule": {"mode": pb.MODE_ASYNC}}}:
        wait_for(lambda: int(daemon.status()["connections"]) == 1, "the last session to end")
        before = reserved()
        with Session(address) as session:
            session.join(rank=None, world_size=0)
            part = pb.Request(id=9, **call, **spec(1 << 20), data=bytes([1]) * PAGE, more=True)
            session.send_bytes(part.SerializeToString())
            wait_for(lambda before=before: reserved() > before, "the write to begin")
        wait_for(lambda before=before: reserved() <= before, "its memory to return")
    with gradkv.connect(daemon.address, reader=True) as kv:
        assert [info.key for info in kv.keys()] == ["a"]
        assert np.array_equal(kv.pull("a"), value)


def test_connections_that_stall_or_speak_something_else(daemon, address):
    host, port = address.split(":")
    with contextlib.ExitStack() as stack:
        for words in [b"", b"PRI * HTTP/2.0\r\n", b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 999] * 8:
            stack.enter_context(socket.create_connection((host, port))).sendall(words)
        with gradkv.connect(address) as kv:
            assert kv.all_reduce("a", 2) == 2


def test_a_reader_that_stops_reading_is_not_read_either(daemon, address):
    # Each reply has 60 kB. An unknown field makes each request fill the way there as quickly.
    total, sent = 6000, 0
    padding = b"\xc2\x3e\x80\x80\x02" + bytes(1 << 15)

    def requests():
        nonlocal sent
        yield pb.Request(id=1, join={}).SerializeToString()
        while sent < total:
            sent += 1
            yield pb.Request(id=1 + sent, list_keys={}).SerializeToString() + padding
        yield pb.Request(id=2 + sent, close={}).SerializeToString()

    def has_stalled():
        before = sent
        time.sleep(0.5)
        return sent == before > 0

    options = [("grpc.enable_http_proxy", 0)]
    with gradkv.connect(daemon.address) as kv, grpc.insecure_channel(address, options) as channel:
        kv.init([f"{number:01000}" for number in range(60)], [0] * 60)
        rpc = channel.stream_stream("/gradkv.v1.Store/Session", None, pb.Reply.FromString)
        replies = rpc(requests(), timeout=2 * PATIENCE)
        wait_for(has_stalled, "the daemon to stop reading")
        assert sent < total
        assert kv.all_reduce("a", 2) == 2
        total = sent + 10
        assert sum(len(reply.keys) for reply in replies) == 60 * sent


def test_unread_pulls_do_not_starve_the_workers(daemon, address):
    value = np.zeros(2 << 20)  # Twenty versions of it are above the memory limit.
    with gradkv.connect(daemon.address) as kv, Session(address) as session:
        kv.init("w", value)
        session.join(rank=None, world_size=0)
        for number in range(20):
            session.send(pull={"key": "w"})
            assert kv.push_pull("w", value + number, value.copy())[-1] == number
        status = daemon.status()
        assert int(status["memory_reserved"]) <= int(status["memory_limit"])


def test_paths_outside_the_data_folder(daemon, folder):
    data, beside = folder / "data", folder / "data2"
    with gradkv.connect(daemon.address) as kv:
        kv.init("../../key", 1)
        kv.save("run")
        (data / "run").rename(beside)
        (data / "link").symlink_to(beside)
        before = sorted(folder.rglob("*"))
        outside = ["../data2", "a/../../data2", beside, data / "../data2", "link", "link/deeper"]
        for path, call in itertools.product(outside, [kv.save, kv.load]):
            with pytest.raises(gradkv.InvalidArgumentError, match="--data-dir"):
                call(path)
    for path in outside:
        with pytest.raises(gradkv.InvalidArgumentError, match="--data-dir"):
            gradkv.connect(daemon.address, job="e", elastic=True, checkpoint=path)
    assert sorted(folder.rglob("*")) == before
