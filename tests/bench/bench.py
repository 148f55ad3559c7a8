"""Measures all-reduce against what the memory and the links allow, in turns within one run."""

import contextlib
import signal
import statistics
import sys
import tempfile

from tests.bench.lab import Host, Lab, NoLab, run_together
from tests.cli.program import Daemon

SIZE = 16 << 20
TURNS = 7

# A name, the hosts, and the target for the ratio if there is one.
CLUSTERS = [
    ("2 hosts x 4 workers", [Host(4, 400)] * 2, 1.1),
    ("4 hosts x 1 worker", [Host(1, 400)] * 4, None),
    ("4 hosts x 1 worker, one at 100 Mbit/s", [Host(1, 400)] * 3 + [Host(1, 100)], None),
    ("4 hosts x 1 worker, 4 helpers", [Host(1, 400)] * 4 + [Host(0, 400)] * 4, None),
]


def wire_seconds(mbit):
    return SIZE * 8 / (mbit * 1e6)


def nominal_bound(hosts):
    """The least time in which the links can carry an all-reduce, counting no headers.

    With n worker hosts, one that owns a share s of the tensor sends and receives 1 + (n - 2)s
    tensors, and a helper n·s. The shares that fit in the time must add up to 1.
    """
    n = sum(host.workers > 0 for host in hosts)
    low = max(wire_seconds(host.mbit) for host in hosts if host.workers)
    if n == 2:
        return low

    def share(host, seconds):
        tensors = seconds / wire_seconds(host.mbit)
        return (tensors - 1) / (n - 2) if host.workers else tensors / n

    high = 2 * low
    while high - low > 1e-6:
        middle = (low + high) / 2
        fits = sum(share(host, middle) for host in hosts) >= 1
        low, high = (low, middle) if fits else (middle, high)
    return high


def spread(values, unit, digits):
    low, median, high = (f"{f(values):.{digits}f}" for f in (min, statistics.median, max))
    return f"{median}{unit} ({low} to {high})"


def report(turns, limit, target):
    """`turns` has gradkv's seconds and those of its limit."""
    ours, limits = ([1e3 * seconds for seconds in column] for column in zip(*turns, strict=True))
    ratios = [a / b for a, b in turns]
    verdict = ""
    if target:
        verdict = f", target {target}: {'met' if statistics.median(ratios) <= target else 'MISSED'}"
    print(f"  {'gradkv':22}{spread(ours, ' ms', 1)}")
    print(f"  {limit:22}{spread(limits, ' ms', 1)}")
    print(f"  {'ratio':22}{spread(ratios, '', 2)}{verdict}")


def one_host(stack, folder):
    print("\n1 host x 4 workers, 64 MiB in Empty() buffers")
    daemon = Daemon(f"{folder}/one.sock")
    stack.callback(daemon.kill)
    (output,) = run_together([(["tests/bench/one_host"], {"GRADKV_ADDRESS": daemon.address})])
    report([tuple(map(float, line.split())) for line in output.splitlines()], "two-thread loop", 2)


def cluster(stack, folder, name, hosts, target):
    print(f"\n{name}, {SIZE >> 20} MiB, links of {hosts[0].mbit} Mbit/s")
    try:
        lab = Lab(stack, folder, hosts)
    except NoLab as why:
        print(f"  skipped: {why}")
        return
    # Headers and the link's shaping stretch the bound as they stretch a bare transfer.
    bound = nominal_bound(hosts)
    transfers = bound / wire_seconds(hosts[0].mbit)
    turns = [(lab.time_all_reduce(SIZE), transfers * lab.time_bare_tcp(SIZE)) for _ in range(TURNS)]
    report(turns, f"{transfers:.2g} x bare TCP", target)
    ratio = statistics.median(ours for ours, _ in turns) / bound
    print(f"  {'nominal bound':22}{1e3 * bound:.1f} ms, ratio {ratio:.2f}")


def main():
    sys.stdout.reconfigure(line_buffering=True)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    print(*run_together([(["tests/bench/plan"], {})]))
    print("float32 all-reduce: median (least to most) over the turns")
    with tempfile.TemporaryDirectory(prefix="bench-", dir="/tmp") as folder:
        with contextlib.ExitStack() as stack:
            one_host(stack, folder)
        for row in CLUSTERS:
            with contextlib.ExitStack() as stack:
                cluster(stack, folder, *row)


if __name__ == "__main__":
    main()
