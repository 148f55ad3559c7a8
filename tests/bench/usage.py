"""What a running process has used, as Linux counts it."""

import contextlib
import re
import time
from pathlib import Path


def resident_bytes(process, peak=False):
    """It includes the shared memory that the process has touched."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+) kB", status)[1]) << 10


def cpu_seconds(process):
    # The clock that clock_getcpuclockid gives. /proc counts only in ticks of 10 ms.
    return time.clock_gettime(~process.pid << 3 | 2)


def sleeps(process):
    """How often each of its threads has gone to sleep, by id."""
    counts = {}
    for thread in Path(f"/proc/{process.pid}/task").iterdir():
        with contextlib.suppress(OSError):  # It has ended.
            status = (thread / "status").read_text()
            counts[thread.name] = int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", status)[1])
    return counts
