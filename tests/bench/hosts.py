"""Runs up to 32 daemons, and sets what grows with their number beside the cost model."""

import contextlib
import itertools
import statistics
import subprocess
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

from tests.bench import cost_model as model
from tests.bench.lab import FIRST_HOST, NETLAB, Host, loopback_daemons, shaped_lab, start_daemon
from tests.bench.usage import cpu_seconds

SIZES = [4, 8, 16, 32]
FITTED = [8, 16]  # They have a hub, like the larger.
SMALL, MIDDLE, LARGE = 4 << 10, 256 << 10, 2 << 20
TURNS = 3
ROUNDS = 15
IDLE = 2.5  # Seconds: one period of the pings.
SLOW_MBIT = 20

small_round = partial(model.round_messages, size=SMALL)
large_round = partial(model.round_messages, size=LARGE)
small_step = partial(model.step_messages, size=SMALL)

# Each with its formula, and whether that needs a factor.
ROWS = {
    "connections at the start": (model.connections_at_start, False),
    "connections after 2 MiB": (model.connections_at_most, False),
    "idle packets/s at the start": (model.connections_at_start, True),
    "idle packets/s after 2 MiB": (model.connections_at_most, True),
    "4 KiB round, packets": (small_round, True),
    "4 KiB round, ms": (small_round, True),
    "4 KiB round, daemons' CPU ms": (small_round, True),
    "4 KiB step, packets": (small_step, True),
    "4 KiB step, ms": (small_step, True),
    "2 MiB round, ms": (large_round, True),
    "2 MiB as one_bit, ms": (partial(large_round, compressed=True), True),
    "form a job, packets": (model.swaps, True),
    "form a job, ms": (model.swaps, True),
    "end a job, packets": (model.swaps, True),
    "kill to next commit, packets": (model.swaps, True),
    "kill to next commit, ms": (model.swaps, True),
}


