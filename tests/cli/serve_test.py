import os
import re
import signal
import socket
import stat
from pathlib import Path

import pytest

from tests.cli.program import PATIENCE, assert_refused, gradkv, wait_for
from tests.cli.stock_client import Session

TCP = ("--listen", "127.0.0.1:0")


@pytest.mark.parametrize("subcommand", ["serve", "launch", "status", "doctor", "drop", "bench"])
def test_help(subcommand):
    assert subcommand in gradkv("--help").stdout
    result = gradkv(subcommand, "--help")
    assert result.returncode == 0
    assert "[default:" in result.stdout


def test_unknown_words_are_refused():
    assert_refused(gradkv("serf"), "serf", "gradkv --help")
    assert_refused(gradkv("status", "--adress", "x"), "--adress", "gradkv status --help")
    assert gradkv().returncode == 2


@pytest.mark.parametrize(
    ("speed", "bits"),
    [("400mbit", 4e8), ("2.5gbit", 2.5e9), ("10Gbps", 1e10), ("100 Mbit/s", 1e8), ("1Gb/s", 1e9)],
)
def test_nic_speed(serve, speed, bits):
    assert serve("--nic-speed", speed).status()["self"]["nic_bits_per_second"] == bits


@pytest.mark.parametrize(
    ("size", "count"), [("268435456", 1 << 28), ("512MiB", 1 << 29), ("1.5 gib", 3 << 29)]
)
def test_memory_limit(serve, size, count):
    assert int(serve("--memory-limit", size).status()["memory_limit"]) == count


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *(("--nic-speed", v) for v in ["400", "10G", "10GB/s", "10GBps", "0mbit", "-1gbit", ""]),
        *(("--memory-limit", v) for v in ["1G", "1GB", "-1", "1.5", "9" * 30, "0"]),
        *(("--chunk-size", v) for v in ["0", "big"]),
        *(("--threads", v) for v in ["0", "2.5", "1\n2"]),
        *(("--liveness-timeout", v) for v in ["0", "nan", "inf", "5m"]),
        ("--progress-timeout", "-1"),
        ("--log-level", "loud"),
        ("--log-format", "xml"),
        *((flag, "0") for flag in ["--max-keys", "--max-jobs", "--max-connections"]),
        ("--max-tensor-size", "1GB"),
        ("--metrics", "9100"),
        ("--tls-name", ""),
        *((flag, "no/such/file") for flag in ["--read-token-file", "--tls-cert", "--tls-ca"]),
        ("--listen", "127.0.0.1"),
        ("--listen", "127.0.0.1:65536"),
        ("--coordinator", "no port"),
        ("--token-file", "no/such/file"),
        ("--topology", "no/such/file"),
        *(("--devices", v) for v in ["0,0", "0,,1", "-1", "gpu0"]),
        ("--local-reduce", "ring"),
    ],
)
def test_bad_value_names_its_flag(folder, flag, value):
    assert_refused(gradkv("serve", "--socket", folder / "s", flag, value), flag)


def test_topology_without_a_gpu_says_where_trees_run(serve):
    no_gpu = ("env", "CUDA_VISIBLE_DEVICES=")
    flags = ("--topology", "examples/topologies/four_gpus.txt", "--log-level", "warn")
    daemon = serve(*flags, wrapper=no_gpu)
    assert re.search(r"warning: .*tree.*host", daemon.log.read_text())
    assert "tree" in daemon.status()["local_reduce"]


def test_nccl_without_a_gpu_is_a_warning(serve):
    daemon = serve("--local-reduce", "nccl", wrapper=("env", "CUDA_VISIBLE_DEVICES="))
    assert "warning: NCCL is not used: CUDA finds no GPU" in daemon.log.read_text()


def test_log_level(serve):
    quiet, usual = serve("--log-level", "warn"), serve()
    for daemon in quiet, usual:
        daemon.process.terminate()
        daemon.process.wait(PATIENCE)
    assert quiet.log.read_text() == ""
    assert "info: " in usual.log.read_text()


def test_tcp_needs_a_token_or_insecure(folder, serve):
    assert_refused(gradkv("serve", "--socket", folder / "s", *TCP), "--token-file", "--insecure")
    address = serve(*TCP, "--insecure").status()["self"]["address"]
    assert gradkv("status", "--address", address).returncode == 0


