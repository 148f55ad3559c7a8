import base64
import http.client
import re
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.program import PATIENCE, assert_refused, gradkv
from tests.cli.stock_client import CallError, together
from tests.monitoring.rpcs import ONES, cluster, push, workers

ANY_PORT = ("--metrics", "127.0.0.1:0")


def fetch(daemon, password=None, path="/metrics"):
    place = re.search(r"metrics at http://(\S+)/metrics", daemon.log.read_text())[1]
    secret = base64.b64encode(f"prometheus:{password}".encode()).decode()
    connection = http.client.HTTPConnection(place, timeout=PATIENCE)
    connection.request(
        "GET", path, headers={"Authorization": f"Basic {secret}"} if password else {}
    )
    response = connection.getresponse()
    return response.status, response.read().decode()


def scrape(daemon):
    """A function from a sample's name and labels to its value."""
    families = text_string_to_metric_families(fetch(daemon)[1])
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        (found,) = (s.value for s in samples if (s.name, s.labels) == (f"gradkv_{name}", labels))
        return found

    return value


def test_a_job_is_counted(serve, address):
    daemons = cluster(serve, address, 2, *ANY_PORT, "--nic-speed", "8mbit")
    with workers(daemons) as sessions:
        for _ in range(3):
            together(sessions, lambda _: push())
        with pytest.raises(CallError):
            sessions[0].call(pull={"key": "unknown"})
        value, theirs = map(scrape, daemons)
    assert (value("daemons"), value("cluster_reachable"), value("connections")) == (2, 1, 1)
    assert value("nic_bytes_per_second") == 1e6
    assert ONES.nbytes < value("memory_reserved_bytes") < value("memory_limit_bytes")
    assert value("sent_bytes_total") == theirs("received_bytes_total") == 4 * ONES.nbytes
    assert value("job_state", job_name="default", state="running") == 1
    assert value("job_workers", job_name="default") == 2
    assert value("job_rounds_total", job_name="default") == 3
    assert value("call_seconds_count", call="push") == 3
    assert value("call_errors_total", call="pull", code="NOT_FOUND") == 1


def test_a_name_stays_a_label(serve):
    daemon = serve(*ANY_PORT, "--insecure")
    with workers([daemon], job='é"} 1\ngradkv_daemons 99\x1b[2J\r\u202e \\'):
        value = scrape(daemon)
    assert value("job_keys", job_name='é"} 1\\x0agradkv_daemons 99\\x1b[2J\\x0d\\u202e \\') == 1
    assert value("daemons") == 1


def test_either_token_is_the_password(serve, token, folder):
    (folder / "reader").write_text("only: looking\n")
    daemon = serve(*ANY_PORT, "--token-file", token, "--read-token-file", folder / "reader")
    for password in (None, "open", "open sesame!"):
        code, text = fetch(daemon, password)
        assert code == 401
        assert "gradkv_" not in text
    for password in ("open sesame", "only: looking"):
        code, text = fetch(daemon, password)
        assert code == 200
        assert "gradkv_daemons 1" in text
        assert password not in text
    assert fetch(daemon, "open sesame", "/")[0] == 404


def test_an_unguarded_or_taken_port_is_refused(folder):
    command = ["serve", "--socket", folder / "a.sock", "--metrics"]
    assert_refused(gradkv(*command, "127.0.0.1:0"), "--metrics needs --token-file")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        place = f"127.0.0.1:{taken.getsockname()[1]}"
        assert_refused(gradkv(*command, place, "--insecure"), "--metrics", place, "in use")
    assert not list(folder.iterdir())


def test_a_daemon_that_loses_the_coordinators_port_at_the_last_moment_takes_another(serve, address):
    """Its own metrics take the port after it was found free, as a second daemon may."""
    daemon = serve("--coordinator", address, "--metrics", address, "--insecure")
    assert daemon.status()["self"]["address"] not in ("", address)
