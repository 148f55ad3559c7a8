import itertools
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.cli.program import GRADKV, Daemon, reserved_address


@pytest.fixture
def folder():
    """Short, because a socket's path must be."""
    with tempfile.TemporaryDirectory(prefix="cli-", dir="/tmp") as path:
        yield Path(path)


@pytest.fixture
def token(folder):
    path = folder / "token"
    path.write_text("open sesame\n")
    return path


@pytest.fixture
def address():
    with reserved_address() as text:
        yield text


@pytest.fixture
def serve(folder):
    daemons = []
    numbers = itertools.count()

    def start(*flags, socket=None, **options):
        daemons.append(Daemon(socket or folder / f"{next(numbers)}.sock", *flags, **options))
        return daemons[-1]

    yield start
    for daemon in daemons:
        daemon.kill()


@pytest.fixture
def start(folder):
    """Starts `gradkv` in the background, with its temporary files in folder/tmp."""
    processes = []
    (folder / "tmp").mkdir()

    def run(*arguments, env=None, wrapper=(), **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0} | options
        env = os.environ | {"TMPDIR": str(folder / "tmp")} | (env or {})
        command = [*wrapper, GRADKV, *map(str, arguments)]
        processes.append(subprocess.Popen(command, env=env, **options))
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.wait()
