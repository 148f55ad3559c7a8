"""Each limit refuses by the name of its flag, while another job goes on."""

import contextlib

import numpy as np
import pytest

import gradkv
from tests.cli.program import wait_for
from tests.safety.clients import SIZE, assert_outcome


@pytest.fixture
def limited(serve):
    """Starts a daemon that has one job already, which must work until the test is over."""
    with contextlib.ExitStack() as stack:

        def start(*flags):
            daemon = serve(*flags)
            kv = stack.enter_context(gradkv.connect(daemon.address, job="bystander"))
            kv.init("k", 0)
            stack.callback(check, kv)
            return daemon

        def check(kv):
            assert kv.push_pull("k", 5) == 5

        yield start


def refused(flag):
    return pytest.raises(gradkv.ResourceExhaustedError, match=flag)


def test_tensor_size(limited, client):
    daemon = limited("--max-tensor-size", 4 * SIZE - 1)
    assert_outcome(client(daemon.address), "RESOURCE_EXHAUSTED", "--max-tensor-size")


@pytest.mark.parametrize("over_tcp", [False, True], ids=["unix", "tcp"])
def test_tensor_size_holds_for_every_call(limited, address, over_tcp):
    daemon = limited("--max-tensor-size", 8000, "--listen", address, "--insecure")
    fits, large = np.ones(1000), np.ones(1001)
    with gradkv.connect(address if over_tcp else daemon.address) as kv:
        kv.init_table("t", 1000, "float64")
        for call in [
            lambda: kv.init("k", large),
            lambda: kv.all_reduce("a", large),
            lambda: kv.broadcast(large),
            lambda: kv.gather(large),
            lambda: kv.init_table("u", 1001, "float64"),
            lambda: kv.push_rows("t", [1, 2], np.ones((2, 1000))).result(),
            lambda: kv.pull_rows("t", range(1001)),
        ]:
            with refused("--max-tensor-size"):
                call()
        kv.init("k", fits)
        assert kv.push_pull("k", 2 * fits).sum() == 2000


def test_keys(limited):
    with gradkv.connect(limited("--max-keys", 2).address) as kv:
        kv.init("a", 1)
        kv.init_table("t", 4)
        with refused("--max-keys"):
            kv.init("b", 1)
        with refused("--max-keys"):
            kv.init_table("u", 4)
        kv.init("a", 1)
        kv.delete("a")
        kv.init("b", 1)
        assert [info.key for info in kv.keys()] == ["b", "t"]


def test_keys_that_a_reader_would_add(limited):
    daemon = limited("--max-keys", 2)
    with gradkv.connect(daemon.address, keep=True) as kv:
        kv.init(["a", "b"], [1, 2])
    with gradkv.connect(daemon.address, reader=True) as kv, refused("--max-keys"):
        kv.init("c", 3, mode="async")


def test_a_small_request_for_more_rows_than_memory_holds(limited):
    with gradkv.connect(limited("--memory-limit", "64MiB").address) as kv:
        kv.init_table("t", 1 << 16)
        with refused("--memory-limit"):
            kv.pull_rows("t", range(1000))
        assert kv.pull_rows("t", [1]).shape == (1, 1 << 16)


@pytest.mark.parametrize("flag", ["--max-jobs", "--max-connections"])
def test_jobs_and_connections(limited, client, flag):
    daemon = limited(flag, 2)
    with gradkv.connect(daemon.address, job="second"):
        for role in "worker", "elastic":
            assert_outcome(client(daemon.address, role, job="third"), "RESOURCE_EXHAUSTED", flag)
    wait_for(lambda: client(daemon.address, job="third") == "OK: 1", "the room to come back")


def test_a_full_daemon_still_gives_its_status(limited):
    status = limited("--max-connections", 1).status()
    assert int(status["connections"]) == int(status["limits"]["connections"]) == 1
