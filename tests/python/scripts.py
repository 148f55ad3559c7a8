"""Workers that are processes of their own."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import pytest

import gradkv
from tests.cli.program import PATIENCE
from tests.python import jobs

PREAMBLE = """
import os, signal, sys
import numpy as np
import gradkv
signal.signal(signal.SIGINT, signal.default_int_handler)
def say(*words):
    print(*words, flush=True)
"""


class Script:
    def __init__(self, source, address, job, world_size, first):
        settings = {"GRADKV_ADDRESS": address, "GRADKV_JOB": job, "WORLD_SIZE": str(world_size)}
        self.process = subprocess.Popen(
            [sys.executable, "-c", first + PREAMBLE + textwrap.dedent(source)],
            env=os.environ | settings | {"RANK": "0", "PYTHONWARNINGS": "ignore:This process"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.address, self.job = address, job

    def join(self):
        return gradkv.connect(self.address, job=self.job, rank=1, world_size=2)

    def expect(self, line):
        heard = self.process.stdout.readline()
        assert heard == line + "\n", heard or self.process.stderr.read()

    def end(self):
        """Returns the exit code and stderr."""
        _, errors = self.process.communicate(timeout=PATIENCE)
        return self.process.returncode, errors


@pytest.fixture
def script(addresses):
    started = []

    def start(source, address=addresses[0], world_size=2, first="", job=None):
        environment = pytest.MonkeyPatch()
        environment.delenv("GRPC_ENABLE_FORK_SUPPORT")
        started.append(Script(source, address, job or jobs.new_job(), world_size, first))
        environment.undo()
        return started[-1]

    yield start
    for each in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(each.process.pid, signal.SIGKILL)
        each.process.wait()


# Raises KeyboardInterrupt in the block, once the main thread is waiting inside it.
INTERRUPTED = """
import contextlib, threading, time
@contextlib.contextmanager
def interrupted(kv=None):
    def press():
        main = threading.main_thread().ident
        while sys._current_frames()[main].f_code is not gradkv._future.Gate.wait.__code__:
            time.sleep(0.01)
        if kv:
            kv.keys()  # The client takes calls in order, so it has seen the one that waits.
        os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=press).start()
    try:
        yield
        sys.exit("not interrupted")
    except KeyboardInterrupt:
        pass
"""
