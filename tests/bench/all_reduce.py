"""Measures all-reduce against what the memory and the links allow, in turns within one run."""

import statistics

from tests.bench.figures import milliseconds, ratios_of, spread, verdict
from tests.bench.lab import Host, loopback_daemons, run_together, shaped_lab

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


def report(turns, limit, target):
    """`turns` has gradkv's seconds and those of its limit."""
    ours, limits = zip(*turns, strict=True)
    ratios = ratios_of(ours, limits)
    outcome = verdict(target, statistics.median(ratios) <= target) if target else ""
    print(f"  {'gradkv':22}{milliseconds(ours)}")
    print(f"  {limit:22}{milliseconds(limits)}")
    print(f"  {'ratio':22}{spread(ratios, '', 2)}{outcome}")


def one_host():
    print("\n1 host x 4 workers, 64 MiB in Empty() buffers")
    with loopback_daemons(1) as (daemon,):
        (output,) = run_together([(["tests/bench/one_host"], {"GRADKV_ADDRESS": daemon.address})])
    report([tuple(map(float, line.split())) for line in output.splitlines()], "two-thread loop", 2)


def cluster(lab, target):
    # Headers and the link's shaping stretch the bound as they stretch a bare transfer.
    bound = nominal_bound(lab.hosts)
    transfers = bound / wire_seconds(lab.hosts[0].mbit)
    turns = [(lab.time_all_reduce(SIZE), transfers * lab.time_bare_tcp(SIZE)) for _ in range(TURNS)]
    report(turns, f"{transfers:.2g} x bare TCP", target)
    ratio = statistics.median(ours for ours, _ in turns) / bound
    print(f"  {'nominal bound':22}{1e3 * bound:.1f} ms, ratio {ratio:.2f}")


def main():
    print("\nfloat32 all-reduce: median (least to most) over the turns")
    one_host()
    for name, hosts, target in CLUSTERS:
        print(f"\n{name}, {SIZE >> 20} MiB, links of {hosts[0].mbit} Mbit/s")
        with shaped_lab(hosts) as lab:
            if lab:
                cluster(lab, target)
