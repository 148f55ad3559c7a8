"""A reply never holds what was on the daemon's heap before, which may be another job's."""

import functools
import itertools

import numpy as np
import pytest

from tests.cli.stock_client import array, tensor, together
from tests.monitoring.rpcs import cluster, workers

# With this, glibc fills all that it hands out with 0x5A.
MARKING = ("env", "MALLOC_PERTURB_=165")


def by_all(sessions, **fields):
    replies = together(sessions, lambda _: fields)
    return np.array([array(reply) for reply in replies if reply.tensors])


@pytest.mark.parametrize("hosts", [[0], [0, 0], [0, 1]], ids=str)
def test_results_that_no_worker_gave_data_for(serve, address, hosts):
    daemons = cluster(functools.partial(serve, wrapper=MARKING), address, max(hosts) + 1)
    with workers([daemons[host] for host in hosts]) as sessions:
        for size, dtype in itertools.product((3, 100_000), ("float32", "float16")):
            ones = np.ones((len(hosts), size), dtype)
            bare = {"tensor": tensor(ones[0])["tensor"]}
            for reduce in ("REDUCE_SUM", "REDUCE_MEAN"):
                call = {"name": f"{size} {dtype} {reduce}", "weight": 0, "reduce": reduce}
                assert np.array_equal(by_all(sessions, all_reduce=call, **bare), 0 * ones)
            for rule in ({}, {"adam": {}}):
                key = f"{size} {dtype} {rule}"
                by_all(sessions, init={"key": key, "rule": rule}, **tensor(ones[0]))
                pulled = by_all(sessions, push_pull={"key": key, "weight": 0}, **bare)
                assert np.array_equal(pulled, ones)
