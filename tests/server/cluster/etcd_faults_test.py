"""The membership while etcd's members and the daemons die, freeze and come back."""

import json
import shutil
import signal

import pytest

from tests.cli.program import reserved_address, wait_for
from tests.etcd.members import Etcd
from tests.server.cluster.attendees import ids_in, job_in, mark_of, record
from tests.server.cluster.relay import Relay


def urls(*members):
    return ",".join(member.url for member in members)


def lease_of(etcd, number):
    reply = etcd.ctl("get", f"/gradkv/default/daemons/{number:016x}", "-w", "json")
    return json.loads(reply)["kvs"][0]["lease"]


def marks_seen(attendee):
    return [mark_of(job_in(state)) for state in attendee.states if job_in(state)]


def test_an_absent_etcd_is_named_at_once_and_used_when_it_comes(etcd, attend):
    etcd.kill()
    with reserved_address() as other:
        attendee = attend(f"{other},{etcd.urls}", 1)
        error = attendee.await_error("Connection refused")
        assert f"http://{other},{etcd.urls}" in error
        assert "Connection refused" in attendee.swap(record())
        etcd.start()
        assert attendee.await_state() == {"daemons": [{"id": "1"}]}


def test_a_restart_and_a_compaction_go_unnoticed(etcd, attend):
    writer, reader = attend(etcd.urls, 1), attend(etcd.urls, 2)
    writer.write(1)
    reader.await_state(job_in)
    reader.process.send_signal(signal.SIGSTOP)
    etcd.kill()
    writer.send("swap", record("queued"))
    etcd.start()
    assert isinstance(writer.outcome(), dict)
    writer.write(2)
    writer.write(3)
    etcd.ctl("compact", job_in(writer.await_state())["revision"])
    reader.process.send_signal(signal.SIGCONT)
    reader.await_state(lambda state: mark_of(job_in(state)) == 3)
    writer.write(4)
    reader.await_state(lambda state: mark_of(job_in(state)) == 4)
    assert writer.errors == reader.errors == []


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_losing_the_leader_goes_unnoticed(trio, attend, fault):
    leader = trio.leader()
    one, two = (member for member in trio.members if member is not leader)
    writer, reader = attend(urls(leader, one, two), 1), attend(urls(two, one, leader), 2)
    writer.write(1)
    reader.await_daemons(1, 2)
    leases = {lease_of(trio, 1), lease_of(trio, 2)}

    getattr(leader, fault)()
    writer.write(2)
    reader.await_state(lambda state: job_in(state) and mark_of(job_in(state)) == 2)

    # As the old leader would if it woke up late.
    wait_for(lambda: leases.isdisjoint({lease_of(trio, 1), lease_of(trio, 2)}), "new leases")
    for lease in leases:
        trio.ctl("lease", "revoke", f"{lease:x}")
    reader.write(3)
    writer.await_state(lambda state: mark_of(job_in(state)) == 3)
    assert writer.errors == reader.errors == []


def test_a_member_that_lags_takes_no_state_back(trio, attend):
    leader = trio.leader()
    ahead, behind = (member for member in trio.members if member is not leader)
    behind.freeze()
    attendee = attend(urls(ahead, behind), 1)
    for mark in range(1, 21):
        attendee.write(mark)
    ahead.kill()
    behind.thaw()
    attendee.write(21)
    assert marks_seen(attendee) == sorted(marks_seen(attendee))
    assert attendee.errors == []


def test_a_swap_that_was_given_up_cannot_take_effect_later(etcd, attend):
    relay = Relay(etcd.urls, marker=b"ghost")
    attendee = attend(f"{relay.url},{etcd.urls}", 1)
    attendee.swap(record("witness"))
    assert job_in(attendee.swap(record("ghost")), "ghost") is None
    relay.deliver(sign=b"/jobs/witness")
    assert job_in(attendee.swap(record()), "ghost") is None


def test_a_daemon_that_is_cut_off_knows_before_the_others_do(etcd, attend):
    relay = Relay(etcd.urls, marker=b"scissors")
    victim, witness = attend(relay.url, 1, liveness=6), attend(etcd.urls, 2)
    victim.await_daemons(1, 2)
    witness.await_daemons(1, 2)
    victim.send("swap", record("scissors"))
    witness.await_daemons(2)
    assert relay.url in victim.news[-1]
    assert relay.url in victim.outcome()


def test_a_frozen_daemon_gets_an_error_before_its_next_state(etcd, attend):
    victim, witness = attend(etcd.urls, 1, liveness=0.1), attend(etcd.urls, 2)
    witness.await_daemons(1, 2)
    victim.await_daemons(1, 2)
    victim.process.send_signal(signal.SIGSTOP)
    witness.await_daemons(2)
    witness.write(1)
    before = len(victim.news)
    victim.process.send_signal(signal.SIGCONT)
    victim.await_state(job_in)
    assert etcd.urls in victim.news[before]
    assert all(1 in ids_in(state) for state in victim.states)


def test_a_lease_is_renewed_and_a_revoked_one_is_replaced(etcd, attend):
    attendee, clock = attend(etcd.urls, 1, liveness=6), attend(etcd.urls, 2, liveness=7)
    attendee.await_daemons(1, 2)
    clock.kill()
    attendee.await_daemons(1)
    assert attendee.errors == []

    etcd.ctl("lease", "revoke", f"{lease_of(etcd, 1):x}")
    assert "taken this daemon off the list" in wait_for(lambda: attendee.errors, "an error")[0]
    attendee.write(1)


def test_the_first_daemon_back_waits_for_the_others(etcd, attend):
    first, second, witness = (attend(etcd.urls, number) for number in (1, 2, 3))
    first.await_daemons(1, 2, 3)
    before = len(first.states)
    for attendee in (first, second):
        attendee.process.send_signal(signal.SIGSTOP)
        etcd.ctl("lease", "revoke", f"{lease_of(etcd, attendee.info['id']):x}")
    witness.await_daemons(3)
    first.process.send_signal(signal.SIGCONT)
    witness.await_daemons(1, 3)
    second.process.send_signal(signal.SIGCONT)
    wait_for(lambda: len(first.states) > before, "a state")
    assert ids_in(first.states[before]) == [1, 2, 3]


def test_an_etcd_that_has_lost_its_data_is_refused(etcd, attend):
    attendee = attend(etcd.urls, 1)
    attendee.write(1)
    etcd.kill()
    shutil.rmtree(etcd.members[0].data)
    etcd.start()
    attendee.await_error("it has lost data or was restored from a backup; restart this daemon")
    assert attend(etcd.urls, 2).await_state() == {"daemons": [{"id": "2"}]}


def test_a_url_of_another_etcd_is_refused(etcd, attend, tmp_path):
    (tmp_path / "other").mkdir()
    with Etcd(tmp_path / "other") as other:
        attendee = attend(f"{etcd.urls},{other.urls}", 1)
        attendee.await_state()
        etcd.kill()
        attendee.await_error(f"{other.urls}: it is not the etcd that this daemon used before")
        etcd.start()
        attendee.write(1)
