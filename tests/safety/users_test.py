"""A Unix socket joins only processes of one user, whatever its file's mode says."""

import os
import subprocess
import sys

import pytest

from tests.cli.program import GRADKV, PATIENCE, wait_for
from tests.safety.clients import assert_outcome

OTHER = 54321

_trial = subprocess.run(
    [sys.executable, "-c", f"import os; os.setuid({OTHER})"], capture_output=True
)
pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or _trial.returncode != 0,
    reason="needs root, and a user namespace with more than one uid",
)

# Prints how many bytes the daemon says first: a ticket, or HTTP/2's settings.
CALLER = """
import contextlib, os, socket, sys
os.setuid(int(sys.argv[2]))
kind = socket.SOCK_SEQPACKET if sys.argv[1].endswith(".fd") else socket.SOCK_STREAM
connection, heard = socket.socket(socket.AF_UNIX, kind), b""
connection.connect(sys.argv[1])
with contextlib.suppress(ConnectionError):
    if kind == socket.SOCK_STREAM:
        connection.sendall(b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n")
    heard = connection.recv(100)
print(len(heard))
"""

# Hangs up on every caller, until it is killed.
LISTENER = """
import os, socket, sys
os.setuid(int(sys.argv[2]))
kind = socket.SOCK_SEQPACKET if sys.argv[1].endswith(".fd") else socket.SOCK_STREAM
listener = socket.socket(socket.AF_UNIX, kind)
listener.bind(sys.argv[1])
listener.listen()
print(flush=True)
while True:
    listener.accept()[0].close()
"""


def as_user(uid):
    """It keeps the right to read the program, wherever that was built."""
    return ["setpriv", f"--reuid={uid}", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]


def daemon_of(uid, serve):
    return serve(wrapper=as_user(uid))


def opened_to_all(daemon):
    daemon.socket.parent.chmod(0o755)
    for path in daemon.socket, f"{daemon.socket}.fd":
        os.chmod(path, 0o666)
    return daemon


@pytest.mark.parametrize("suffix", ["", ".fd"], ids=["grpc", "descriptors"])
def test_the_daemon_hangs_up_on_another_user(serve, suffix):
    daemon = opened_to_all(serve())

    def heard(uid):
        command = [sys.executable, "-c", CALLER, f"{daemon.socket}{suffix}", str(uid)]
        return int(subprocess.check_output(command, timeout=PATIENCE))

    assert heard(OTHER) == 0
    wait_for(lambda: f"uid {OTHER}" in daemon.log.read_text(), "the line in the log")
    assert heard(0) > 0


def test_that_user_is_told_at_once(client, serve):
    daemon = serve()
    advice = "run as the daemon's user"
    assert_outcome(client(daemon.address, uid=OTHER), "PERMISSION_DENIED", "denied", advice)
    opened_to_all(daemon)
    assert_outcome(client(daemon.address, uid=OTHER), "PERMISSION_DENIED", "to uid 0", advice)


@pytest.mark.parametrize("words", [["status"], ["doctor"], ["drop", "job"]], ids=lambda w: w[0])
def test_the_program_tells_that_user_whose_daemon_it_is(serve, words):
    command = [*as_user(OTHER), GRADKV, *words, "--socket", opened_to_all(serve()).socket]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    assert "(it belongs to uid 0); run as the daemon's user" in done.stdout + done.stderr


def test_root_may_use_another_users_daemon(client, serve):
    assert_outcome(client(daemon_of(OTHER, serve).address), "OK")


@pytest.mark.parametrize("suffix", ["", ".fd"], ids=["grpc", "descriptors"])
def test_a_client_does_not_join_another_users_socket(client, serve, folder, suffix):
    daemon = opened_to_all(daemon_of(OTHER + 1, serve))
    path = f"{daemon.socket}{suffix}"
    os.unlink(path)
    folder.chmod(0o777)
    command = [sys.executable, "-c", LISTENER, path, str(OTHER)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as listener:
        try:
            assert listener.stdout.readline()
            os.chmod(path, 0o666)
            outcome = client(daemon.address, uid=OTHER + 1)
        finally:
            listener.kill()
    assert_outcome(outcome, "PERMISSION_DENIED", f"{path} (it belongs to uid {OTHER})")
