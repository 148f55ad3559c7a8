"""Runs each Python block on the workers of a job, in the scene that it assumes."""

import functools
import multiprocessing
import os
import re

import pytest
import torch._dynamo  # Optimizers import it, which takes seconds. The workers are forks.

import gradkv.torch
from tests.docs import store_scenes, torch_scenes
from tests.docs.manual import PAGES, block, spans, unmarked
from tests.docs.stage import Stage

SECONDS = 240
SCENES = store_scenes.SCENES | torch_scenes.SCENES
torch.set_num_threads(1)


def whole_script(stage):
    assert "gradkv.connect(" in stage.code, "this fragment needs a scene in tests/docs"
    exec(compile(stage.code, stage.name, "exec"), {"__name__": "__main__"})


def work(scene, shown, folder, place):
    os.environ.update(place)
    os.chdir(folder)
    stage = Stage(shown)
    scene(stage)
    stage.close()


@pytest.mark.parametrize("shown", unmarked("python", "diff"), ids=str)
def test_block_runs(shown, serve, folder):
    fitting = [s for (page, part), s in SCENES.items() if page == shown.page and part in shown.text]
    (scene,) = fitting or [whole_script]
    count = getattr(scene, "workers", 2)
    daemon = serve("--data-dir", folder / "checkpoints")
    workers = []
    for rank in range(count):
        place = {"GRADKV_ADDRESS": daemon.address, "RANK": str(rank), "WORLD_SIZE": str(count)}
        arguments = scene, shown, folder, place
        workers.append(multiprocessing.get_context("fork").Process(target=work, args=arguments))
        workers[-1].start()
    for worker in workers:
        worker.join(SECONDS)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0] * count, "see their stderr"


def test_every_scene_has_its_block():
    shown = {each.text for each in unmarked("python", "diff")}
    assert not [key for key in SCENES if block(*key) not in shown]


@pytest.mark.parametrize("page", PAGES)
def test_names_in_the_text_exist(page):
    owners = {"kv": gradkv.Client, "gradkv": gradkv}
    text = "\n".join(spans(page))
    missing = []
    for owner, path in re.findall(r"(?<![\w./-])(kv|gradkv)\.([\w.]*\w)", text):
        is_file = re.fullmatch(r"proto|service|v1\b.*", path)
        if not is_file and functools.reduce(_member, path.split("."), owners[owner]) is None:
            missing.append(f"{owner}.{path}")
    assert not missing


def _member(owner, name):
    return getattr(owner, name, None)
