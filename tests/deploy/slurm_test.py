"""Runs the batch script on one of two nodes, and on both the tasks that it asks srun for."""

import itertools
import re
import shutil
from pathlib import Path

import pytest

UID = 1234
SCRIPT = Path("deploy/slurm/train.sh").absolute()
OPTIONS = dict(re.findall(r"^#SBATCH --(\S+)=(\S+)$", SCRIPT.read_text(), re.MULTILINE))
JOB = {
    "SLURM_JOB_ID": 67_108_863,
    "SLURM_JOB_NUM_NODES": 2,
    "SLURM_NTASKS": 2,
    "SLURM_CPUS_PER_TASK": OPTIONS["cpus-per-task"],
}


@pytest.fixture
def nodes(lab):
    shutil.copy("tests/deploy/fixed_worker.py", lab.shared / "train.py")
    programs = {"/opt/bin/srun": Path("tests/deploy/srun.sh").absolute(), "/opt/train.sh": SCRIPT}
    hosts = [lab.host(f"gpu-{i}", programs | {"/tmp": lab.new_folder()}) for i in range(2)]
    for host in hosts:
        lab.publish(host.name, host.address)
    return hosts


def submit(node, env, *command):
    return node.start(["/opt/train.sh", *command], UID, JOB | env, cwd="/shared")


def test_two_nodes_with_a_worker_for_each_gpu(lab, nodes):
    arguments = ["two words", "$HOME", "--workers"]
    batch = submit(nodes[0], {"SLURM_GPUS_ON_NODE": 2}, "python", "train.py", *arguments)
    batch.await_output("srun is waiting")
    words = (lab.shared / "srun-arguments").read_text().split("\0")[:-1]
    command = list(itertools.dropwhile(lambda word: word.startswith("--"), words))
    assert {"--ntasks=2", "--ntasks-per-node=1"} <= set(words[: -len(command)])
    (token,) = lab.shared.glob(".gradkv-token-*")
    assert token.stat().st_mode & 0o077 == 0
    assert token.read_text().strip() not in " ".join(words)

    tasks = [
        node.start(command, UID, JOB | {"SLURM_NODEID": i, "SLURM_PROCID": i}, cwd="/shared")
        for i, node in enumerate(nodes)
    ]
    for i, task in enumerate(tasks):
        assert task.wait() == 0
        for rank in (2 * i, 2 * i + 1):
            assert f"rank {rank} of 4 is {UID}@gpu-{i}" in task.output()
        assert task.output().count(f"the sum is [10.0], and the arguments are {arguments}") == 2
    batch.tell(0)
    assert batch.wait() == 0
    assert not token.exists()


def test_a_failed_step_fails_the_job_and_leaves_no_token(lab, nodes):
    batch = submit(nodes[0], {"WORKERS": 3, "SLURM_GPUS_ON_NODE": 2}, "false")
    batch.tell(7)
    assert batch.wait() == 7
    assert "--workers\0003\0" in (lab.shared / "srun-arguments").read_text()
    assert not list(lab.shared.glob(".gradkv-token-*"))
