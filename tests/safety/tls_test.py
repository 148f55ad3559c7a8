"""Who gets in over TCP, as a client and as a peer, and what the others are told."""

import concurrent.futures
import socket
import subprocess

import grpc
import numpy as np
import pytest

import gradkv
from tests.cli.program import PATIENCE, reserved_address, wait_for
from tests.end_to_end.certificates import OPENSSL
from tests.python import jobs
from tests.safety.clients import assert_outcome, in_cpp, in_python, variables

ANY_PORT = ("--listen", "127.0.0.1:0")


def tcp(daemon):
    return daemon.status()["self"]["address"]


def one_way(authority, cert=None, key=None):
    """A daemon's flags. It needs a token beside them."""
    return ["--tls-cert", cert or authority.cert, "--tls-key", key or authority.key]


@pytest.mark.parametrize("guard", ["token", "mutual"])
def test_a_job_of_both_clients_on_two_hosts(serve, address, authority, token, guard):
    if guard == "token":
        flags, options = ["--token-file", token], {"token_file": token, "tls_ca": authority.ca}
    else:
        flags, options = [], authority.options
    flags += [*authority.flags, "--coordinator", address]
    serve("--listen", address, *flags)
    second = serve(*ANY_PORT, *flags)
    places = [(client, host) for client in (in_python, in_cpp) for host in (address, tcp(second))]

    def work(rank):
        client, host = places[rank]
        return client(host, rank=rank, world_size=4, **options)

    assert jobs.on_each(range(4), work) == ["OK: 10"] * 4
    assert int(second.status()["traffic"]["bytes_received"]) > 0


def test_the_unix_socket_needs_no_credentials_and_reads_none(client, serve, authority):
    daemon = serve(*ANY_PORT, *authority.flags)
    assert client(daemon.address, tls_ca="missing", token_file="missing") == "OK: 1"


def test_tls_does_not_replace_the_token(client, serve, address, authority, token, read_token):
    serve("--listen", address, "--token-file", token, *authority.flags)
    assert_outcome(client(address, **authority.options), "UNAUTHENTICATED", "needs a token")
    outcome = client(address, token_file=read_token, **authority.options)
    assert_outcome(outcome, "UNAUTHENTICATED", "refused the token", "GRADKV_TOKEN_FILE")


def test_mutual_tls_needs_a_good_certificate(client, serve, address, authority, stranger, token):
    serve("--listen", address, *authority.flags)
    for options in {}, {"token_file": token}:
        outcome = client(address, tls_ca=authority.ca, **options)
        assert_outcome(outcome, "UNAUTHENTICATED", "needs a client certificate", "GRADKV_TLS_CERT")
    outcome = client(address, **stranger.options | {"tls_ca": authority.ca})
    assert_outcome(outcome, "UNAUTHENTICATED", "refused the certificate", "--tls-ca")


def test_an_expired_client_certificate(serve, address, authority):
    serve("--listen", address, *authority.flags)
    cert, key = authority.issue("old", expired=True)
    options = {"tls_ca": authority.ca, "tls_cert": cert, "tls_key": key}
    assert_outcome(in_python(address, **options), "UNAUTHENTICATED", "valid today")
    assert_outcome(in_cpp(address, **options), "INVALID_ARGUMENT", "expired")


def test_an_untrusted_daemon(client, serve, address, authority, stranger, token):
    serve("--listen", address, "--token-file", token, *one_way(stranger))
    for trust in {"tls_ca": authority.ca}, {"tls_name": "localhost"}:
        outcome = client(address, token_file=token, **trust)
        assert_outcome(outcome, "UNAUTHENTICATED", "not trusted", "issuer", "GRADKV_TLS_CA")


def test_a_daemon_with_another_name(client, serve, address, authority, token):
    pair = authority.issue("named", "DNS:daemon.test")
    serve("--listen", address, "--token-file", token, *one_way(authority, *pair))
    options = {"token_file": token, "tls_ca": authority.ca}
    outcome = client(address, **options)
    assert_outcome(outcome, "UNAUTHENTICATED", "not for 127.0.0.1", "GRADKV_TLS_NAME")
    outcome = client(address, tls_name="other.test", **options)
    assert_outcome(outcome, "UNAUTHENTICATED", "not for other.test")
    assert client(address, tls_name="daemon.test", **options) == "OK: 1"


def test_tls_on_one_side_only(client, serve, authority, token):
    plain = tcp(serve(*ANY_PORT, "--token-file", token))
    secure = tcp(serve(*ANY_PORT, "--token-file", token, *one_way(authority)))
    outcome = client(plain, token_file=token, tls_ca=authority.ca)
    assert_outcome(outcome, "UNAUTHENTICATED", "does not use TLS", "--tls-cert")
    outcome = client(secure, token_file=token)
    assert_outcome(outcome, "UNAUTHENTICATED", "uses TLS", "GRADKV_TLS_CA")


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
def test_a_proxy_that_hangs_up_is_waited_out(client, serve, address, authority, secure):
    host, port = address.split(":")
    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        with socket.create_server((host, int(port))) as proxy:
            proxy.settimeout(PATIENCE)
            outcome = threads.submit(client, address, **authority.options if secure else {})
            for _ in range(6):
                proxy.accept()[0].close()
        serve("--listen", address, *(authority.flags if secure else ["--insecure"]))
        assert outcome.result() == "OK: 1"


