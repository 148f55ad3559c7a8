"""What the membership keeps in an etcd that works."""

import json
import socket

from tests.cli.program import reserved_address
from tests.server.cluster.attendees import ids_in, job_in, mark_of, record


def keys(etcd):
    return etcd.ctl("get", "--prefix", "/", "--keys-only").decode().split()


def test_daemons_are_listed_by_address_and_id_until_they_leave(etcd, attend):
    first = attend(etcd.urls, 1, address="b:1", host="one")
    second = attend(etcd.urls, 2**63 + 5, address="a:1", host="two")
    attend(etcd.urls, 3, address="a:1", host="three")
    first.await_daemons(3, 2**63 + 5, 1)

    second.send("update", second.info | {"neverHelps": True})
    first.await_state(lambda state: state["daemons"][1].get("neverHelps"))

    second.leave()  # Its lease would outlast the test.
    first.await_daemons(3, 1)
    assert first.errors == second.errors == []


def test_a_swap_needs_the_current_revision_and_an_empty_record_is_removed(etcd, attend):
    writer, reader = attend(etcd.urls, 1), attend(etcd.urls, 2)
    created = job_in(writer.swap(record(mark=1)))
    assert mark_of(created) == 1
    assert job_in(reader.swap(record(mark=2))) == created

    elastic = job_in(writer.swap({"name": "job", "revision": created["revision"], "elastic": {}}))
    assert elastic["elastic"] == {}
    assert int(elastic["revision"]) > int(created["revision"])
    reader.await_state(lambda state: job_in(state) == elastic)
    assert job_in(reader.swap({"name": "job", "revision": created["revision"]})) == elastic

    assert job_in(writer.swap({"name": "job", "revision": elastic["revision"]})) is None
    reader.await_state(lambda state: job_in(state) is None)
    assert not any("jobs" in key for key in keys(etcd))


def test_of_rival_swaps_exactly_one_takes_effect(etcd, attend):
    rivals = [attend(etcd.urls, number) for number in (1, 2, 3)]
    revision = 0
    for _ in range(20):
        for rival in rivals:
            rival.send("swap", record(revision=revision, mark=rival.info["id"]))
        outcomes = [job_in(rival.outcome()) for rival in rivals]
        assert outcomes[0] == outcomes[1] == outcomes[2]
        assert int(outcomes[0]["revision"]) > revision
        revision = int(outcomes[0]["revision"])
    for rival in rivals:
        seen = [int((job_in(state) or {}).get("revision", 0)) for state in rival.states]
        assert seen == sorted(seen)


def test_names_cannot_reach_into_another_cluster(etcd, attend):
    clusters = ["a", "a/", "a0", "a%2F", "a/jobs/x", "ü \n"]
    jobs = ["x", "../daemons/1", "x/jobs/x", "%78", "名\0"]
    attendees = [attend(etcd.urls, i + 1, cluster) for i, cluster in enumerate(clusters)]
    for attendee in attendees:
        for name in jobs:
            attendee.swap(record(name, mark=attendee.info["id"]))
    for attendee in attendees:
        state = attendee.swap(record("x"))
        assert ids_in(state) == [attendee.info["id"]]
        marks = {job["name"]: mark_of(job) for job in state["jobs"]}
        assert marks == dict.fromkeys(jobs, attendee.info["id"])


