import functools
import tempfile
from pathlib import Path

import pytest

from tests.cli.conftest import address, folder, serve, token  # noqa: F401
from tests.cli.program import PATIENCE, Daemon, reserved_address
from tests.python import jobs
from tests.python.scripts import script  # noqa: F401


@pytest.fixture(scope="session")
def cluster():
    """Two daemons. The first also serves TCP, at its `tcp`. Checkpoints are in its `data`."""
    with tempfile.TemporaryDirectory(prefix="py-", dir="/tmp") as path, reserved_address() as tcp:
        flags = ["--insecure", "--coordinator", tcp, "--progress-timeout", PATIENCE]
        flags += ["--data-dir", path]
        daemons = []
        try:
            for name, listen in [("a.sock", tcp), ("b.sock", "127.0.0.1:0")]:
                daemons.append(Daemon(Path(path) / name, "--listen", listen, *flags))
            daemons[1].await_daemons(2)
            daemons[0].tcp, daemons[0].data = tcp, Path(path)
            yield daemons
        finally:
            for daemon in daemons:
                daemon.kill()


@pytest.fixture
def addresses(cluster):
    return [daemon.address for daemon in cluster]


@pytest.fixture(params=["unix", "tcp"])
def either(request, cluster, addresses):
    return addresses if request.param == "unix" else [cluster[0].tcp]


@pytest.fixture
def run(addresses):
    return functools.partial(jobs.run, addresses)


@pytest.fixture
def kv(addresses):
    """A job's only worker."""
    with jobs.join(addresses, 1)[0] as client:
        yield client


@pytest.fixture
def pair(addresses):
    with jobs.clients(addresses, 2) as both:
        yield both


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for prefix, names in {
        "": ["RANK", "WORLD_SIZE", "LOCAL_RANK"],
        "SLURM_": ["PROCID", "NTASKS", "LOCALID"],
        "GRADKV_": ["ADDRESS", "JOB", "TOKEN_FILE", "CONNECT_TIMEOUT"],
        "GRADKV_TLS_": ["CA", "CERT", "KEY", "NAME"],
    }.items():
        for name in names:
            monkeypatch.delenv(prefix + name, raising=False)
