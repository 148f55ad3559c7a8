"""Runs the built `gradkv` program, on private sockets and on loopback."""

import contextlib
import json
import os
import select
import socket
import subprocess
import time
from pathlib import Path

GRADKV = os.path.abspath("cli/gradkv")
PATIENCE = 60  # Seconds. Only a failing test waits this long.


def gradkv(*arguments, env=None, **options):
    options = {"capture_output": True, "text": True, "timeout": PATIENCE} | options
    command = [GRADKV, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | (env or {}), **options)


def assert_refused(result, *phrases):
    assert result.returncode in (1, 2)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for phrase in phrases:
        assert phrase in result.stderr


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)
    return value


def read_until(stream, phrase):
    """For an unbuffered pipe. Fails with what came instead, if the pipe ends or falls silent."""
    seen = b""
    while phrase.encode() not in seen:
        line = stream.readline() if select.select([stream], [], [], PATIENCE)[0] else b""
        assert line, f"waited in vain for {phrase!r}, after {seen!r}"
        seen += line


def finish(launch):
    out, err = launch.communicate(timeout=PATIENCE)
    return launch.returncode, out.decode(), err.decode()


def processes(folder):
    """The live processes that descend from the `start` fixture's, with their command lines."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"TMPDIR={folder}/tmp".encode() in (entry / "environ").read_bytes().split(b"\0"):
                found[int(entry.name)] = (entry / "cmdline").read_bytes().split(b"\0")
    return found


@contextlib.contextmanager
def reserved_address():
    """A loopback address that a daemon can listen on, and that the system gives to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


class Daemon:
    """A `gradkv serve` that answers. `wrapper` is a command to run it under."""

    def __init__(self, socket_path, *flags, wrapper=(), program=GRADKV):
        self.socket = Path(socket_path)
        self.address = f"unix:{socket_path}"
        self.log = self.socket.with_suffix(".log")
        with self.log.open("w") as log:
            command = [*wrapper, program, "serve", "--socket", socket_path, *flags]
            self.process = subprocess.Popen(list(map(str, command)), stderr=log)
        try:
            wait_for(self._answers, "the daemon")
        except BaseException:
            self.kill()
            raise

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        return gradkv("status", "--local", "--address", self.address).returncode == 0

    def status(self):
        result = gradkv("status", "--local", "--address", self.address, "--format", "json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def await_daemons(self, count):
        wait_for(lambda: len(self.status()["daemons"]) == count, f"{count} daemons")

    def kill(self):
        self.process.kill()
        self.process.wait()
