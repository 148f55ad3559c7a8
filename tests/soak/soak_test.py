"""A short soak, and proof that the soak can fail."""

import contextlib
import copy
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.etcd.members import Etcd
from tests.soak import cluster
from tests.soak.audit import audit
from tests.soak.cluster import SAMPLES, Cluster, Settings
from tests.soak.faults import DECK
from tests.soak.main import WORKERS, soak
from tests.soak.processes import SoakError

LIVENESS = 3  # Seconds. A busy machine must not add faults of its own.


@contextlib.contextmanager
def folder_for(name):
    """Its logs go to Bazel's test.outputs."""
    with tempfile.TemporaryDirectory(prefix="soak-", dir="/tmp") as folder:
        try:
            yield Path(folder)
        finally:
            if outputs := os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR"):
                for log in Path(folder).rglob("*.log"):
                    shutil.copy(log, f"{outputs}/{name}-{log.parent.name}-{log.name}")


@pytest.fixture(scope="module")
def short_soak():
    with folder_for("short") as folder:
        return soak(folder, faults=len(DECK), seed=1, liveness=LIVENESS)


def test_a_job_survives_every_kind_of_fault(short_soak):
    history, reference = short_soak
    assert audit(history, reference) == []
    assert max(history.acknowledged) >= sum(WORKERS), "no replacement has trained"


def test_the_audit_finds_a_worker_that_swaps_one_sample():
    with folder_for("spoilt") as folder:
        findings = "\n".join(audit(*soak(folder, faults=0, seed=1, liveness=60, spoilt_step=3)))
    for phrase in "lost in epoch 0", "repeated in epoch 0", "batches", "model", "own state":
        assert phrase in findings


@pytest.mark.parametrize(
    ("key", "index", "change", "phrase"),
    [
        ("visits", 5, 1, "sample 5 was used"),
        ("epochs", SAMPLES + 5, -1, "sample 5 was lost in epoch 1"),
        ("counter", 0, -2, "counter has"),
        ("counter_rows", 1, 2, "counter_rows has"),
        ("embedding", 0, 1e-8, "the model differs"),
        ("trail", 0, float("nan"), "the model differs"),
    ],
)
def test_the_audit_finds_one_wrong_number(short_soak, key, index, change, phrase):
    history, reference = copy.copy(short_soak[0]), short_soak[1]
    history.states = copy.deepcopy(history.states)
    for state in history.states.values():
        state[key][index] += change
    findings = audit(history, reference)
    assert findings
    assert all(phrase in finding for finding in findings)


def test_the_driver_notices_a_hang_and_a_crash(monkeypatch):
    with folder_for("driver") as folder, Etcd(folder) as etcd, contextlib.ExitStack() as stack:
        settings = Settings(workers=(1,), liveness=600, most_processes=1, pause=0.02)
        hosts = Cluster(stack, folder / "job", etcd.flags, settings)
        hosts.settle()
        hosts.workers[0].freeze()
        with monkeypatch.context() as patch:
            patch.setattr(cluster, "PATIENCE", 0.2)
            with pytest.raises(SoakError, match=r"hang .* host0-worker0"):
                hosts.settle()
        hosts.daemons[0].close()
        with pytest.raises(SoakError, match="host0 exited with -9"):
            hosts.settle()
