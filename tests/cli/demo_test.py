import re
import subprocess

from tests.cli.program import gradkv

DIGITS = "examples/digits/digits.txt"


def test_demo_learns_what_one_process_would():
    demo = subprocess.run("examples/digits/demo", capture_output=True, text=True, timeout=240)
    assert demo.returncode == 0, demo.stderr
    assert "with 8 workers" in demo.stdout
    assert "tree" in demo.stderr
    losses = [float(loss) for loss in re.findall(r"training loss (\S+)", demo.stdout)]
    assert losses[-1] < losses[0] / 4
    assert float(re.search(r"359 held-out samples: (\S+)%", demo.stdout)[1]) >= 95
    assert float(re.search(r"on the same batches: (\S+)", demo.stdout)[1]) < 1e-4


def test_elastic_demo_ends_as_an_undisturbed_run_would():
    program = "examples/digits/elastic_demo"
    demo = subprocess.run(program, capture_output=True, text=True, timeout=240)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert re.search(r"(?s)host A dies.*dealt to 4 .*host D joins.*host B is", demo.stdout)
    assert "has failed" not in demo.stdout.partition("preempted")[2]
    assert f"{20 * 1438} samples counted once, 0 lost, 0 repeated" in demo.stdout
    assert float(re.search(r"359 held-out samples: (\S+)%", demo.stdout)[1]) >= 95
    assert float(re.search(r"an undisturbed run: (\S+)", demo.stdout)[1]) < 1e-4


def test_low_accuracy_fails(folder):
    with open(DIGITS) as samples:
        noise = [f"{number % 7}{line[1:]}" for number, line in enumerate(samples) if number < 100]
    (folder / "noise").write_text("".join(noise))
    result = gradkv("launch", "--workers", "2,1", "--", "examples/digits/train", folder / "noise")
    assert result.returncode == 1
    assert "the accuracy is under 95%" in result.stderr