class Workers:
    """A tests/bench/hosts_workers, and what the daemons spend on its commands."""

    jobs = itertools.count()

    def __init__(self, stack, daemons):
        self._daemons = daemons
        command = ["tests/bench/hosts_workers", *(daemon.address for daemon in daemons)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        stack.callback(self._process.kill)

    def do(self, *words):
        """Returns the milliseconds that it took."""
        print(*words, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, f"the workers failed at {words}"
        return 1e3 * float(answer)

    def connect(self, kind):
        return self.do(kind, f"job-{next(self.jobs)}")

    def tcp(self, counter):
        lines = Path(f"/proc/{self._daemons[0].process.pid}/net/snmp").read_text().splitlines()
        names, values = (line.split() for line in lines if line.startswith("Tcp:"))
        return int(values[names.index(counter)])

    def packets_until_quiet(self, before):
        """Records are still being written when the workers have their answers."""
        last = None
        for _ in range(20):
            if last == (last := self.tcp("OutSegs")):
                break
            time.sleep(0.15)
        return last - before

    def cpu(self):
        return sum(cpu_seconds(daemon.process) for daemon in self._daemons)


def measure_idle(workers, when, figures):
    workers.packets_until_quiet(0)
    figures[f"connections {when}"].append(workers.tcp("CurrEstab") / 2)
    before = workers.tcp("OutSegs")
    time.sleep(IDLE)
    figures[f"idle packets/s {when}"].append((workers.tcp("OutSegs") - before) / IDLE)


def measure_repeated(workers, name, words, figures):
    workers.do(*words)
    for _ in range(TURNS):
        packets, cpu = workers.tcp("OutSegs"), workers.cpu()
        figures[f"{name}, ms"].append(workers.do(*words) / ROUNDS)
        figures[f"{name}, packets"].append((workers.tcp("OutSegs") - packets) / ROUNDS)
        figures[f"{name}, daemons' CPU ms"].append(1e3 * (workers.cpu() - cpu) / ROUNDS)


def measure_fixed(workers, figures):
    for _ in range(TURNS):
        before = workers.tcp("OutSegs")
        figures["form a job, ms"].append(workers.connect("fixed"))
        formed = workers.packets_until_quiet(before)
        figures["form a job, packets"].append(formed)
        workers.do("close")
        figures["end a job, packets"].append(workers.packets_until_quiet(before + formed))
    workers.connect("fixed")
    measure_idle(workers, "at the start", figures)
    measure_repeated(workers, "4 KiB round", ("reduce", SMALL, ROUNDS, "none"), figures)
    for name, codec in ("2 MiB round, ms", "none"), ("2 MiB as one_bit, ms", "one_bit"):
        figures[name] = [workers.do("reduce", LARGE, 1, codec) for _ in range(1 + TURNS)][1:]
    measure_idle(workers, "after 2 MiB", figures)
    workers.do("close")


def measure_elastic(workers, daemons, figures):
    workers.connect("elastic")
    measure_repeated(workers, "4 KiB step", ("step", ROUNDS, len(daemons)), figures)
    before = workers.tcp("OutSegs")
    daemons[-1].process.kill()
    figures["kill to next commit, ms"].append(workers.do("step", 1, len(daemons) - 1))
    figures["kill to next commit, packets"].append(workers.tcp("OutSegs") - before)


def start_apart(stack, count):
    """In a network namespace, if there can be one, so that only their own packets count."""
    name = f"gradkv-{time.time_ns()}"
    stack.callback(subprocess.run, [NETLAB, "down", name], capture_output=True)
    if subprocess.run([NETLAB, "up", name, "none"], capture_output=True).returncode != 0:
        print(f"  with {count} daemons: no root, so the counts include all of this machine's TCP")
        return stack.enter_context(loopback_daemons(count))
    flags = ("--coordinator", f"{FIRST_HOST}:7000", "--insecure")
    daemons = [start_daemon(stack, *flags, wrapper=[NETLAB, "exec", name, 0]) for _ in range(count)]
    daemons[0].await_daemons(count)
    return daemons


def measure(count):
    figures = defaultdict(list)
    with contextlib.ExitStack() as stack:
        daemons = start_apart(stack, count)
        workers = Workers(stack, daemons)
        measure_fixed(workers, figures)
        measure_elastic(workers, daemons, figures)
    return {row: statistics.median(figures[row]) for row in ROWS}


def print_row(label, cells):
    print(f"  {label:30}" + "".join(f"{cell:>18}" for cell in cells))


def beside(measured, predicted):
    digits = 1 if measured < 100 else 0
    return f"{measured:.{digits}f} ({predicted:.{digits}f})"


def report_loopback():
    print(f"\nhosts: 1 worker each; in brackets the model, with factors fitted at {FITTED} hosts")
    measured = {n: measure(n) for n in SIZES}
    print_row("", [f"{n} hosts" for n in SIZES])
    for row, (formula, fitted) in ROWS.items():
        factor = model.fit(formula, {n: measured[n][row] for n in FITTED}) if fitted else 1
        print_row(row, [beside(measured[n][row], factor * formula(n)) for n in SIZES])


def report_shaped():
    print(f"\nhosts: on links of {SLOW_MBIT} Mbit/s; in brackets the model's bound, not fitted")
    cells = defaultdict(list)
    for n in SIZES:
        with shaped_lab([Host(1, SLOW_MBIT)] * n) as lab, contextlib.ExitStack() as stack:
            if lab is None:
                return
            workers = Workers(stack, lab.daemons)
            workers.connect("fixed")
            for label, size in ("256 KiB round, ms", MIDDLE), ("2 MiB round, ms", LARGE):
                workers.do("reduce", size, 1, "none")
                times = (1 << 20) // size + 1  # Together they outlast the links' bursts.
                predicted = 1e3 * model.link_seconds(n, size, 1e6 * SLOW_MBIT)
                took = workers.do("reduce", size, times, "none") / times
                cells[label].append(beside(took, predicted))
    print_row("", [f"{n} hosts" for n in SIZES])
    for label, row in cells.items():
        print_row(label, row)


def main():
    report_loopback()
    report_shaped()
