"""The public .proto is all that a client needs."""

import grpc
import numpy as np
import pytest

from tests.cli.stock_client import CallError, Session, array, pb, tensor, together

Code = grpc.StatusCode
ONES = np.ones(4, np.float32)


def test_synchronous_round_of_a_large_tensor_on_two_hosts(serve, token):
    tcp = ("--listen", "127.0.0.1:0", "--token-file", token)
    first = serve(*tcp).status()["self"]["address"]
    second = serve(*tcp, "--coordinator", first).status()["self"]["address"]
    start, *gradients = np.random.default_rng(0).integers(-99, 99, (3, 1200, 1200)).astype("f4")
    assert start.nbytes > 4 << 20
    rule = {"reduce": pb.REDUCE_MEAN, "sgd": {"lr": 0.5}}
    weights = [1, 3]

    with Session(first, "open sesame") as a, Session(second, "open sesame") as b:
        together([a, b], lambda rank: {"join": {"rank": rank, "world_size": 2}})
        together([a, b], lambda rank: {"init": {"key": "w", "rule": rule}, **tensor(start + rank)})
        pushes = together(
            [a, b],
            lambda rank: {"push": {"key": "w", "weight": weights[rank]}, **tensor(gradients[rank])},
        )
        pulls = together([a, b], lambda rank: {"pull": {"key": "w"}})
        together([a, b], lambda rank: {"close": {}})

    assert [(reply.round, reply.weight) for reply in pushes] == [(1, 4), (1, 4)]
    for reply in pulls:
        expected = start - 0.5 * np.average(gradients, axis=0, weights=weights)
        np.testing.assert_array_equal(array(reply), expected)


@pytest.mark.parametrize("secret", [None, "open barley", "open sesam"])
def test_session_needs_the_token(serve, token, secret):
    address = serve("--listen", "127.0.0.1:0", "--token-file", token).status()["self"]["address"]
    with Session(address, secret) as stranger, pytest.raises(grpc.RpcError) as error:
        stranger.join()
    assert error.value.code() == Code.UNAUTHENTICATED


def spec(*shape, dtype=pb.DTYPE_FLOAT32):
    return {"tensor": {"dtype": dtype, "shape": shape}}


def push(**fields):
    return {"push": {"key": "w", **fields}, **tensor(ONES)}


def init(key="new", **rule):
    return {"init": {"key": key, "rule": rule}, **tensor(ONES)}


MALFORMED = {
    "no call": {},
    "no tensor": {"push": {"key": "w"}},
    "too few bytes": push() | {"data": bytes(15)},
    "too many bytes": push() | {"data": bytes(17)},
    "other shape": push() | spec(2, 2),
    "other dtype": push() | spec(4, dtype=pb.DTYPE_INT32),
    "negative weight": push(weight=-1),
    "nan weight": push(weight=float("nan")),
    "negative timeout": push() | {"timeout_seconds": -1},
    "nan timeout": push() | {"timeout_seconds": float("nan")},
    "unknown segment": push() | {"data": b"", "input": {"segment": 7}},
    "no dtype": init() | spec(4, dtype=0),
    "unknown dtype": init() | spec(4, dtype=99),
    "negative dimension": init() | spec(-4),
    "overflowing shape": init() | spec(1 << 62, 4) | {"data": b""},
    "too many dimensions": init() | spec(4, *[1] * 32),
    "empty name": init(""),
    "long name": init("k" * 1025),
    "unknown reduction": init(reduce=9),
    "mean of integers": init(reduce=pb.REDUCE_MEAN) | spec(4, dtype=pb.DTYPE_INT32),
    "nan learning rate": init(sgd={"lr": float("nan")}),
    "root outside the job": {"broadcast": {"root": 1}, **tensor(ONES)},
    "empty batch plan": {"get_batch": {"name": "train"}},
    "negative step": {
        "get_batch": {"name": "t", "plan": {"size": 4, "global_batch": 2}, "step": -1}
    },
}


@pytest.mark.parametrize("fields", MALFORMED.values(), ids=MALFORMED)
def test_malformed_call_fails_alone(serve, fields):
    with Session(serve().address) as worker:
        worker.join().call(**init("w"))
        with pytest.raises(CallError) as error:
            worker.call(**fields)
        assert error.value.code == Code.INVALID_ARGUMENT, error.value
        reply = worker.call(push_pull={"key": "w"}, **tensor(2 * ONES))
        assert (reply.round, list(array(reply))) == (1, [2, 2, 2, 2])
        assert [info.key for info in worker.call(list_keys={}).keys] == ["w"]


def request(**fields):
    return pb.Request(id=1, **fields).SerializeToString()


BAD_OPENINGS = {
    "not a request": b"\xff" * 9,
    "call before join": request(barrier={}),
    "rank outside the world": request(join={"rank": 2, "world_size": 2}),
    "negative rank": request(join={"rank": -1, "world_size": 2}),
    "huge world": request(join={"rank": 0, "world_size": 1 << 30}),
    "made-up ticket": request(join={"rank": 0, "world_size": 1, "ticket": bytes(16)}),
    "message over 16 MiB": request(join={}, data=bytes(17 << 20)),
}


@pytest.mark.parametrize("message", BAD_OPENINGS.values(), ids=BAD_OPENINGS)
def test_bad_opening_leaves_other_jobs_running(serve, message):
    daemon = serve()
    with Session(daemon.address) as worker, Session(daemon.address) as confused:
        worker.join("other")
        confused.send_bytes(message)
        with pytest.raises((CallError, grpc.RpcError, StopIteration)) as error:
            confused.receive()
        assert "Deadline Exceeded" not in str(error.value)
        assert worker.call(barrier={}).round == 1


def test_stream_cut_inside_a_tensor_names_the_rank(serve):
    daemon = serve()
    with Session(daemon.address) as survivor:
        with Session(daemon.address) as quitter:
            together([survivor, quitter], lambda rank: {"join": {"rank": rank, "world_size": 2}})
            survivor.send(all_reduce={"name": "x"}, **tensor(ONES))
            quitter.send_bytes(request(all_reduce={"name": "x"}, **spec(4), data=b"1", more=True))
        with pytest.raises(CallError, match="rank 1") as error:
            survivor.receive()
    assert error.value.code == Code.UNAVAILABLE
