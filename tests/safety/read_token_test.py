"""The read-only token lets an evaluator see a job, and change nothing."""

import grpc
import numpy as np
import pytest

import gradkv
from tests.cli.program import PATIENCE, wait_for
from tests.cli.stock_client import CallError, Session, pb, tensor
from tests.monitoring.rpcs import status
from tests.safety.clients import SIZE, assert_outcome

Code = grpc.StatusCode
READ = "only looking"
ROW = np.ones((1, 2), np.float32)
IDS = np.array([5])
ASYNC = {"mode": pb.MODE_ASYNC}

READS = {
    "pull": {"pull": {"key": "a"}},
    "list_keys": {"list_keys": {}},
    "snapshot": {"snapshot": {}},
    "pull_rows": {"pull_rows": {"key": "t"}, **tensor(IDS)},
    "export_rows": {"export_rows": {"key": "t"}},
    "close": {"close": {}},
}
# No reader may make the OTHERS. One with the full token may make these in a kept job.
WRITES = {
    "init": {"init": {"key": "new", "rule": ASYNC}, **tensor(ROW)},
    "push": {"push": {"key": "a"}, **tensor(ROW)},
    "push_pull": {"push_pull": {"key": "a"}, **tensor(ROW)},
    "set_optimizer": {"set_optimizer": {"key": "a", "optimizer": {"sgd": {"lr": 1}}}},
    "init_table": {"init_table": {"key": "u", "rule": ASYNC}, **tensor(ROW[0]), "data": b""},
    "push_rows": {"push_rows": {"key": "t"}, **tensor(ROW), "data": IDS.tobytes() + ROW.tobytes()},
    "delete_rows": {"delete_rows": {"key": "t"}, **tensor(IDS)},
}
OTHERS = {field.name for field in pb.Request.DESCRIPTOR.oneofs_by_name["call"].fields}
OTHERS -= {*READS, *WRITES, "join"}


@pytest.fixture
def daemon(serve, address, token, read_token, folder):
    flags = ["--token-file", token, "--read-token-file", read_token, "--data-dir", folder]
    return with_a_kept_job(serve("--listen", address, *flags))


def with_a_kept_job(daemon):
    with gradkv.connect(daemon.address, keep=True) as kv:
        kv.init("w", np.full(SIZE, 7, np.float32), mode="async")
        kv.init("s", ROW)
        kv.init("a", ROW, mode="async", optimizer=gradkv.Sgd(0.5))
        kv.init_table("t", 2, mode="async")
        kv.push_rows("t", IDS, ROW)
    wait_for(lambda: daemon.status()["jobs"][0]["state"] == "STATE_KEPT", "the job to be kept")
    return daemon


def contents(daemon):
    with gradkv.connect(daemon.address, reader=True) as kv:
        return kv.keys(), kv.pull("a").tolist(), kv.pull_rows("t", IDS).tolist()


def reader(address, secret):
    return Session(address, secret).join(rank=None, world_size=0)


def test_every_kind_of_call(daemon, address):
    before = contents(daemon)
    with reader(address, READ) as session:
        for kind, fields in (WRITES | {kind: {kind: {}} for kind in OTHERS}).items():
            with pytest.raises(CallError) as error:
                session.call(**fields)
            assert kind in OTHERS or error.value.code == Code.PERMISSION_DENIED, kind
        for fields in READS.values():
            session.call(**fields)
    assert contents(daemon) == before


def test_the_full_token_can_make_those_writes(daemon, address):
    with reader(address, "open sesame") as session:
        for fields in WRITES.values():
            session.call(**fields)
        assert [info.key for info in session.call(list_keys={}).keys] == ["a", "new", *"stuw"]


@pytest.mark.parametrize(
    ("method", "message", "with_read_token"),
    [
        ("Store/Hello", b"", Code.OK),
        ("Store/GetStatus", b"", Code.OK),
        ("Store/DropJob", pb.DropJobRequest(job="default").SerializeToString(), None),
        ("Store/Probe", b"", None),
        ("peer.Peer/Link", b"", None),
        ("peer.Coordinator/Attend", b"", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_rpc(daemon, address, method, message, with_read_token):
    def code(*metadata):
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            rpc = channel.unary_unary(f"/gradkv.v1.{method}")
            return rpc.future(message, timeout=PATIENCE, metadata=metadata).code()

    assert code() == Code.UNAUTHENTICATED
    assert code(("authorization", f"Bearer {READ}s")) == Code.UNAUTHENTICATED
    assert code(("authorization", f"Bearer {READ}")) == (with_read_token or Code.PERMISSION_DENIED)
    assert [job["state"] for job in daemon.status()["jobs"]] == ["STATE_KEPT"]


def test_what_the_clients_say(client, daemon, address, read_token):
    assert client(address, "reader", token_file=read_token) == "OK: 7"
    for role in "writer", "worker", "elastic":
        job = "default" if role == "writer" else "new"
        outcome = client(address, role, token_file=read_token, job=job)
        assert_outcome(outcome, "PERMISSION_DENIED", "read-only")
    assert [job["name"] for job in daemon.status()["jobs"]] == ["default"]


def test_under_mutual_tls_it_needs_no_certificate(client, serve, address, authority, read_token):
    with_a_kept_job(serve("--listen", address, "--read-token-file", read_token, *authority.flags))
    options = {"token_file": read_token, "tls_ca": authority.ca}
    assert client(address, "reader", **options) == "OK: 7"
    assert_outcome(client(address, "writer", **options), "PERMISSION_DENIED")
    assert_outcome(client(address, "reader", tls_ca=authority.ca), "UNAUTHENTICATED")


def test_its_requests_cannot_take_the_jobs_memory(serve, address, token, read_token):
    flags = ["--token-file", token, "--read-token-file", read_token, "--memory-limit", "64MiB"]
    daemon = serve("--listen", address, *flags)
    with gradkv.connect(daemon.address) as kv, reader(address, READ) as session:
        kv.init("w", ROW)
        with pytest.raises(CallError, match="a quarter of the memory"):
            session.call(pull_rows={"key": "t"}, **tensor(np.zeros(3 << 20, np.int64)))
        # The first waits, and keeps 9 MiB of padding.
        padded = {"snapshot": {"newer_than": 9}, "tensor": {"shape": [1] * (9 << 17)}}
        session.send(**padded)
        with pytest.raises(CallError, match="a quarter of the memory"):
            session.call(**padded)


def test_a_reader_that_dies_while_it_waits_frees_its_connection(serve):
    daemon = serve()
    with gradkv.connect(daemon.address) as kv:
        kv.init("w", ROW)
        with reader(daemon.address, None) as session:
            session.send(snapshot={"newer_than": 9})
            wait_for(lambda: status(daemon, waits=True).jobs[0].waits, "the snapshot to wait")
        wait_for(lambda: int(daemon.status()["connections"]) == 1, "the reader to be gone")
