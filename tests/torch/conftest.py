import concurrent.futures
import contextlib
import itertools
import tempfile

import pytest
import torch

import gradkv
from tests.cli.program import PATIENCE, Daemon

torch.set_num_threads(1)
JOBS = itertools.count()


@pytest.fixture(scope="session")
def daemon():
    with tempfile.TemporaryDirectory(prefix="torch-", dir="/tmp") as folder:
        daemon = Daemon(
            f"{folder}/daemon.sock", "--progress-timeout", PATIENCE, "--data-dir", folder
        )
        yield daemon
        daemon.kill()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def on_threads(count, function):
    with concurrent.futures.ThreadPoolExecutor(count) as threads:
        futures = [threads.submit(function, rank) for rank in range(count)]
    errors = [error for future in futures if (error := future.exception())]
    if errors:  # One rank's failure fails the job, and so the others.
        raise min(errors, key=lambda error: isinstance(error, gradkv.Error))
    return [future.result() for future in futures]


def new_job(daemon, world_size):
    job = f"job {next(JOBS)}"
    return lambda rank: gradkv.connect(daemon.address, job=job, rank=rank, world_size=world_size)


@pytest.fixture
def run(daemon):
    """run(n, worker) calls worker(kv) for each rank of a new job, and returns the results."""

    def run(world_size, worker):
        connect = new_job(daemon, world_size)

        def work(rank):
            with connect(rank) as kv:
                return worker(kv)

        return on_threads(world_size, work)

    return run


@pytest.fixture
def run_elastic(daemon):
    """run_elastic(n, worker) calls worker(kv) n times, in a new job that waits for all of them."""

    def run(count, worker, **options):
        options = {"job": f"job {next(JOBS)}", "elastic": True, "min_workers": count} | options

        def work(_):
            with gradkv.connect(daemon.address, **options) as kv:
                return worker(kv)

        return on_threads(count, work)

    return run


@pytest.fixture
def alone(daemon):
    """The only worker of an elastic job."""
    with gradkv.connect(daemon.address, job=f"job {next(JOBS)}", elastic=True) as kv:
        yield kv


@pytest.fixture
def join(daemon):
    """join(n) gives all clients of a new job, for a test that forks and so runs no threads."""
    with contextlib.ExitStack() as stack:

        def join(world_size):
            clients = on_threads(world_size, new_job(daemon, world_size))
            return [stack.enter_context(kv) for kv in clients]

        yield join
