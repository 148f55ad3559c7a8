"""Whole programs, in processes of their own."""

import re
import signal
import sys

import torch

from examples.torch import train
from tests.cli.program import gradkv

EXAMPLE = "examples/torch/train.py"
SETTINGS = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
SECONDS = 240


def launch(*arguments, flags=(), status=0):
    command = ["launch", "--hosts", 2, "--workers", 1, *flags, "--", sys.executable, *arguments]
    result = gradkv(*command, env=SETTINGS, timeout=SECONDS)
    assert result.returncode == status, result.stderr
    return result.stdout


def trained_alone(epochs):
    """The example's model after plain training on batches of 144, without gradkv."""
    model, (training, _) = train.make_model(), train.load()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for epoch in range(epochs):
        order = torch.randperm(len(training), generator=torch.Generator().manual_seed(epoch))
        for indices in order.split(144):
            images, labels = training[indices]
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    return model.state_dict()


def test_example_with_batches_of_128_and_16_ends_as_one_process_does(tmp_path):
    launch(EXAMPLE, "--batch-sizes", 128, 16, "--epochs", 5, "--save", tmp_path / "weights")
    torch.testing.assert_close(torch.load(tmp_path / "weights"), trained_alone(5))


def test_elastic_example_ends_as_one_process_does(tmp_path):
    arguments = "--epochs", 5, "--min-workers", 2, "--save", tmp_path / "weights"
    output = launch("examples/torch/elastic.py", *arguments, flags=["--elastic"])
    torch.testing.assert_close(torch.load(tmp_path / "weights"), trained_alone(5))
    (accuracy,) = re.findall(r"epoch 4: (\S+)%", output)
    assert float(accuracy) >= 85


def test_diloco_example_learns():
    output = launch("examples/torch/diloco.py", "--epochs", 10, "--compression", "int8")
    (accuracy,) = re.findall(r"epoch 9: (\S+)%", output)
    assert float(accuracy) >= 95


def test_embedding_example_learns():
    errors = re.findall(r"error (\S+)", launch("examples/torch/ratings.py"))
    assert float(errors[-1]) < 0.2 * float(errors[0])


def test_training_that_is_killed_and_resumed_equals_the_unbroken_run(tmp_path):
    worker, flags = ["-m", "tests.torch.resuming_worker", tmp_path], ["--data-dir", tmp_path]
    launch(*worker, "killed", flags=flags, status=128 + signal.SIGKILL)
    launch(*worker, "resumed", flags=flags)
    for rank in range(2):
        unbroken, resumed = (
            torch.load(tmp_path / f"{run} {rank}") for run in ("killed", "resumed")
        )
        assert len(resumed["batches"]) == 7
        assert resumed.pop("batches") == unbroken.pop("batches")[3:]
        torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_hook_under_distributed_data_parallel(tmp_path):
    assert launch("-m", "tests.torch.hook_worker", tmp_path / "store").count("passed") == 2