def test_tcp_checks_the_token(folder, serve, token):
    daemon = serve(*TCP, "--token-file", token)
    status = ("status", "--address", daemon.status()["self"]["address"])
    other = folder / "other"
    other.write_text("open barley")
    assert_refused(gradkv(*status), "--token-file")
    assert_refused(gradkv(*status, "--token-file", other), "refused the token", str(other))
    other.write_bytes(b"\xef\xbb\xbfopen sesame\r\n")
    result = gradkv(*status, env={"GRADKV_TOKEN_FILE": str(other)})
    assert result.returncode == 0
    assert "sesame" not in result.stdout + daemon.log.read_text()


def test_daemon_with_the_wrong_token_stays_outside(folder, serve, token):
    first = serve(*TCP, "--token-file", token)
    other = folder / "other"
    other.write_text("open barley")
    second = serve(*TCP, "--token-file", other, "--coordinator", first.status()["self"]["address"])
    wait_for(lambda: "token" in second.status()["coordinator_error"], "the refusal")
    assert len(first.status()["daemons"]) == 1


def test_port_in_use(folder, serve):
    address = serve(*TCP, "--insecure").status()["self"]["address"]
    second = gradkv("serve", "--socket", folder / "s", "--listen", address, "--insecure")
    assert_refused(second, address)


def test_daemons_start_in_any_order(serve, token, address):
    flags = ("--token-file", token, "--coordinator", address)
    early = serve(*flags, *TCP)
    coordinator = serve(*flags, "--listen", address)
    coordinator.await_daemons(2)
    early.await_daemons(2)


def test_sockets_are_private(folder, serve):
    daemon = serve(wrapper=("sh", "-c", 'umask 0; exec "$@"', "sh"))
    for path in daemon.socket, Path(f"{daemon.socket}.fd"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_socket_in_use(serve):
    daemon = serve()
    identity = daemon.status()["self"]["id"]
    assert_refused(gradkv("serve", "--socket", daemon.socket), str(daemon.socket))
    assert daemon.status()["self"]["id"] == identity


def test_stale_socket_is_replaced(serve):
    dead = serve()
    identity = dead.status()["self"]["id"]
    dead.kill()
    assert dead.socket.exists()
    assert serve(socket=dead.socket).status()["self"]["id"] != identity


def test_file_at_the_socket_path_is_kept(folder):
    notes = folder / "notes"
    notes.write_text("keep me")
    assert_refused(gradkv("serve", "--socket", notes), str(notes))
    assert notes.read_text() == "keep me"


def test_socket_of_another_program_is_kept(folder):
    path = str(folder / "s")
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as caller:
        listener.bind(path)
        listener.listen()
        identity = os.stat(path).st_ino
        assert_refused(gradkv("serve", "--socket", path), path)
        assert os.stat(path).st_ino == identity
        caller.connect(path)


def test_long_socket_path(folder):
    assert_refused(gradkv("serve", "--socket", folder / ("x" * 120)), "--socket", "bytes")


def test_descriptor_limit_is_raised(serve):
    daemon = serve(wrapper=("sh", "-c", 'ulimit -Sn 200; exec "$@"', "sh"))
    limits = Path(f"/proc/{daemon.process.pid}/limits").read_text()
    soft, hard = re.search(r"Max open files +(\d+) +(\d+)", limits).groups()
    assert soft == hard


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signal_stops_an_idle_daemon(serve, number):
    daemon = serve()
    daemon.process.send_signal(signal.SIGPIPE)
    daemon.process.send_signal(number)
    assert daemon.process.wait(PATIENCE) == 0
    assert not daemon.socket.exists()


@pytest.mark.parametrize("ending", ["close", "sigterm"])
def test_sigusr1_waits_for_the_running_job(serve, ending):
    daemon = serve()
    with Session(daemon.address) as worker:
        worker.join()
        daemon.process.send_signal(signal.SIGUSR1)
        wait_for(lambda: "as soon as" in daemon.log.read_text(), "the signal to arrive")
        assert worker.call(barrier={}).round == 1
        if ending == "close":
            worker.call(close={})
        else:
            daemon.process.terminate()
        assert daemon.process.wait(PATIENCE) == 0


def test_socket_path_is_not_read_as_a_uri(serve, folder):
    daemon = serve(socket=folder / "a#1?%41 é.sock")
    assert daemon.socket.is_socket()
    daemon.await_daemons(1)
