"""Fixed jobs on daemons that find each other through etcd."""

import json
import socket

import numpy as np
import pytest

import gradkv
from tests.cli import program
from tests.cli.program import PATIENCE, wait_for
from tests.python import jobs


@pytest.fixture
def daemon(serve, etcd):
    """Its lease outlasts the test."""
    return lambda *flags: serve(*etcd.flags, "--insecure", "--liveness-timeout", 600, *flags)


def assert_sums(daemons, job):
    def work(kv):
        return kv.all_reduce("x", np.full(3, kv.rank + 1.0)).tolist()

    count = len(daemons)
    sums = jobs.run([daemon.address for daemon in daemons], count, work, job=job)
    assert sums == [[count * (count + 1) / 2] * 3] * count


def keys(etcd, folder):
    return etcd.ctl("get", "--prefix", f"/gradkv/default/{folder}/", "--keys-only").split()


def test_a_job_runs_twice_and_nothing_stays_behind(etcd, daemon):
    daemons = [daemon(), daemon()]
    daemons[0].await_daemons(2)
    status = daemons[0].status()
    assert status["coordinator"] == etcd.urls
    assert not status.get("coordinator_error")
    assert status["self"]["address"].startswith("127.0.0.1:")

    assert_sums(daemons, "twice")
    assert_sums(daemons[::-1], "twice")
    wait_for(lambda: not keys(etcd, "jobs"), "the record to go")

    for remaining, stopped in zip((1, 0), daemons, strict=True):
        stopped.process.terminate()
        assert stopped.process.wait(PATIENCE) == 0
        wait_for(lambda n=remaining: len(keys(etcd, "daemons")) == n, "the entry to go")


def test_two_clusters_do_not_see_each_other(daemon):
    one, two = daemon("--cluster", "a"), daemon("--cluster", "a/b")
    with gradkv.connect(one.address, job="same", rank=0, world_size=1) as kv:
        kv.init("w", np.ones(1))
        assert_sums([two], "same")
        assert kv.pull("w") == 1
    for each in (one, two):
        status = each.status()
        assert status["daemons"] == [status["self"]]


def test_daemons_may_start_before_etcd(etcd, daemon):
    etcd.kill()
    daemons = [daemon(), daemon()]
    with pytest.raises(gradkv.Error, match=f"{etcd.urls}.*Connection refused"):
        gradkv.connect(daemons[0].address, rank=0, world_size=2, timeout=3)
    with socket.socket() as probe:  # No daemon has taken etcd's port.
        assert probe.connect_ex(("127.0.0.1", int(etcd.urls.rpartition(":")[2]))) != 0
    etcd.start()
    assert_sums(daemons, "late")


def test_a_running_job_needs_no_etcd(etcd, serve):
    daemons = [serve(*etcd.flags, "--insecure", "--liveness-timeout", 6) for _ in range(2)]
    with jobs.clients([daemon.address for daemon in daemons], 2, job="on") as pair:
        etcd.kill()
        for daemon in daemons:
            wait_for(lambda d=daemon: d.status().get("coordinator_error"), "the error")
        for kv in pair:
            kv.init("w", np.ones(1))
        assert pair[1].pull("w") == 1
    etcd.start()
    assert_sums(daemons, "on")


def test_a_job_starts_again_after_all_its_daemons_were_killed(etcd, daemon):
    daemons = [daemon(), daemon()]
    workers = jobs.join([each.address for each in daemons], 2, job="again")
    etcd.kill()  # So that neither daemon records the other's death.
    for each in daemons:
        each.kill()
    for kv in workers:
        with pytest.raises(gradkv.Error), kv:
            kv.barrier()
    etcd.start()
    assert len(keys(etcd, "jobs")) == 1
    assert_sums([daemon(), daemon(), daemon()], "again")


def test_a_kept_job_whose_daemon_died_is_remembered_until_it_is_dropped(etcd, daemon):
    first = daemon()
    with gradkv.connect(first.address, job="kept", rank=0, world_size=1, keep=True) as kv:
        kv.init("w", np.ones(1))

    def version():
        return json.loads(etcd.ctl("get", "/gradkv/default/jobs/kept", "-w", "json"))["kvs"][0]

    wait_for(lambda: version()["version"] > 1, "the run's end to be recorded")
    first.kill()
    second = daemon()
    with pytest.raises(gradkv.Error, match="`gradkv drop` it"):
        gradkv.connect(second.address, job="kept", rank=0, world_size=1)
    assert program.gradkv("drop", "kept", "--address", second.address).returncode == 0
    assert_sums([second], "kept")
