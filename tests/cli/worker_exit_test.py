"""A worker's process ends, however late gRPC's threads are."""

import sys

import pytest

from tests.cli.program import finish

# gRPC's threads, which have no names, stall while they hold a call's lock. The code has globals
# of its own, or a stalled thread would keep the script's objects from being finalized.
STALLS = """
import threading, time
Plain = threading.Condition
class Stalling(Plain):
    def __exit__(self, *exception):
        if threading.current_thread().name.startswith("Thread-"):
            time.sleep(0.1)
        super().__exit__(*exception)
threading.Condition = lambda lock=None: Plain(lock) if lock else Stalling()
"""

SCRIPTS = {
    "library": """
import gradkv
kv = gradkv.connect()
""",
    "stock": """
import os
from tests.cli.stock_client import Session
with Session(os.environ["GRADKV_ADDRESS"]) as worker:
    worker.join().call(close={})
""",
}


@pytest.mark.parametrize("client", SCRIPTS)
def test_exit_does_not_wait_for_a_thread_that_it_has_ended(start, client):
    script = f"exec({STALLS!r}, {{}})" + SCRIPTS[client]
    launch = start("launch", "--workers", 1, "--", sys.executable, "-c", script)
    assert finish(launch) == (0, "", "")
