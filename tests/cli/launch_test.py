"""What `gradkv launch` starts, and what its workers see."""

import json
import os
import sys

import pytest

from tests.cli.program import GRADKV, PATIENCE, assert_refused, gradkv

PLACE = ("sh", "-c", 'echo "$RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $GRADKV_JOB"')
BENCH = (GRADKV, "bench", "--max-size", "1MiB", "--factor", "32", "--iterations", "2")


def lines(*arguments, **options):
    result = gradkv("launch", *arguments, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return sorted(result.stdout.splitlines())


def test_workers_learn_their_place():
    assert lines("--hosts", 2, "--workers", 2, "--job", "a b", "--", *PLACE, env={"RANK": "9"}) == [
        "[rank 0] 0 4 0 2 a b",
        "[rank 1] 1 4 1 2 a b",
        "[rank 2] 2 4 0 2 a b",
        "[rank 3] 3 4 1 2 a b",
    ]


def test_list_of_worker_counts():
    assert lines("--workers", "2,0,1", "--", *PLACE) == [
        "[rank 0] 0 3 0 2 default",
        "[rank 1] 1 3 1 2 default",
        "[rank 2] 2 3 0 1 default",
    ]


def statuses(*flags):
    report = f'"{GRADKV}" status --format json | tr -d "\n"'
    return [json.loads(line.split("] ", 1)[1]) for line in lines(*flags, "--", "sh", "-c", report)]


def test_all_daemons_are_there_with_the_flags_when_workers_start():
    first, second = statuses("--workers", "1,1,0", "--nic-speed", "1gbit", "--memory-limit", "1GiB")
    assert first["self"]["id"] != second["self"]["id"]
    assert int(second["memory_limit"]) == 1 << 30
    assert [daemon["nic_bits_per_second"] for daemon in first["daemons"]] == [1e9] * 3
    assert all(daemon["address"].startswith("127.0.0.1:") for daemon in first["daemons"])


def test_one_host_opens_no_tcp():
    (status,) = statuses("--workers", 1)
    assert status["self"]["address"] == ""


def test_trial_cluster_is_private():
    script = f"""
        stat -c %a "$(dirname "${{GRADKV_ADDRESS#unix:}}")"
        address=$("{GRADKV}" status | sed -n '1s/.* at //p')
        ! "{GRADKV}" status --address "$address" 2>&1"""
    mode, refusal = lines("--workers", "1,0", "--", "sh", "-c", script)
    assert mode == "[rank 0] 700"
    assert "wants a token" in refusal


def test_long_temporary_folder(folder):
    long = folder / ("x" * 100)
    long.mkdir()
    assert lines("--workers", 1, "--", "echo", "hi", env={"TMPDIR": str(long)}) == ["[rank 0] hi"]


def test_command_is_passed_word_for_word():
    words = ["[a,b]", "--help", "--", "", "two words", "%%", "++", "--workers"]
    show = (sys.executable, "-c", "import sys; print(sys.argv[1:])")
    assert lines("--workers", 1, "--", *show, *words) == [f"[rank 0] {words}"]


def test_only_the_first_worker_reads_stdin():
    assert lines("--workers", 2, "--", "cat", input="a\nb\n") == ["[rank 0] a", "[rank 0] b"]


def test_daemons_say_only_where_trees_run():
    flags = ("--workers", "4,0", "--topology", "examples/topologies/four_gpus.txt")
    result = gradkv("launch", *flags, "--", *BENCH, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 0, result.stderr
    said = sorted(result.stderr.splitlines())
    assert [line[:11] for line in said] == ["[daemon 0] ", "[daemon 1] "]
    assert all("tree" in line for line in said)


@pytest.mark.parametrize(
    "hosts",
    [
        [f"--workers 2 --hosts 2 --host-rank {rank}" for rank in (1, 0)],
        [f"--workers {n} --world-size 4 --first-rank {first}" for n, first in [(3, 0), (1, 3)]],
        [f"--workers 1,3 --host-rank {rank}" for rank in (0, 1)],
    ],
)
def test_each_host_launches_its_part(start, token, address, hosts):
    cluster = ("--coordinator", address, "--token-file", token)
    launches = [
        start("launch", *cluster, *flags.split(), "--", *BENCH, "--format=json") for flags in hosts
    ]
    outputs = [launch.communicate(timeout=PATIENCE) for launch in launches]
    assert [launch.returncode for launch in launches] == [0, 0], outputs
    report = json.loads(b"".join(out for out, _ in outputs).replace(b"[rank 0] ", b""))
    assert report["world_size"] == 4
    assert [row["wrong"] for row in report["results"]] == [0, 0, 0]


def test_host_rank_is_decimal(token, address):
    flags = ("--coordinator", address, "--token-file", token, "--hosts", 12, "--host-rank", "010")
    assert lines(*flags, "--workers", 1, "--", *PLACE) == ["[rank 10] 10 12 0 1 default"]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("", "--workers"),
        ("--workers 0", "at least one worker"),
        ("--workers 2,,1", "--workers"),
        ("--workers -1", "--workers"),
        ("--workers 2 --hosts 0", "--hosts"),
        ("--workers 1,2 --hosts 3", "--hosts"),
        ("--workers 1 --hosts 5000", "at most"),
        ("--workers 1 --host-rank 0", "--coordinator"),
        ("--workers 1 --listen 127.0.0.1:0", "--coordinator"),
        ("--workers 1 --socket s", "--socket"),
        ("--workers 1 --hosts 2 --nic-speed 400", "--nic-speed"),
        ("--workers 1 --hosts 2 --host-rank 0 --coordinator ADDRESS", "--token-file"),
        ("--workers 1 --insecure --coordinator ADDRESS", "--host-rank"),
        ("--workers 1 --hosts 2 --host-rank 2 --insecure --coordinator ADDRESS", "--host-rank"),
        ("--workers 2 --world-size 4 --first-rank 3 --insecure --coordinator ADDRESS", "fit"),
        ("--workers 1,0 --host-rank 1 --insecure --coordinator ADDRESS", "gradkv serve"),
        ("--workers 1 --max-restarts 2", "--elastic"),
        ("--workers 1 --elastic --max-restarts -1", "--max-restarts"),
        ("--workers 1 --elastic --hosts 2 --insecure --coordinator ADDRESS", "--host-rank"),
        ("--workers 1,1 --elastic --insecure --etcd ADDRESS", "--host-rank"),
        ("--workers 0 --elastic --insecure --etcd ADDRESS", "at least one worker"),
        ("--workers 1 --elastic --insecure --etcd ADDRESS --coordinator ADDRESS", "--etcd"),
        ("--workers 1 --insecure --etcd ADDRESS", "--host-rank"),
        ("--workers 1 --cluster c", "--etcd"),
    ],
)
def test_bad_flags(address, flags, phrase):
    words = flags.replace("ADDRESS", address).split()
    assert_refused(gradkv("launch", *words, "--", "echo", "started"), phrase)


def test_command_is_required():
    assert_refused(gradkv("launch", "--workers", 1), "after --")
    assert_refused(gradkv("launch", "--workers", 1, "echo"), "echo", "after --")


@pytest.mark.parametrize(("program", "code"), [("no-such-program", 127), (os.devnull, 126)])
def test_command_that_cannot_run(program, code):
    result = gradkv("launch", "--workers", 3, "--", program, env={"PATH": "/bin"})
    assert result.returncode == code
    (message,) = result.stderr.splitlines()
    assert f'cannot run "{program}"' in message
