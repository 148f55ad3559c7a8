import json
import re
from html import escape

import pytest

from tests.cli.program import GRADKV, assert_refused, gradkv

DGX = "examples/topologies/dgx1_v100.txt"
SMI = """$ nvidia-smi topo -m
\tGPU0\tGPU1\tGPU2\tGPU3\tCPU Affinity
GPU0\t X \tNV12\tNV12\tNV12\t0-15
GPU1\tNV12\t X \tNV12\tNV12\t0-15
GPU2\tNV12\tNV12\t X \tNV12\t0-15
GPU3\tNV12\tNV12\tNV12\t X \t0-15
"""
XML = """<system><cpu>
<pci busid="0000:01:00.0" class="0x030200"/><pci busid="0000:02:00.0" class="0x030200"/>
</cpu></system>"""
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def output(*arguments, **options):
    result = gradkv("plan", *arguments, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def plan(*arguments, **options):
    return json.loads(output(*arguments, "--format", "json", **options))


def test_nvlink_alone():
    result = plan(DGX, "--nvlink-gbs", 7, "--pcie-gbs", 0)
    assert result["gpus"] == list(range(8))
    assert (result["rate_gbs"], result["bound_gbs"]) == pytest.approx((24, 24))
    assert (result["single_tree_gbs"], result["ring_gbs"]) == pytest.approx((14, 16))
    assert result["assumptions"] == []


def test_json_is_enough_to_check_a_subsets_loads():
    result = plan(DGX, "--gpus", "7,1-2,4")
    assert result["gpus"] == [1, 2, 4, 7]
    assert sum(tree["share"] for tree in result["trees"]) == pytest.approx(1)
    routes = {tuple(route["gpus"]): route["resources"] for route in result["routes"]}
    loads = [0] * len(result["resources"])
    for tree in result["trees"]:
        reached = [tree["root"]]
        for parent, child in tree["edges"]:
            assert parent in reached
            reached.append(child)
            for resource in routes[min(parent, child), max(parent, child)]:
                loads[resource] += tree["share"] * result["rate_gbs"]
        assert sorted(reached) == result["gpus"]
    assert loads == pytest.approx([each["load_gbs"] for each in result["resources"]])
    budget = sum(each["capacity_gbs"] * each["price"] for each in result["resources"])
    assert (budget, result["rate_gbs"]) == pytest.approx((32, 32))


def test_gpus_that_nvlink_does_not_connect():
    flags = (DGX, "--gpus", "0,5", "--pcie-gbs", 0)
    result = plan(*flags)
    assert (result["rate_gbs"], result["bound_gbs"], result["trees"]) == (0, 0, [])
    assert "does not connect" in output(*flags)
    assert plan(DGX, "--gpus", "0,5", "--pcie-gbs", 12)["rate_gbs"] == pytest.approx(12)


def test_peer_access_is_assumed_unless_given():
    assert "--peer-access" in output("-", input=XML)
    for word, kind in [("all", "pcie"), ("cpu", "pcie"), ("none", "host")]:
        result = plan("-", "--pcie-gbs", 8, "--peer-access", word, input=XML)
        assert (result["routes"][0]["kind"], result["rate_gbs"]) == (kind, 8)
        assert "--peer-access" not in str(result["assumptions"])


def test_one_gpu():
    assert plan(DGX, "--gpus", 3)["trees"] == [{"root": 3, "share": 1, "depth": 0, "edges": []}]
    assert "nothing to exchange" in output(DGX, "--gpus", 3)


def test_text_from_standard_input():
    text = output("-", input=SMI)
    for pattern in [
        r"assumed +NV# counts links to a switch.*--switch-links",
        r"rate +200 GB/s",
        r"bound +200 GB/s",
        r"bottleneck +NVSwitch ports",
        r"single tree +150 GB/s",
        r"ring +200 GB/s",
        r"25% +1 +2\(0 1 3\)",
    ]:
        assert re.search(pattern, text), text
    assert plan("-", "--switch-links", 0, input=SMI)["rate_gbs"] == pytest.approx(600)


def test_dot_draws_every_link_and_tree():
    result, dot = plan(DGX), output(DGX, "--format", "dot")
    trees = len(result["trees"]) + 1
    assert dot.count("subgraph") == trees + 1
    assert dot.count(" -- ") - dot.count("invis") == len(result["resources"]) + 7 * trees


def test_dot_takes_no_text_from_the_file_or_its_name(folder):
    name = 'x"];evil[label="<b>'
    gpus = "".join(
        f'<pci busid="0000:0{i}:00.0" class="0x030200" vendor="{escape(name)}">'
        f'<gpu dev="{i}" sm="80" name="{escape(name)}"/></pci>'
        for i in range(2)
    )
    path = folder / name
    path.write_text(f'<system><cpu numaid="0" arch="{escape(name)}">{gpus}</cpu></system>')
    dot = output(path, "--format", "dot")
    assert '"GPU 1"' in dot
    assert "evil" not in dot


@pytest.mark.parametrize("format", ["text", "json", "dot"])
def test_the_same_gpus_give_the_same_output(format):
    first, second = (output(DGX, "--format", format, "--gpus", g) for g in ["0-6", "6,5,0-4"])
    assert first == second


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--gpus", "0,8", "no GPU 8"),
        ("--gpus", "1,1", "twice"),
        ("--gpus", "3-1", '"1"'),
        ("--gpus", "0,,1", '""'),
        ("--gpus", "0-999", "limit"),
        ("--nvlink-gbs", "0", "from 0.01"),
        ("--nvlink-gbs", "nan", "from 0.01"),
        ("--pcie-gbs", "12,5", "0 or a number"),
        ("--switch-links", "1.5", "1.5"),
        ("--peer-access", "yes", "all, cpu or none"),
        ("--format", "svg", "svg"),
    ],
)
def test_bad_flag(flag, value, cause):
    assert_refused(gradkv("plan", DGX, flag, value), flag, cause)


