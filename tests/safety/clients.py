"""The same small program on each client. It returns "OK: VALUE" or "CODE: MESSAGE".

A "worker" adds its rank + 1 to the others' in the key "w", a "reader" pulls that key, a "writer" is
a reader that pushes it, and an "elastic" worker only joins.
"""

import os
import re
import subprocess
import sys

import grpc
import numpy as np

import gradkv
from tests.cli.program import PATIENCE

SIZE = 400_000  # Floats. They take more than one message.


def in_python(address, role="worker", uid=None, **options):
    if uid is not None:
        return _run([sys.executable, __file__, role, uid], address, options)
    kind = {"reader": role in ("reader", "writer"), "elastic": role == "elastic"}
    try:
        with gradkv.connect(address, timeout=PATIENCE, **kind, **options) as kv:
            x = np.full(SIZE, kv.rank + 1, np.float32)
            if role == "worker":
                kv.init("w", x)
                kv.push_pull("w", x, x)
            elif role == "reader":
                kv.pull("w", x)
            elif role == "writer":
                kv.push("w", x).result()
        return f"OK: {x[-1]:g}"
    except gradkv.Error as error:
        words = re.findall("[A-Z][a-z]+", type(error).__name__)[:-1]
        return f"{'_'.join(words).upper()}: {error}"


def in_cpp(address, role="worker", uid=None, **options):
    return _run(["tests/safety/worker", role, *([] if uid is None else [uid])], address, options)


def variables(**options):
    return {
        ("" if name in ("rank", "world_size") else "GRADKV_") + name.upper(): str(value)
        for name, value in options.items()
    }


def assert_outcome(outcome, code, *phrases):
    """A client that waited out its timeout instead of giving up has the code UNAVAILABLE."""
    assert outcome.startswith(f"{code}: "), outcome
    for phrase in phrases:
        assert phrase in outcome, outcome


def _run(command, address, options):
    env = os.environ | variables(address=address, connect_timeout=PATIENCE, **options)
    result = subprocess.run(
        list(map(str, command)), env=env, capture_output=True, text=True, timeout=2 * PATIENCE
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


if __name__ == "__main__":
    grpc.insecure_channel(os.environ["GRADKV_ADDRESS"]).close()  # It imports the rest of gRPC.
    os.setuid(int(sys.argv[2]))  # After the imports, which that user may be unable to read.
    print(in_python(None, sys.argv[1]), end="")
