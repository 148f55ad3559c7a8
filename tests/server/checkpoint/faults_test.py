"""Real daemons whose saves and loads go wrong."""

import json
import resource
import subprocess

import numpy as np
import pytest

import gradkv
from tests.cli.program import wait_for
from tests.python import jobs


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_daemon_that_is_killed_during_a_save_leaves_the_previous_checkpoint(serve, data):
    run = data / "run"
    large = np.ones(9 << 20, np.float32)  # Two do not share a file.

    def is_killed_in_time():
        daemon = serve("--data-dir", data)
        with jobs.clients([daemon.address], 1) as [kv]:
            kv.init("w", 1.0)
            kv.save("run")
            manifest = (run / "manifest.json").read_bytes()
            kv.push("w", 2.0)
            kv.init(list("abcd"), [large] * 4)
            saving = kv.save_async("run")
            wait_for(lambda: any(run.glob("*/00001.safetensors")) or saving.done(), "the save")
            daemon.kill()
        return (run / "manifest.json").read_bytes() == manifest

    assert any(is_killed_in_time() for _ in range(10))
    assert len(list(run.glob("gradkv-*"))) == 2
    with gradkv.connect(serve("--data-dir", data).address) as kv:
        kv.load("run")
        assert ([info.key for info in kv.keys()], kv.pull("w")) == (["w"], 1)
        kv.save("run")
    assert len(list(run.glob("gradkv-*"))) == 1


@pytest.mark.parametrize("limit", ["disk", "file size"])
def test_a_save_that_does_not_fit_fails_alone(serve, data, limit):
    wrapper = []
    if limit == "disk":
        script = 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"'
        wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, data]
        if subprocess.run([*wrapper, "true"]).returncode != 0:
            pytest.skip("this user may not mount a tmpfs in a namespace")
    daemon = serve("--data-dir", data, wrapper=wrapper)

    def work(kv):
        kv.init("w", np.ones(50_000))
        kv.save("run")
        kv.init("large", np.ones(200_000))
        assert kv.push_pull("w", np.ones(50_000))[0] == 2
        kv.barrier()
        if limit == "file size":
            resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        with pytest.raises(gradkv.ResourceExhaustedError, match=r"cannot write.*safetensors"):
            kv.save("run")
        kv.load("run")
        assert kv.pull("w")[0] == 1
        kv.delete("large")
        kv.save("run")

    jobs.run([daemon.address], 2, work)


def flip_last_bit(path):
    contents = bytearray(path.read_bytes())
    contents[-1] ^= 1
    path.write_bytes(contents)


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def edit(**fields):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_a_damaged_or_newer_checkpoint_is_refused_by_name_and_nothing_changes(two_hosts, data):
    def everywhere(work):
        return jobs.on_each(clients, work)

    def create(kv):
        kv.init_table("t", 2)
        # With more tensors than one file takes, the damage is found after others were read.
        for number in range(16):
            kv.init_table(f"unused {number}", 1)
        kv.init(["w", "deleted"], [1.0, 1.0])
        kv.push_rows("t", [kv.rank], np.ones((1, 2), np.float32))
        kv.save("run")
        kv.delete("deleted")

    def step(kv):
        kv.push("w", 5.0)
        kv.push_rows("t", [kv.rank, 7], np.full((2, 2), 5, np.float32))
        return state(kv)

    def state(kv):
        return kv.pull("w"), kv.pull_rows("t", [0, 1, 7]).tolist(), kv.keys()

    with jobs.clients(two_hosts, 2) as clients:
        everywhere(create)
        manifest = data / "run/manifest.json"
        _, last = sorted(data.glob("run/*/*.safetensors"))
        for path, fault, error in [
            (last, flip_last_bit, gradkv.DataLossError),
            (last, cut_in_half, gradkv.DataLossError),
            (last, lambda path: path.unlink(), gradkv.DataLossError),
            (manifest, cut_in_half, gradkv.DataLossError),
            (manifest, edit(keys=[]), gradkv.DataLossError),
            (manifest, edit(format=3, novelty=[1]), gradkv.FailedPreconditionError),
        ]:
            before, good = everywhere(step), path.read_bytes()
            fault(path)
            for loading in [kv.load_async("run") for kv in clients]:
                with pytest.raises(error, match=path.name):
                    loading.result()
            assert everywhere(state) == before
            path.write_bytes(good)

        everywhere(lambda kv: kv.load("run"))
        assert everywhere(lambda kv: state(kv)[:2]) == [(1, [[1, 1], [1, 1], [0, 0]])] * 2


def test_a_save_does_not_replace_a_newer_checkpoint(serve, data):
    with gradkv.connect(serve("--data-dir", data).address) as kv:
        kv.init("w", 1.0)
        kv.save("run")
        edit(format=3)(data / "run/manifest.json")
        before = files(data)
        with pytest.raises(gradkv.FailedPreconditionError, match=r"format 3.*newer"):
            kv.save("run")
        assert files(data) == before
        kv.save("elsewhere")
