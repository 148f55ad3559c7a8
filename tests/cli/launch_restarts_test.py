"""The rules by which `launch --elastic` restarts workers. These ones are shell scripts."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.cli.program import finish, gradkv, read_until, wait_for

ELASTIC = ("launch", "--elastic")
UNTIL_STDIN_ENDS = "[ $RANK = 0 ] && exec cat; "


@pytest.fixture
def pair(start, folder):
    """Worker 0 exits with 0 when the test ends its input. Worker 1 runs the script."""

    def launch(script, *flags):
        command = ("sh", "-c", UNTIL_STDIN_ENDS + script)
        words = (*ELASTIC, "--workers", 2, *flags, "--", *command)
        return start(*words, stdin=subprocess.PIPE, cwd=folder)

    return launch


def test_failed_worker_is_restarted_alone(pair):
    launch = pair("[ -e once ] && exec echo second run; touch once; exit 7")
    assert launch.stderr.readline().decode() == (
        "gradkv: worker 1 exited with code 7; restarting it in 0.5 s (1 of 3)\n"
    )
    assert launch.stdout.readline() == b"[worker 1] second run\n"
    launch.stdin.write(b"first run\n")
    assert finish(launch) == (0, "[worker 0] first run\n", "")


@pytest.mark.parametrize("restarts", [0, 2])
def test_worker_that_keeps_failing_gives_the_exit_code(pair, restarts):
    launch = pair("echo run; exit 7", "--max-restarts", restarts)
    read_until(launch.stderr, f"code 7; giving up on it, as --max-restarts is {restarts}")
    launch.stdin.write(b"still here\n")
    code, out, _ = finish(launch)
    assert code == 7
    assert sorted(out.splitlines()) == ["[worker 0] still here"] + ["[worker 1] run"] * (
        restarts + 1
    )


def test_none_is_restarted_once_another_has_finished(start, folder):
    # Until its exit has been seen, worker 0 is there for `kill -0`.
    script = """
        [ $RANK = 0 ] && echo $$ >new && exec mv new pid
        until [ -e pid ] && ! kill -0 $(cat pid) 2>/dev/null; do sleep 0.05; done
        exit 7"""
    launch = start(*ELASTIC, "--workers", 2, "--", "sh", "-c", script, cwd=folder)
    news = "gradkv: worker 1 exited with code 7; not restarting it, as worker 0 has finished\n"
    assert finish(launch) == (7, "", news)


def test_restart_is_called_off_when_another_finishes(pair):
    launch = pair("exit 7", "--max-restarts", 1000)
    read_until(launch.stderr, "restarting it in 2 s")
    code, _, err = finish(launch)
    assert code == 7
    assert "not restarting" in err


def test_what_a_failed_worker_left_is_killed_before_its_restart(pair):
    launch = pair("[ -e once ] && exec sleep 600; touch once; sleep 600 & echo $!; exit 7")
    orphan = Path("/proc", launch.stdout.readline().split()[-1].decode())
    wait_for(lambda: not orphan.exists(), "the orphan to be killed")
    assert launch.poll() is None


def test_command_that_has_vanished_is_given_up(start, folder):
    script = folder / "train"
    script.write_text('#!/bin/sh\nrm "$0"\nexit 7\n')
    script.chmod(0o700)
    code, _, err = finish(start(*ELASTIC, "--workers", 1, "--", script))
    assert code == 7
    assert f'giving up on worker 0: cannot run "{script}"' in err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("script", ["echo up >&2; exec sleep 600", "exit 7"])
def test_nothing_is_restarted_after_a_signal(start, folder, number, script):
    launch = start(*ELASTIC, "--max-restarts", 1000, "--workers", 1, "--", "sh", "-c", script)
    read_until(launch.stderr, "up" if "up" in script else "restarting it in 2 s")
    launch.send_signal(number)
    code, _, err = finish(launch)
    assert code == 128 + number
    assert "restarting" not in err
    assert list((folder / "tmp").iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "variable", "name"),
    [
        ("", "", "trial"),
        ("", "mine", "mine"),
        ("--job yours", "mine", "yours"),
        ("--coordinator ADDRESS --insecure", "", ""),
        ("--coordinator ADDRESS --insecure", "mine", "mine"),
    ],
)
def test_only_a_trial_makes_up_a_name(address, flags, variable, name):
    words = (*ELASTIC, *flags.replace("ADDRESS", address).split(), "--workers", 1)
    result = gradkv(*words, "--", "sh", "-c", "echo $GRADKV_JOB", env={"GRADKV_JOB": variable})
    assert (result.returncode, result.stdout, result.stderr) == (0, f"[worker 0] {name}\n", "")
