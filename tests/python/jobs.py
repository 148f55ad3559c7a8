"""Jobs whose workers are threads of the test."""

import concurrent.futures
import contextlib
import itertools

import gradkv
from tests.cli.program import PATIENCE

_numbers = itertools.count()


def new_job():
    return f"job-{next(_numbers)}"


def on_each(items, work):
    """Runs work(item) for all items at once, and returns the results in order."""
    with concurrent.futures.ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items))


def join(addresses, world_size, **options):
    """Connects one client for each rank. The ranks go round the addresses."""
    options = {"job": new_job(), "world_size": world_size, "timeout": PATIENCE} | options
    return on_each(
        range(world_size),
        lambda rank: gradkv.connect(addresses[rank % len(addresses)], rank=rank, **options),
    )


def run(addresses, world_size, work, **options):
    """Runs work(kv) as each rank of a new job. A worker's own exception wins over its echoes."""

    def worker(kv):
        try:
            with kv:
                return work(kv), None
        except BaseException as error:
            return None, error

    results, errors = zip(*on_each(join(addresses, world_size, **options), worker), strict=True)
    errors = [error for error in errors if error is not None]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, gradkv.UnavailableError))
    return list(results)


@contextlib.contextmanager
def clients(addresses, world_size, **options):
    """For one thread that plays all ranks. What is still open at the end is dropped."""
    joined = join(addresses, world_size, **options)
    try:
        yield joined
    finally:
        for kv in joined:
            with contextlib.suppress(InterruptedError), kv:
                raise InterruptedError
