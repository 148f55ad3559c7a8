"""How a launch ends: signals, exit codes, and that nothing stays behind."""

import os
import signal
import subprocess
import sys

import pytest

from tests.cli.program import PATIENCE, finish, processes, read_until, wait_for

# Leaves a child, and an orphan in a session of its own that ignores SIGTERM.
LITTER = "sleep 600 & (trap '' TERM; setsid sleep 600 &); "


def assert_nothing_left(folder):
    assert processes(folder) == {}
    assert list((folder / "tmp").iterdir()) == []


@pytest.fixture
def running(start):
    """Starts two hosts with a worker each, and returns once both have printed a line."""

    def launch(*command, **options):
        process = start("launch", "--hosts", 2, "--workers", 1, "--", *command, **options)
        assert process.stdout.readline()
        assert process.stdout.readline()
        return process

    return launch


def test_success_leaves_nothing(running, folder):
    assert finish(running("sh", "-c", LITTER + "echo done")) == (0, "", "")
    assert_nothing_left(folder)


@pytest.mark.parametrize(
    ("ending", "code", "words"),
    [("exit 7", 7, "exited with code 7"), ("kill -9 $$", 137, "was ended by signal 9")],
)
def test_first_failure_gives_the_exit_code(running, folder, ending, code, words):
    script = f"sleep 600 & echo up; [ $RANK = 1 ] && {ending}; wait"
    exit_code, _, err = finish(running("sh", "-c", script))
    assert exit_code == code
    assert f"gradkv: rank 1 {words}" in err
    assert_nothing_left(folder)


def test_others_may_report_after_a_failure(running):
    script = "echo up; [ $RANK = 1 ] && exit 7; read _; echo my own error >&2; exit 8"
    launch = running("sh", "-c", script, stdin=subprocess.PIPE)
    assert b"rank 1 exited with code 7" in launch.stderr.readline()
    assert finish(launch) == (7, "", "[rank 0] my own error\n")


def test_stubborn_worker_gets_sigterm_and_then_sigkill(running, folder):
    script = "trap 'echo term' TERM; echo up; [ $RANK = 0 ] && read _ || while :; do sleep 1; done"
    launch = running("sh", "-c", script + "; exit 3", stdin=subprocess.PIPE)
    launch.stdin.write(b"\n")
    code, out, err = finish(launch)
    assert (code, out) == (3, "[rank 1] term\n")
    assert "killing rank 1" in err
    assert_nothing_left(folder)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"])
def test_signal_reaches_the_workers_and_not_the_daemons(running, name):
    code = f"""
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.{name}])
print("up")
print(signal.sigwait([signal.{name}]).name)"""
    launch = running(sys.executable, "-c", code, process_group=0)
    os.killpg(launch.pid, signal.Signals[name])  # As a terminal does.
    exit_code, out, err = finish(launch)
    assert (exit_code, err) == (0, "")
    assert sorted(out.splitlines()) == [f"[rank 0] {name}", f"[rank 1] {name}"]


def test_unhandled_signal_gives_its_exit_code(running, folder):
    launch = running("sh", "-c", LITTER + "echo up; wait")
    launch.terminate()
    assert finish(launch)[0] == 128 + signal.SIGTERM
    assert_nothing_left(folder)


def test_trainer_behind_a_script_may_finish_after_sigterm(running):
    trainer = "trap 'trap \"\" TERM; sleep 1; echo saved; exit' TERM; echo up; sleep 600 & wait"
    launch = running("sh", "-c", 'sh -c "$0"; exit', trainer)
    launch.terminate()
    code, out, _ = finish(launch)
    assert code == 128 + signal.SIGTERM
    assert sorted(out.splitlines()) == ["[rank 0] saved", "[rank 1] saved"]


def test_nohup_is_respected(running):
    launch = running("sh", "-c", "echo up; exec sleep 600", wrapper=["nohup"])
    launch.send_signal(signal.SIGHUP)
    launch.terminate()
    assert finish(launch)[0] == 128 + signal.SIGTERM


def test_dead_daemon_fails_the_launch(running, folder):
    launch = running("sh", "-c", "echo up; sleep 600")
    (daemon,) = (
        pid
        for pid, words in processes(folder).items()
        if any(word.endswith(b"/1.sock") for word in words)
    )
    os.kill(daemon, signal.SIGKILL)
    code, _, err = finish(launch)
    assert code == 1
    assert "gradkv: daemon 1 was ended by signal 9" in err
    assert_nothing_left(folder)


@pytest.mark.parametrize("victim", ["launch", "its group", "its child"])
def test_sigkill_leaves_nothing(running, folder, victim):
    # `yes` fills the output pipe, which nobody reads.
    launch = running("sh", "-c", LITTER + "echo up; yes >&2", process_group=0)
    wait_for(lambda: sum(w[0] == b"sleep" for w in processes(folder).values()) == 4, "the litter")
    (child,) = (
        pid for pid, w in processes(folder).items() if w[1:2] == [b"launch"] and pid != launch.pid
    )
    os.kill({"launch": launch.pid, "its group": -launch.pid, "its child": child}[victim], 9)
    wait_for(lambda: not processes(folder), "all processes to end")
    assert_nothing_left(folder)


@pytest.mark.parametrize("afterwards", ["yes", "wait"])
def test_closed_stdout_leaves_nothing(running, folder, afterwards):
    launch = running("sh", "-c", f"setsid sleep 600 & echo up; {afterwards}")
    launch.stdout.close()
    assert launch.wait(PATIENCE) == 128 + signal.SIGPIPE
    assert_nothing_left(folder)


WORKER = """
import os, sys
from tests.cli.stock_client import Session
rank = int(os.environ["RANK"])
with Session(os.environ["GRADKV_ADDRESS"]) as worker:
    worker.join(rank=rank, world_size=2)
    if rank == 0:
        worker.call(leave={})
    else:
        sys.stdin.readline()
        worker.call(barrier={})
    worker.call(close={})
"""


@pytest.mark.parametrize("interrupted", [False, True])
def test_daemon_stays_while_other_hosts_need_it(start, folder, token, address, interrupted):
    flags = ("--coordinator", address, "--token-file", token, "--hosts", 2, "--workers", 1)
    command = ("--", sys.executable, "-c", WORKER)
    early = start("launch", *flags, "--host-rank", 0, *command)
    late = start("launch", *flags, "--host-rank", 1, *command, stdin=subprocess.PIPE)
    read_until(early.stderr, "still needs this host's daemon")
    if interrupted:
        early.send_signal(signal.SIGINT)
        assert finish(early)[0] == 128 + signal.SIGINT
        assert finish(late)[0] != 0
    else:
        assert finish(late)[0] == 0
        assert finish(early)[0] == 0
    assert_nothing_left(folder)
