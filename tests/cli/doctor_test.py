"""`gradkv doctor` on real daemons. judge_test.cc has the cases that loopback cannot make."""

import json
import os
import signal
import socket

import pytest

from tests.cli.gpu_worker import DOUBLES
from tests.cli.program import PATIENCE, assert_refused, gradkv
from tests.cli.stock_client import Session

TCP = ("--listen", "127.0.0.1:0")
BRIEFLY = ("--probe-time", 0.05)


def doctor(*flags, env=None, **options):
    """The findings, as (level, text) by check."""
    env = {"CUDA_VISIBLE_DEVICES": ""} | (env or {})
    result = gradkv("doctor", "--format", "json", *flags, env=env, **options)
    report = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (min(report["problems"], 1), "")
    found = {}
    for finding in report["findings"]:
        assert bool(finding["advice"]) == (finding["level"] != "ok")
        found.setdefault(finding["check"], []).append((finding["level"], finding["text"]))
    return found


def levels(found, check):
    return [level for level, _ in found[check]]


@pytest.fixture
def pair(serve, token):
    def start(*second_flags):
        flags = (*TCP, "--token-file", token, "--liveness-timeout", PATIENCE)
        first = serve(*flags)
        coordinator = first.status()["self"]["address"]
        second = serve(*flags, "--coordinator", coordinator, *second_flags)
        for daemon in first, second:
            daemon.await_daemons(2)
        return first, second

    return start


def test_healthy_cluster(pair):
    first, _ = pair()
    found = doctor("--address", first.address, *BRIEFLY)
    assert len(found.pop("bandwidth")) == 2
    assert list(found) == ["daemon", "cluster", "version", "address", "reach", "gpu", "nccl"]
    assert {level for check in found for level in levels(found, check)} == {"ok"}
    assert found["reach"][0][1].startswith("2 of 2 ways")


def test_speed_that_no_link_has(serve):
    flags = (*TCP, "--insecure", "--nic-speed", "1000tbit")
    first = serve(*flags)
    serve(*flags, "--coordinator", first.status()["self"]["address"])
    first.await_daemons(2)
    found = doctor("--address", first.address, *BRIEFLY)
    assert "ok" not in levels(found, "bandwidth")
    assert "0% of the" in found["bandwidth"][0][1]


def test_running_job_is_not_disturbed(pair):
    first, _ = pair()
    with Session(first.address) as worker:
        worker.join("busy")
        found = doctor("--address", first.address)
    assert found["bandwidth"] == [("warning", 'not measured, since job "busy" runs')]


def test_wrong_advertised_address(pair, serve, address):
    first, _ = pair("--advertise", address)
    alone = serve(*TCP, "--insecure", "--advertise", address)
    for daemon in first, alone:
        ((level, text),) = [
            finding
            for finding in doctor("--address", daemon.address, *BRIEFLY)["reach"]
            if address in finding[1]
        ]
        assert level == "problem", text


def test_frozen_daemon(pair):
    first, second = pair()
    frozen = second.status()["self"]["address"]
    second.process.send_signal(signal.SIGSTOP)
    level, text = doctor("--address", first.address, *BRIEFLY)["reach"][0]
    assert level == "problem"
    assert f"{frozen} does not answer" in text


def test_no_daemon_still_checks_this_host(folder):
    result = gradkv("doctor", "--socket", folder / "s", env={"CUDA_VISIBLE_DEVICES": ""})
    problem, advice, gpu, nccl, _, total = result.stdout.splitlines()
    assert result.returncode == 1
    assert problem.startswith(f"problem  daemon       no daemon at unix:{folder}/s")
    assert advice.lstrip().startswith("-> start it")
    assert (gpu.split()[:2], nccl.split()[:2]) == (["ok", "gpu"], ["ok", "nccl"])
    assert total == "1 problem, 0 warnings"


def test_no_daemon_but_a_coordinator(pair, folder, token, address):
    first, _ = pair()
    flags = ("--socket", folder / "s", "--probe-time", 0, "--coordinator")
    coordinator = first.status()["self"]["address"]
    assert doctor(*flags, coordinator, "--token-file", token)["cluster"] == [("ok", "2 daemons")]
    assert "wants a token" in doctor(*flags, coordinator)["coordinator"][0][1]
    assert levels(doctor(*flags, address), "coordinator") == ["problem"]


def test_etcd_members(folder, address):
    with socket.create_server(("127.0.0.1", 0)) as member:
        urls = f"http://127.0.0.1:{member.getsockname()[1]},{address}"
        assert levels(doctor("--socket", folder / "s", "--etcd", urls), "etcd") == ["ok", "warning"]
    assert levels(doctor("--socket", folder / "s", "--etcd", address), "etcd") == ["problem"]


def test_simulated_gpus(folder):
    program = os.path.abspath("tests/device/gradkv_on_doubles")
    env = {"LD_LIBRARY_PATH": DOUBLES, "CUDA_VISIBLE_DEVICES": "0,1", "GRADKV_LOCAL_REDUCE": "nccl"}
    found = doctor("--socket", folder / "s", env=env, executable=program)
    assert found["gpu"][0][1].startswith("2 GPUs: sm_")
    assert found["nccl"][0][1].startswith("version 2.")


def test_bad_flags(folder):
    flags = ("doctor", "--socket", folder / "s")
    assert_refused(gradkv(*flags, "--probe-time", 11), "--probe-time")
    assert_refused(gradkv(*flags, env={"GRADKV_NIC_SPED": "1gbit"}), "GRADKV_NIC_SPEED")
