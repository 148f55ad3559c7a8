import json
import re
import signal
import socket
from subprocess import PIPE

import numpy as np

from tests.cli.program import PATIENCE, assert_refused, gradkv, read_until, wait_for
from tests.cli.stock_client import Session, tensor, together


def keep_job(daemon, name):
    with Session(daemon.address) as worker:
        worker.join(name, keep=True)
        worker.call(init={"key": "w"}, **tensor(np.ones(3, np.float32)))
        worker.call(close={})
    wait_for(lambda: daemon.status()["jobs"][0]["state"] == "STATE_KEPT", "the job to end")


def test_status_shows_the_cluster(serve):
    tcp = ("--listen", "127.0.0.1:0", "--insecure")
    first = serve(*tcp, "--nic-speed", "400mbit")
    coordinator = first.status()["self"]["address"]
    second = serve(*tcp, "--coordinator", coordinator)
    second.await_daemons(2)
    text = gradkv("status", env={"GRADKV_ADDRESS": second.address}).stdout
    assert re.search(rf"^coordinator +{coordinator}$", text, re.MULTILINE)
    assert f"at {coordinator}, 400 Mbit/s\n" in text
    assert f"at {second.status()['self']['address']} (this one)\n" in text


def test_status_shows_a_running_job(serve):
    daemon = serve()
    with Session(daemon.address) as worker:
        worker.join("run-7")
        worker.call(init={"key": "w"}, **tensor(np.ones(3, np.float32)))
        (job,) = daemon.status()["jobs"]
        text = gradkv("status", "--address", daemon.address).stdout
    assert (job["name"], job["state"], job["local_ranks"]) == ("run-7", "STATE_RUNNING", [0])
    assert re.search(r'job "run-7"\n +state +running\n(.*\n)* +keys +1\n', text)


def test_job_names_stay_plain_text(serve):
    daemon = serve()
    name = 'a\x1b[2J\nb\x9b "é" {} %s'
    escaped = 'a\\x1b[2J\\x0ab\\x9b "é" {} %s'
    keep_job(daemon, name)
    assert daemon.status()["jobs"][0]["name"] == name
    assert f'job "{escaped}"' in gradkv("status", "--address", daemon.address).stdout
    assert escaped in gradkv("drop", name, "--address", daemon.address).stdout
    again = gradkv("drop", name, "--address", daemon.address)
    assert_refused(again)
    assert "\x1b" not in again.stderr + daemon.log.read_text()


def test_drop_frees_a_kept_job(serve):
    daemon = serve()
    keep_job(daemon, "kept")
    assert gradkv("drop", "kept", env={"GRADKV_ADDRESS": daemon.address}).returncode == 0
    assert daemon.status()["jobs"] == []
    assert int(daemon.status()["memory_reserved"]) == 0
    assert_refused(gradkv("drop", "kept", "--address", daemon.address), "kept")


def test_drop_spares_a_running_job(serve):
    daemon = serve()
    with Session(daemon.address) as worker:
        worker.join("busy", keep=True)
        assert_refused(gradkv("drop", "busy", "--address", daemon.address), "busy")
        assert worker.call(barrier={}).round == 1


def test_no_daemon(folder):
    address = f"unix:{folder}/none"
    assert_refused(gradkv("status", "--address", address), f"no daemon at {address}")
    assert_refused(gradkv("drop", "job", "--address", address), f"no daemon at {address}")
    assert_refused(gradkv("status", "--address", "nonsense"), "HOST:PORT")


def test_no_daemon_names_that_of_a_launch(start, folder):
    launch = start("launch", "--workers", 1, "--", "sh", "-c", "echo up; read x", stdin=PIPE)
    read_until(launch.stdout, "up")
    result = gradkv("status", "--socket", folder / "none", env={"TMPDIR": str(folder / "tmp")})
    assert_refused(result, "gradkv launch")
    assert gradkv("status", *result.stderr.split()[-2:]).returncode == 0


def test_silent_daemon_meets_a_deadline(folder):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(folder / "s"))
        silent.listen()
        result = gradkv("status", "--address", f"unix:{folder}/s", "--timeout", 0.2)
        assert_refused(result, "no answer", "200ms")


def two_hosts(serve):
    tcp = (
        "--listen",
        "127.0.0.1:0",
        "--insecure",
        "--nic-speed",
        "1gbit",
        "--liveness-timeout",
        PATIENCE,
    )
    first = serve(*tcp)
    second = serve(*tcp, "--coordinator", first.status()["self"]["address"])
    for daemon in first, second:
        daemon.await_daemons(2)
    return first, second


def test_status_shows_who_waits_for_whom_from_either_host(serve):
    daemons = two_hosts(serve)
    ones = tensor(np.ones(3, np.float32))
    with Session(daemons[0].address) as early, Session(daemons[1].address) as late:
        together([early, late], lambda rank: {"join": {"rank": rank, "world_size": 2}})
        for key in "ab":
            together([early, late], lambda _, key=key: {"init": {"key": key}, **ones})
        early.send(push={"key": "a"}, **ones)
        for daemon in daemons:
            status = ("status", "--address", daemon.address, "--keys", 1)
            text = wait_for(
                lambda status=status: "for rank 1" in (out := gradkv(*status).stdout) and out,
                "the wait to show",
            )
            assert re.search(r'waiting +rank 0 in push of "a", round 1 .*\n +for rank 1 on ', text)
            assert re.search(r'first keys +"a" float32\[3\]\n +and 1 more', text)
            assert len(re.findall(r": rank \d, sums 50%\n.*% of 1 Gbit/s\n", text)) == 2
        report = json.loads(gradkv(*status, "--format", "json").stdout)
        assert report["others"][0]["jobs"][0]["waits"][0]["absentees"][0]["rank"] == 1
        assert daemon.status()["others"] == []


def test_frozen_peer_is_named_and_fails_no_probe(serve):
    first, second = two_hosts(serve)
    frozen = second.status()["self"]["address"]
    second.process.send_signal(signal.SIGSTOP)
    result = gradkv("status", "--address", first.address)
    assert result.returncode == 0
    assert re.search(rf"^no answer +.* at {frozen}: ", result.stdout, re.MULTILINE)
    probe = gradkv("status", "--local", env={"GRADKV_SOCKET": str(first.socket)})
    assert probe.returncode == 0
    assert "no answer" not in probe.stdout
