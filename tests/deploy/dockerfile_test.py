"""What the Dockerfile says, against the manifests and the program. No image is built."""

import json
import re
import signal
from pathlib import Path

import pytest

from tests.deploy.cluster import FOLDER


def stages():
    """Each stage's last argument of each instruction."""
    text = Path("deploy/Dockerfile").read_text()
    parts = re.split(r"^FROM \S+ AS (\w+)$", text, flags=re.MULTILINE)[1:]
    return {
        name: dict(re.findall(r"^([A-Z]+) (.*)$", body, re.MULTILINE))
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }


@pytest.mark.parametrize("stage", ["etcd", "gradkv"])
def test_the_images_have_the_manifests_user(stage):
    manifests = "".join(path.read_text() for path in FOLDER.iterdir())
    (user,) = set(re.findall(r"runAs(?:User|Group): (\d+)", manifests))
    assert stages()[stage]["USER"] == f"{user}:{user}"


def test_the_default_command_serves_as_process_1_and_stops_on_sigterm(lab):
    stage = list(stages().values())[-1]
    uid = int(stage["USER"].split(":")[0])
    container = lab.host("container", {"/tmp": lab.new_folder()})
    daemon = container.start(json.loads(stage["CMD"]), uid)
    daemon.await_output(f"/tmp/gradkv-{uid}/")
    assert container.start(["gradkv", "status"], uid).wait() == 0
    daemon.signal(signal.SIGTERM)
    assert daemon.wait() == 0
