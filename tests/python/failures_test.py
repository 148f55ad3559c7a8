"""Refused calls, failed jobs, and the ways in which a client ends."""

import signal
import threading

import numpy as np
import pytest

import gradkv
from tests.cli.program import wait_for
from tests.python import jobs

X = np.ones(3)


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda kv: kv.push("k", np.ones(4)), r"the key is float64\[3\], but .* float64\[4\]"),
        (lambda kv: kv.push(["k", "k"], [X, X]), '"k" is in the list twice'),
        (lambda kv: kv.push(["k"], [X, X]), "1 keys needs a list of as many"),
        (lambda kv: kv.push(["k"], np.ones((1, 3))), "needs a list"),
        (lambda kv: kv.push("k", X, weight=-1), "weight must be"),
        (lambda kv: kv.push("k", X, weight=float("nan")), "weight must be"),
        (lambda kv: kv.push("k", X, timeout="1"), "timeout must be"),
        (lambda kv: kv.push("", X), "a key must be"),
        (lambda kv: kv.push(1.5, X), "a key must be"),
        (lambda kv: kv.push(True, X), "a key must be"),
        (lambda kv: kv.push("\ud800", X), "a key must be"),
        (lambda kv: kv.push("é" * 513, X), "1024 UTF-8 bytes"),
        (lambda kv: kv.push_pull("k", X, out=np.ones(2)), r"out is float64\[2\]"),
        (lambda kv: kv.pull("k", out=np.ones(5000)), r"the key is float64\[3\]"),
        (lambda kv: kv.pull("k", out=1.0), "out must be an array that can be written"),
        (lambda kv: kv.init("k", np.ones(4)), r"float64\[4\]"),
        (lambda kv: kv.init("n", 1, reduce="mean"), "int64|integer"),
        (lambda kv: kv.init("n", X, reduce="max"), 'reduce must be one of "sum", "mean"'),
        (lambda kv: kv.init("n", X, optimizer="sgd"), "optimizer must be"),
        (lambda kv: kv.init("n", X, optimizer=gradkv.Sgd(None)), "lr must be"),
        (lambda kv: kv.broadcast(X, root=1), "root must be a whole number from 0 to 0"),
        (lambda kv: kv.broadcast(), "not NoneType"),
        (lambda kv: kv.empty((2, -1)), "shape must be"),
    ],
)
def test_a_bad_call_fails_alone(kv, call, phrase):
    kv.init("k", X)
    with pytest.raises(gradkv.InvalidArgumentError, match=phrase):
        call(kv)
    assert [(info.key, info.round) for info in kv.keys()] == [("k", 0)]
    assert kv.push_pull("k", 2 * X).tolist() == [2, 2, 2]


def test_a_list_with_an_unknown_key_is_not_sent_in_part(kv):
    kv.init("k", X)
    for call in (lambda keys: kv.push(keys, [X, X]), kv.delete, kv.pull):
        with pytest.raises(gradkv.NotFoundError, match='"typo"'):
            call(["k", "typo"])
    assert [(info.key, info.round) for info in kv.keys()] == [("k", 0)]


def test_a_pull_reports_a_refused_push_once(kv):
    kv.init("k", X)
    kv.leave()
    kv.push("k", 2 * X)
    with pytest.raises(gradkv.FailedPreconditionError, match=r"its latest push failed.*has left"):
        kv.pull("k")
    assert kv.pull("k").tolist() == [1, 1, 1]
    assert isinstance(kv.push("k", X).exception(), gradkv.FailedPreconditionError)
    assert kv.pull("k").tolist() == [1, 1, 1]


def test_close_reports_the_first_failure_that_nobody_saw(kv):
    kv.pull_async("seen").exception()
    kv.pull_async("first")
    kv.pull_async("second")
    with pytest.raises(gradkv.NotFoundError, match='"first"'):
        kv.close()
    kv.close()
    for call in (kv.barrier, kv.keys_async, lambda: kv.empty(1)):
        with pytest.raises(gradkv.FailedPreconditionError, match="the client is closed"):
            call()


