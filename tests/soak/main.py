"""Trains through random faults, and then audits the job against an undisturbed run."""

import argparse
import contextlib
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.etcd.members import Etcd
from tests.soak.audit import audit, epochs_of, model_difference
from tests.soak.cluster import Cluster, Settings
from tests.soak.faults import Faults
from tests.soak.processes import SoakError

WORKERS = 2, 1, 2, 1  # On each host.
PAUSE = 0.02


def disturbed_run(folder, etcd, faults, seed, liveness, spoilt_step=-1):
    most_processes = sum(WORKERS) + faults * max(WORKERS)
    settings = Settings(WORKERS, liveness, most_processes, PAUSE, spoilt_step)
    start = time.monotonic()
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack, folder / "disturbed", etcd, settings)
        driver = Faults(cluster, seed)
        stack.callback(print_faults, driver, cluster.history)
        for done in range(1, faults + 1):
            driver.inflict_one()
            if done % 25 == 0:
                seconds = time.monotonic() - start
                print(f"{done} faults and {cluster.history.steps} steps in {seconds:.0f} s")
        cluster.settle()
        cluster.finish()
    return cluster.history


def undisturbed_run(folder, etcd, epochs):
    """Returns the final state. One worker gets there soonest, and the batches are the same."""
    with contextlib.ExitStack() as stack:
        settings = Settings(workers=(1,), liveness=60, most_processes=1, epochs=epochs)
        cluster = Cluster(stack, folder / "undisturbed", etcd, settings)
        cluster.finish()
    (state,) = cluster.history.states.values()
    return state


def print_faults(driver, history):
    print(f"{driver.kinds.total()} faults:")
    for (action, target), count in sorted(driver.kinds.items()):
        print(f"{count:6} {action} of a {target}")
    for circumstance, count in driver.circumstances.items():
        print(f"{count:6} of them {circumstance}")
    print(f"{history.steps} steps, of which {len(history.redone)} were redone")


def soak(folder, faults, seed, liveness, spoilt_step=-1):
    """Returns the disturbed run's History, and the undisturbed run's state."""
    with Etcd(folder) as etcd:
        history = disturbed_run(folder, etcd.flags, faults, seed, liveness, spoilt_step)
        return history, undisturbed_run(folder, etcd.flags, epochs_of(history))


def print_audit(history, reference):
    if findings := audit(history, reference):
        raise SoakError("\n    ".join(["the audit finds that", *findings]))
    difference = max(model_difference(state, reference) for state in history.states.values())
    print(f"every sample counted once in each of {epochs_of(history)} epochs")
    print(f"none of {history.acknowledged.total()} acknowledged asynchronous pushes was lost")
    print(f"the model differs from the undisturbed run's by {difference:.1e} of its size")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--faults", type=int, default=300, help="how many (default: %(default)s)")
    parser.add_argument(
        "--seed",
        type=int,
        default=random.randrange(10**6),
        help="fixes the order of the kinds of fault, though not where they land (default: random)",
    )
    parser.add_argument(
        "--liveness-timeout",
        type=float,
        default=1.5,
        metavar="SECONDS",
        help="the daemons'; raise it on a busy machine (default: %(default)s)",
    )
    arguments = parser.parse_args()
    if arguments.faults < 0 or not arguments.liveness_timeout > 0:
        parser.error("--faults must be at least 0, and --liveness-timeout above 0")
    return arguments


def main():
    arguments = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    folder = Path(tempfile.mkdtemp(prefix="soak-", dir="/tmp"))  # Short enough for sockets.
    print(f"seed {arguments.seed}; the logs are in {folder}, and stay unless the soak passes")
    try:
        print_audit(*soak(folder, arguments.faults, arguments.seed, arguments.liveness_timeout))
    except SoakError as error:
        sys.exit(f"FAILED: {error}\nseed {arguments.seed}; the logs are in {folder}")
    shutil.rmtree(folder)
    print("PASSED")


if __name__ == "__main__":
    main()
