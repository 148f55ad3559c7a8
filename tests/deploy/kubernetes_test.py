"""Runs the pods of deploy/kubernetes with their own commands, variables, volumes and probes."""

import base64
import json
import re
import signal

import pytest

from tests.deploy.cluster import FOLDER, READ_TOKEN, Cluster, load

FILES = sorted(path.name for path in FOLDER.iterdir())


def template_of(file):
    (template,) = (o["spec"]["template"] for o in load(file).values() if "template" in o["spec"])
    return template


@pytest.fixture
def cluster(lab):
    return Cluster(lab)


@pytest.fixture
def etcd(cluster):
    members = cluster.stateful_set("etcd.yaml")
    for member in members:
        member.await_probes()
    return members


def test_a_fixed_job_whose_first_pod_comes_last(lab, cluster):
    assert load("fixed-job.yaml")["Job"]["spec"]["completions"] == 2
    (lab.shared / "hold").touch()
    pods = {}
    for index in (1, 0):
        pods[index] = cluster.job_pod("fixed-job.yaml", index, "fixed_worker.py")
        pods[index].await_probes()
    (lab.shared / "hold").unlink()
    for index, pod in pods.items():
        assert pod.process.wait() == 0
        for rank in (2 * index, 2 * index + 1):
            assert f"rank {rank} of 4 is 10001@fixed-{index}" in pod.process.output()
        assert pod.process.output().count("the sum is [10.0]") == 2


def test_an_elastic_job_loses_no_step_when_its_first_pod_is_preempted(lab, cluster, etcd):
    first = cluster.job_pod("elastic-job.yaml", 0, "elastic_worker.py")
    first.process.await_output("with 2 workers")
    second = cluster.job_pod("elastic-job.yaml", 1, "elastic_worker.py")
    second.process.await_output("with 4 workers")
    for pod in (first, second):
        pod.await_probes()

    seen = len(second.process.output())
    first.process.signal(signal.SIGTERM)
    assert first.process.wait() == 128 + signal.SIGTERM  # Not 0, or it would not be replaced.
    second.process.until(lambda: "with 2 workers" in second.process.output()[seen:], "a step")
    assert "lost step" not in second.process.output()
    (lab.shared / "enough").touch()
    assert second.process.wait() == 0


def test_a_job_on_the_daemons_of_two_nodes(lab, cluster, etcd):
    assert load("daemonset-job.yaml")["Job"]["spec"]["completions"] == 2
    daemons = [cluster.daemon_set_pod("daemonset.yaml", node) for node in range(2)]
    for daemon in daemons:
        daemon.await_probes()
    for rank, pod in enumerate(
        [cluster.job_pod("daemonset-job.yaml", node, "fixed_worker.py") for node in range(2)]
    ):
        assert pod.process.wait() == 0
        assert f"rank {rank} of 2 is 10001@workers-{rank}" in pod.process.output()
        assert "the sum is [3.0]" in pod.process.output()

    login = {"Authorization": "Basic " + base64.b64encode(f"any:{READ_TOKEN}".encode()).decode()}
    for daemon in daemons:
        status, metrics = daemon.get(daemon.port("metrics"), "/metrics", login)
        assert status == 200
        assert re.search(r"^gradkv_", metrics, re.MULTILINE)
        daemon.process.signal(signal.SIGTERM)
        assert daemon.process.wait() == 0
        assert not daemon.passes("readinessProbe")
        assert [json.loads(line) for line in daemon.process.output().splitlines()]


# What running in the lab cannot show.


@pytest.mark.parametrize("file", FILES)
def test_pods_have_no_privileges_and_can_read_their_token(file):
    spec = template_of(file)["spec"]
    user = spec["securityContext"]
    assert user["runAsNonRoot"]
    assert user["runAsUser"] == 10001  # A socket admits only its daemon's user.
    assert spec["enableServiceLinks"] is False
    assert spec["containers"][0]["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
    }
    for volume in spec.get("volumes", []):
        if "secret" in volume:  # Its files are root's, in the group fsGroup.
            assert volume["secret"]["defaultMode"] == 0o440
            assert user["fsGroup"] == user["runAsGroup"]


@pytest.mark.parametrize("file", ["daemonset.yaml", "elastic-job.yaml"])
def test_the_network_policy_admits_etcds_clients(file):
    clients = load("etcd.yaml")["NetworkPolicy"]["spec"]["ingress"][0]
    wanted = clients["from"][0]["podSelector"]["matchLabels"]
    template = template_of(file)
    assert wanted.items() <= template["metadata"]["labels"].items()
    (flag,) = (w for w in template["spec"]["containers"][0]["command"] if w.startswith("--etcd="))
    assert {int(url.split(":")[1]) for url in flag.split(",")} == {clients["ports"][0]["port"]}
