"""A daemon's log: one line for each entry, and no secrets."""

import datetime
import json
import re

import pytest

from tests.cli.program import PATIENCE, gradkv, wait_for
from tests.cli.stock_client import Session

FORGERY = 'a\n2030-01-01 00:00:00.000 error: x\r\x1b[2J\x9b\u2028\u202e\u2066\x85"\\ {} %s é'
CHATTY_GRPC = ("env", "GRPC_VERBOSITY=debug", "GRPC_TRACE=http,api")


def final_log(daemon):
    daemon.process.terminate()
    assert daemon.process.wait(PATIENCE) == 0
    return daemon.log.read_bytes().decode()


@pytest.fixture
def hostile_log(serve, folder):
    def run(*flags):
        # A path is the one text that reaches the log without having to be UTF-8.
        daemon = serve(*flags, socket=folder / "\udcff\udcc2\n.sock")
        with Session(f"unix:{link(folder, daemon)}") as worker:
            worker.join(FORGERY)
            worker.call(close={})
        wait_for(lambda: b"finished" in daemon.log.read_bytes(), "the job to end")
        return final_log(daemon)

    return run


def link(folder, daemon):
    path = folder / "plain"
    path.symlink_to(daemon.socket)
    return path


def test_names_cannot_forge_a_line(hostile_log):
    log = hostile_log()
    assert "\\xff\\xc2\\x0a.sock" in log
    assert "{} %s é" in log
    assert "\\u2028\\u202e\\u2066" in log
    for line in log.splitlines():
        assert re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} info: ", line)
        assert line.isprintable()


def test_json_is_an_object_on_each_line(hostile_log):
    entries = [json.loads(line) for line in hostile_log("--log-format", "json").splitlines()]
    assert any("\\xff\\xc2\\x0a.sock" in entry["message"] for entry in entries)
    assert any("{} %s é" in entry["message"] for entry in entries)
    for entry in entries:
        assert list(entry) == ["time", "level", "pid", "source", "message"]
        assert (entry["level"], entry["source"]) == ("info", "gradkv")
        age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(entry["time"])
        assert 0 <= age.total_seconds() < 10 * PATIENCE


def test_failure_to_start_is_json_too(folder):
    env = {"GRADKV_LOG_FORMAT": "json"}
    result = gradkv("serve", "--socket", folder / "s", "--threads", '"\n', env=env)
    entry = json.loads(result.stderr)
    assert (result.returncode, entry["level"]) == (1, "error")
    assert entry["message"].startswith('--threads: ""\\x0a"')


def test_grpc_logs_through_the_same_sink_without_the_token(serve, token):
    flags = ("--listen", "127.0.0.1:0", "--token-file", token, "--log-format", "json")
    daemon = serve(*flags, "--log-level", "debug", wrapper=CHATTY_GRPC)
    address = daemon.status()["self"]["address"]
    assert gradkv("status", "--address", address, "--token-file", token).returncode == 0
    log = final_log(daemon)
    assert {json.loads(line)["source"] for line in log.splitlines()} == {"gradkv", "grpc"}
    assert "authorization" in log
    assert "sesame" not in log


def test_a_level_may_be_spelt_as_the_log_spells_it(serve):
    assert "info" not in final_log(serve("--log-level", "warning"))


def test_level_holds_for_grpc_too(serve):
    assert final_log(serve("--log-level", "off", wrapper=CHATTY_GRPC)) == ""


def test_password_in_an_etcd_url_is_not_repeated(folder):
    env = {"GRADKV_ETCD": "http://me:sesame@127.0.0.1:1"}
    for words in ["serve", "--socket", folder / "s"], ["doctor", "--socket", folder / "s"]:
        result = gradkv(*words, env=env)
        assert "cannot name a user" in result.stderr
        assert "sesame" not in result.stdout + result.stderr


def test_launch_leaves_json_lines_whole():
    flags = ("--hosts", 2, "--workers", 1, "--log-format", "json", "--log-level", "info")
    result = gradkv("launch", *flags, "--", "true")
    assert result.returncode == 0
    assert len({json.loads(line)["pid"] for line in result.stderr.splitlines()}) == 2
