import json
import time

import pytest

from tests.cli.program import PATIENCE, assert_refused, gradkv, wait_for
from tests.cli.stock_client import CallError, together
from tests.monitoring.rpcs import ONES, push, workers


def slices(events):
    """(client, name, details, begin, end) for each."""
    clients = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    ends = {event["id2"]["local"]: event["ts"] for event in events if event["ph"] == "e"}
    return [
        (clients[e["pid"]], e["name"], e["args"], e["ts"], ends.pop(e["id2"]["local"]))
        for e in events
        if e["ph"] == "b"
    ]


def test_each_call_is_a_slice(serve, folder):
    daemon = serve("--trace-dir", folder / "new" / "traces")
    job, key = 'a "job"\\', "w\n\x1b]é"
    before = time.time()
    with workers([daemon, daemon], job, key) as sessions:
        for _ in range(2):
            together(sessions, lambda _: push(key))
        with pytest.raises(CallError):
            sessions[1].call(pull={"key": "unknown"})
    daemon.process.terminate()
    assert daemon.process.wait(PATIENCE) == 0

    (path,) = (folder / "new" / "traces").iterdir()
    found = slices(json.loads(path.read_text()))
    assert [entry[1:3] for entry in found if entry[0] == f"{job}, rank 1"] == [
        (f"init {key}", {"bytes": ONES.nbytes}),
        (f"push {key}", {"bytes": ONES.nbytes, "round": 1}),
        (f"push {key}", {"bytes": ONES.nbytes, "round": 2}),
        ("pull unknown", {"bytes": 0, "error": "NOT_FOUND"}),
    ]
    first_round = [entry[3:] for entry in found if entry[2].get("round") == 1]
    begins, ends = zip(*first_round, strict=True)
    assert len(begins) == 2
    assert max(begins) <= min(ends)
    assert before - PATIENCE < min(begins) / 1e6 < time.time() + PATIENCE


def test_a_killed_daemons_trace_lacks_only_its_bracket(serve, folder):
    daemon = serve("--trace-dir", folder / "traces")
    (path,) = (folder / "traces").iterdir()
    with workers([daemon]):
        wait_for(lambda: '"ph":"e"' in path.read_text(), "the trace")
        daemon.kill()
    assert [entry[1] for entry in slices(json.loads(path.read_text() + "]"))] == ["init w"]


def test_a_folder_that_cannot_be_made_is_refused(folder, token):
    result = gradkv("serve", "--socket", folder / "a.sock", "--trace-dir", token / "traces")
    assert_refused(result, "--trace-dir", "Not a directory")