def test_bad_input():
    cut = SMI[: SMI.index("\nGPU3")]
    assert_refused(gradkv("plan", "-", input=cut), "standard input: line 5", "cut off")
    assert_refused(gradkv("plan", "-", input="\n" * (2 << 20)), "limit of 1 MiB")
    assert_refused(gradkv("plan", env=NO_GPU), "no GPU", "give a FILE")
    assert_refused(gradkv("serve", "--topology", "auto", env=NO_GPU), "--topology", "no GPU")
    assert_refused(gradkv("serve", "--pcie-gbs", 0), "needs --topology")
    assert_refused(gradkv("launch", "--workers", 1, "--topology", "-", "--", "true"), "give a file")


def launch_bench(folder, text, *flags, env=NO_GPU):
    (folder / "topology").write_text(text)
    daemon = ("--topology", folder / "topology", "--chunk-size", "4KiB", *flags)
    sizes = ("--min-size", "1KiB", "--max-size", "256KiB", "--factor", 256, "--iterations", 1)
    bench = (GRADKV, "bench", *sizes)
    return gradkv("launch", "--workers", 3, *daemon, "--", *bench, env=env)


@pytest.mark.parametrize(("text", "gpus"), [(SMI, 4), (XML, 2)], ids=["nvidia-smi", "xml"])
def test_a_daemon_runs_the_plan_of_any_format(folder, text, gpus):
    result = launch_bench(folder, text, "--peer-access", "none")
    assert result.returncode == 0, result.stderr
    assert f"trees on {gpus} host devices" in result.stderr


def test_a_job_is_planned_for_the_gpus_of_its_mask(folder):
    pairs = "0 1 0 0\n1 0 0 0\n0 0 0 1\n0 0 1 0\n"
    result = launch_bench(folder, pairs, "--pcie-gbs", 0, env={"CUDA_VISIBLE_DEVICES": "0,3"})
    assert "NVLink alone does not connect GPUs 0 3" in result.stderr


def test_a_job_fails_on_gpus_that_nothing_connects(folder):
    result = launch_bench(folder, XML, "--pcie-gbs", 0)
    assert result.returncode != 0
    assert "NVLink alone does not connect GPUs 0 1" in result.stderr