def test_a_daemon_of_another_protocol(client):
    def hello(_, context):
        theirs = dict(context.invocation_metadata())["gradkv-protocol"]
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"it speaks 7-9, the caller {theirs}")

    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
    methods = {"Hello": grpc.unary_unary_rpc_method_handler(hello)}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("gradkv.v1.Store", methods)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        assert_outcome(client(f"127.0.0.1:{port}"), "FAILED_PRECONDITION", "7-9", "0-1")
    finally:
        server.stop(None).wait()


def test_a_client_of_another_protocol(serve, monkeypatch):
    monkeypatch.setattr(gradkv._channel, "OLDEST_PROTOCOL", 7)
    monkeypatch.setattr(gradkv._channel, "PROTOCOL", 9)
    outcome = in_python(serve().address).rpartition("refused this client")
    assert outcome[0].startswith("FAILED_PRECONDITION")
    assert all(version in outcome[2] for version in "0179")


@pytest.mark.parametrize("newcomer", ["no tls", "another authority", "no token"])
def test_a_peer_without_the_credentials_stays_outside(
    serve, address, authority, stranger, token, newcomer
):
    guard, flags = {
        "no tls": ([], ["--insecure"]),
        "another authority": ([], ["--tls-ca", authority.ca, *one_way(stranger)]),
        "no token": (["--token-file", token], authority.flags),
    }[newcomer]
    first = serve("--listen", address, *authority.flags, *guard)
    outsider = serve(*ANY_PORT, "--coordinator", address, *flags)
    wait_for(lambda: address in outsider.status()["coordinator_error"], "the refusal")
    insider = serve(*ANY_PORT, "--coordinator", address, *authority.flags, *guard)
    insider.await_daemons(2)
    assert {info["address"] for info in first.status()["daemons"]} == {address, tcp(insider)}


def test_files_as_windows_saves_them(client, serve, address, authority, folder):
    serve("--listen", address, *authority.flags)
    options = {name: folder / name for name in authority.options}
    for name, path in authority.options.items():
        text = path.read_text().strip() if name != "tls_ca" else "# Zürich\n" + path.read_text()
        options[name].write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert client(address, **options) == "OK: 1"


def test_bad_files_are_named_before_connecting(client, address, authority, stranger, folder):
    cert, key = authority.cert, authority.key
    locked, damaged = folder / "locked", folder / "damaged"
    command = [OPENSSL, "pkey", "-in", key, "-out", locked, "-aes128", "-passout", "pass:word"]
    subprocess.run(command, check=True)
    lines = cert.read_text().splitlines()
    damaged.write_text("\n".join([*lines[:2], lines[-1]]))
    for options, phrase in [
        ({"tls_ca": folder / "missing"}, f"cannot read {folder}/missing"),
        ({"tls_ca": key}, f"{key} has no whole certificate"),
        ({"tls_ca": damaged}, "is damaged"),
        ({"tls_cert": cert}, "needs its key"),
        ({"tls_key": key}, "needs its certificate"),
        ({"tls_cert": cert, "tls_key": cert}, f"{cert} has no whole private key"),
        ({"tls_cert": cert, "tls_key": stranger.key}, "is not"),
        ({"tls_cert": cert, "tls_key": locked}, "is encrypted"),
        ({"tls_cert": cert, "tls_key": key.read_text()}, "must be the path of a file"),
    ]:
        outcome = client(address, **options)
        assert outcome.startswith(("INVALID_ARGUMENT", "NOT_FOUND")), outcome
        assert phrase in outcome
        assert key.read_text().splitlines()[1] not in outcome


@pytest.fixture
def place():
    """A second address, which stays free while its daemon restarts."""
    with reserved_address() as text:
        yield text


def test_an_elastic_worker_rejoins_with_the_settings_of_its_environment(
    serve, address, place, authority, monkeypatch
):
    flags = [*authority.flags, "--coordinator", address]
    serve("--listen", address, *flags)
    second = serve("--listen", place, *flags)
    for name, value in variables(job="j", tls_name="localhost", **authority.options).items():
        monkeypatch.setenv(name, value)

    def work(host):
        with gradkv.connect(host, elastic=True, min_workers=2, timeout=PATIENCE) as kv:
            kv.init("w", np.zeros(1), optimizer=gradkv.Sgd(1))
            fresh = 0
            for step in kv.steps("train", size=8, global_batch=2, epochs=1):
                fresh += step.fresh
                if host == place and (step.number, fresh) == (2, 1):
                    second.kill()
                    serve("--listen", place, *flags)
                kv.push("w", np.array([-1.0 * len(step.indices)]))
                step.commit()
            return kv.pull("w")[0], fresh

    assert jobs.on_each([address, place], work) == [(8, 1), (8, 2)]


def test_an_inherited_insecure_does_not_undo_mutual_tls(client, serve, address, authority):
    daemon = serve("--listen", address, *authority.flags, wrapper=("env", "GRADKV_INSECURE=1"))
    assert_outcome(client(address, tls_ca=authority.ca), "UNAUTHENTICATED", "certificate")
    assert "security on TCP: mutual TLS" in daemon.log.read_text()
