"""Tokens and TLS for the subcommands that call a daemon or start one."""

import contextlib
import json
import re
import socket
import sys
import urllib.request
from subprocess import PIPE

import pytest

from tests.cli.program import (
    GRADKV,
    PATIENCE,
    assert_refused,
    finish,
    gradkv,
    processes,
    read_until,
    reserved_address,
)
from tests.end_to_end.certificates import Authority

TCP = ("--listen", "127.0.0.1:0")
QUICK = ("--max-size", "1KiB", "--iterations", 1, "--format", "json")
STATUS = ("sh", "-c", f'"{GRADKV}" status --format json | tr -d "\n"')


@pytest.fixture
def tls(folder):
    return Authority(folder / "tls")


def test_each_subcommand_speaks_mutual_tls(serve, tls):
    flags = ("--address", serve(*TCP, *tls.flags).status()["self"]["address"], *tls.flags)
    assert "TLS" in gradkv("status", *flags).stdout
    assert_refused(gradkv("drop", "absent", *flags), '"absent"')
    assert json.loads(gradkv("bench", *QUICK, *flags).stdout)["world_size"] == 1
    assert re.search(r"^ok +daemon", gradkv("doctor", *flags).stdout)


def test_each_mistake_says_what_to_give(serve, folder, tls, token):
    cert, key = tls.issue("named", "DNS:daemon.test")
    daemon = serve(*TCP, "--token-file", token, "--tls-cert", cert, "--tls-key", key)
    status = ("status", "--local", "--address", daemon.status()["self"]["address"])
    trust, name = ("--tls-ca", tls.ca), ("--tls-name", "daemon.test")
    assert_refused(gradkv(*status), "without TLS", "give --tls-ca")
    assert_refused(gradkv(*status, *trust), "TLS with", "--tls-name")
    assert_refused(gradkv(*status, *name, "--tls-ca", Authority(folder / "other").ca), "TLS with")
    assert_refused(gradkv(*status, *trust, *name), "give --token-file")
    assert_refused(gradkv(*status, *trust, "--tls-cert", cert), "needs its key")
    env = {"GRADKV_TLS_CA": str(tls.ca), "GRADKV_TLS_NAME": "daemon.test"}
    result = gradkv(*status, "--token-file", token, env=env)
    assert (result.returncode, result.stderr) == (0, "")
    assert "sesame" not in result.stdout


def test_bench_is_a_trial_or_a_worker(folder):
    assert_refused(gradkv("bench", "--workers", 1, "--socket", folder / "s"), "gradkv launch")


@pytest.mark.parametrize("mutual", [True, False])
def test_trial_with_tls(tls, token, mutual):
    flags = (*tls.flags, *(() if mutual else ("--token-file", token)))
    result = gradkv("launch", "--workers", "1,0", *flags, "--", *STATUS)
    assert result.returncode == 0, result.stderr
    status = json.loads(result.stdout.removeprefix("[rank 0] "))
    (other,) = status["others"]
    assert "TLS" in other["security"]
    assert ("token" in other["security"]) != mutual


def test_trial_with_a_certificate_for_another_name_fails_at_once(tls):
    cert, key = tls.issue("named", "DNS:daemon.test")
    launch = (
        "launch",
        "--workers",
        "1,1",
        "--tls-ca",
        tls.ca,
        "--tls-cert",
        cert,
        "--tls-key",
        key,
    )
    result = gradkv(*launch, "--", "true")
    assert result.returncode == 1
    assert "--tls-name" in result.stderr
    assert gradkv(*launch, "--tls-name", "daemon.test", "--", "true").returncode == 0


def test_launch_passes_everything_on_but_no_secret(start, folder, tls, token):
    flags = ("--token-file", token, *tls.flags, "--metrics", "127.0.0.1:0", "--log-level", "info")
    worker = (sys.executable, "-c", "print('up'); input()")
    traces = folder / "traces"
    launch = start(
        "launch", "--workers", "1,0", *flags, "--trace-dir", traces, "--", *worker, stdin=PIPE
    )
    read_until(launch.stdout, "up")
    words = b" ".join(word for command in processes(folder).values() for word in command)
    assert words.count(b"--tls-key=") == 2
    assert b"sesame" not in words
    assert b"PRIVATE KEY" not in words
    launch.stdin.write(b"\n")
    code, _, log = finish(launch)
    assert code == 0
    assert len(set(re.findall(r"metrics at (\S+)", log))) == 2
    assert len(list(traces.iterdir())) == 2


def test_each_daemon_of_a_trial_has_its_own_metrics_port(start, folder):
    with two_ports() as port:
        flags = ("--workers", "1,0", "--insecure", "--metrics", f"127.0.0.1:{port}")
        launch = start("launch", *flags, "--", "sh", "-c", "echo up; read x", stdin=PIPE)
        read_until(launch.stdout, "up")
        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        for each in port, port + 1:
            assert b"gradkv_" in fetch(f"http://127.0.0.1:{each}/metrics", timeout=PATIENCE).read()


@contextlib.contextmanager
def two_ports():
    for _ in range(100):
        with reserved_address() as first, socket.socket() as holder:
            port = int(first.split(":")[1])
            try:
                holder.bind(("127.0.0.1", port + 1))
            except (OSError, OverflowError):
                continue
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            yield port
            return
    pytest.fail("no two free ports in a row")


def test_metrics_of_a_trial_need_a_password_that_the_user_knows():
    result = gradkv("launch", "--workers", "1,1", "--metrics", "127.0.0.1:0", "--", "true")
    assert_refused(result, "--metrics", "--token-file")