# Records outlive the daemons that wrote them, so these bytes must go on meaning the same.
STORED = {
    "daemons/00000000000000ab": ("09ab000000000000001201681a03683a31210000000065cdcd412801"),
    "jobs/fixed%2F1": (
        "0a0766697865642f311a0f0801100231ab000000000000003803222d0a0766697865642f311009180122"
        "180a0909ab000000000000001202100119000000000000f03f2808300138042a1209ab00000000000000"
        "1009180122017828023008"
    ),
    "jobs/run": (
        "0a0372756e3a380a0a18054a02080250285801120d09ab00000000000000182920011a0c090700000000"
        "0000001201792a090906000000000000003202080e"
    ),
}
DAEMON = {"id": "171", "host": "h", "address": "h:1", "nicBitsPerSecond": 1e9, "neverHelps": True}
FIXED = {
    "name": "fixed/1",
    "waiting": [{"rank": 1, "worldSize": 2, "daemon": "171", "session": "3"}],
    "view": {
        "job": "fixed/1",
        "incarnation": "9",
        "number": "1",
        "hosts": [{"daemon": {"id": "171"}, "workers": [{"worldSize": 1}], "share": 1}],
        "chunkBytes": "8",
        "keep": True,
        "inherits": "4",
    },
    "holders": [{"daemon": "171", "incarnation": "9", "running": True, "failure": "x", "homes": 2}],
    "dropped": "8",
}
ELASTIC = {
    "name": "run",
    "elastic": {
        "view": {"number": "5", "elastic": {"minWorkers": 2}, "step": "40", "attempt": 1},
        "reports": [{"daemon": "171", "committed": "41", "ready": True}],
        "evicted": [{"daemon": "7", "why": "y"}],
        "applicants": [{"daemon": "6"}],
        "ending": {"code": 14},
    },
}


def test_the_stored_format_is_read(etcd, attend):
    revisions = []
    for key, value in (STORED | {"of/a/later/version": "ff"}).items():
        reply = etcd.ctl("put", f"/gradkv/default/{key}", "-w", "json", stdin=bytes.fromhex(value))
        revisions.append(str(json.loads(reply)["header"]["revision"]))
    assert attend(etcd.urls, 1).await_state() == {
        "daemons": [{"id": "1"}, DAEMON],
        "jobs": [FIXED | {"revision": revisions[1]}, ELASTIC | {"revision": revisions[2]}],
    }


def test_the_stored_format_is_written(etcd, attend):
    writer = attend(etcd.urls, 171, **DAEMON)
    writer.swap(FIXED)
    writer.swap(job_in(writer.swap(ELASTIC), "run"))
    for key, value in STORED.items():
        stored = etcd.ctl("get", f"/gradkv/default/{key}", "--print-value-only")
        assert stored == bytes.fromhex(value) + b"\n"


def test_an_unreadable_value_is_named_and_left_alone(etcd, attend):
    attendee = attend(etcd.urls, 1)
    of_another_job = bytes.fromhex(STORED["jobs/run"])
    for name, value in [("jobs/job", b"\xff"), ("jobs/job", of_another_job), ("daemons/x", b"?")]:
        attendee.await_state()
        key = f"/gradkv/default/{name}"
        etcd.ctl("put", key, stdin=value)
        assert etcd.urls in attendee.await_error(f"its key {key} is not one that gradkv wrote")
        assert key in attendee.swap(record())
        assert etcd.ctl("get", key, "--print-value-only") == value + b"\n"
        etcd.ctl("del", key)
    attendee.write(1)


def test_a_record_too_large_for_etcd_is_an_error_that_passes(etcd, attend):
    attendee = attend(etcd.urls, 1)
    large = {"name": "job", "holders": [{"failure": "x" * 1_600_000}]}
    assert "request is too large" in attendee.swap(large)
    attendee.write(1)


def test_a_state_may_be_larger_than_grpcs_usual_limit(etcd, attend):
    attendee = attend(etcd.urls, 1)
    for name in "abcd":
        state = attendee.swap({"name": name, "holders": [{"failure": "x" * 1_200_000}]})
    assert len(state["jobs"]) == 4


def test_a_new_daemon_clears_away_the_dead_of_its_own_host(etcd, attend):
    with (
        socket.create_server(("127.0.0.1", 0)) as listening,
        reserved_address() as free,
        reserved_address() as own,
    ):
        alive = f"127.0.0.1:{listening.getsockname()[1]}"
        entries = [("h", alive), ("elsewhere", free), ("h", free), ("h", own)]
        for number, (host, address) in enumerate(entries, 1):
            earlier = attend(etcd.urls, number)
            earlier.await_state()
            earlier.send("update", {"id": number, "host": host, "address": address})
            earlier.await_state(lambda state: all("host" in info for info in state["daemons"]))
            earlier.kill()
        with socket.create_server(("127.0.0.1", int(own.split(":")[1]))):
            newcomer = attend(etcd.urls, 5, host="h", address=own)
            newcomer.await_state()
    assert sorted(ids_in(newcomer.news[0])) == [1, 2, 5]