def test_close_flushes(pair):
    for kv in pair:
        kv.init("k", X)
    pushed, closed = pair[0].push("k", X), pair[0].close_async()
    assert pair[1].push_pull("k", X).tolist() == [2, 2, 2]
    assert closed.result() is None
    assert pushed.done()


def test_a_timeout_names_the_missing_rank_and_ends_the_job(pair):
    with pytest.raises(gradkv.DeadlineExceededError, match=r'"a", round 1.*rank 1'):
        pair[0].all_reduce("a", 1, timeout=0.1)
    with pytest.raises(gradkv.DeadlineExceededError):
        pair[1].barrier()
    with pytest.raises(gradkv.DeadlineExceededError):
        pair[1].close()


def test_a_close_that_outruns_its_caller_raises_the_jobs_failure(pair, monkeypatch):
    with pytest.raises(gradkv.DeadlineExceededError):
        pair[0].barrier(timeout=0.1)
    loop = pair[0]._connection.loop
    post = loop.post

    def post_and_lag(action):
        if threading.current_thread() is not threading.main_thread():
            return post(action)
        post(action)
        loop.join()
        return False  # As `post` does once the loop has stopped.

    monkeypatch.setattr(loop, "post", post_and_lag)
    with pytest.raises(gradkv.DeadlineExceededError):
        pair[0].close()


def test_shapes_that_differ_abort(run):
    with pytest.raises(gradkv.AbortedError, match="rank"):
        run(2, lambda kv: kv.all_reduce("a", np.ones(1 + kv.rank)))


@pytest.mark.parametrize("error", [KeyError("mine"), SystemExit(3), KeyboardInterrupt()])
def test_an_exception_leaves_the_block_at_once_and_fails_the_job(pair, error):
    never = pair[0].barrier_async(name="never")
    with pytest.raises(type(error)) as raised, pair[0]:
        raise error
    assert raised.value is error
    assert never.done()
    with pytest.raises(gradkv.UnavailableError, match="lost rank 0"):
        pair[1].barrier()


def test_a_successful_exit_closes(pair):
    with pytest.raises(SystemExit), pair[0]:
        raise SystemExit(0)
    with pytest.raises(gradkv.AbortedError, match="closed"):
        pair[1].barrier()


@pytest.mark.parametrize(
    ("blow", "size"), [(signal.SIGKILL, 1), (signal.SIGSTOP, 1), (signal.SIGSTOP, 8_000_000)]
)
def test_a_lost_daemon(serve, address, blow, size):
    daemon = serve("--listen", address, "--insecure", "--liveness-timeout", 2)
    with jobs.clients([address], 2) as (kv, _):
        pending = kv.barrier_async()
        daemon.process.send_signal(blow)
        with pytest.raises(gradkv.UnavailableError, match=f"rank 0 lost its daemon at {address}"):
            kv.all_reduce("a", np.ones(size))
        assert 'barrier of "barrier", round 1' in str(pending.exception())


def test_the_memory_limit_refuses_a_call_and_freed_memory_returns(serve):
    daemon = serve("--memory-limit", "16MiB")
    with gradkv.connect(daemon.address) as kv:
        idle = daemon.status().get("memory_reserved")
        with pytest.raises(gradkv.ResourceExhaustedError, match='init of "huge"'):
            kv.init("huge", np.zeros(3_000_000))
        with pytest.raises(gradkv.ResourceExhaustedError):
            kv.empty(5_000_000)
        for _ in range(10):
            kv.init(["k", "small"], [np.zeros(300_000), np.zeros(1000)])
            kv.push("k", kv.empty(300_000, "float64"))
            kv.pull("k")
            kv.delete(["k", "small"])
        wait_for(lambda: daemon.status().get("memory_reserved") == idle, "all memory to return")
