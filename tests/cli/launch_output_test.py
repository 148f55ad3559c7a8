"""How `gradkv launch` passes on what its workers print."""

import os
import select
import subprocess
import sys

from tests.cli.program import PATIENCE, gradkv


def output(workers, code):
    command = (sys.executable, "-c", f"import os, sys; rank = os.environ['RANK']\n{code}")
    result = gradkv("launch", "--workers", workers, "--", *command, text=False)
    assert result.returncode == 0, result.stderr
    return result


def expect(stream, expected):
    received = b""
    while len(received) < len(expected) and select.select([stream], [], [], PATIENCE)[0]:
        received += (piece := stream.read(len(expected) - len(received)))
        assert piece
    assert received == expected


def test_streams_stay_apart():
    result = output(1, "print('out\\n'); print('err', file=sys.stderr)")
    assert (result.stdout, result.stderr) == (b"[rank 0] out\n[rank 0] \n", b"[rank 0] err\n")


def test_many_lines_keep_their_rank_and_order():
    result = output(4, "for i in range(20000): os.write(1, f'{rank} {i}\\n'.encode())")
    lines = result.stdout.decode().splitlines()
    assert len(lines) == 80000
    for rank in range(4):
        own = [line for line in lines if line.startswith(f"[rank {rank}] ")]
        assert own == [f"[rank {rank}] {rank} {i}" for i in range(20000)]


def test_long_lines_stay_whole():
    result = output(3, "sys.stdout.write(rank * 3_000_000 + '\\n')")
    expected = [f"[rank {rank}] {rank * 3_000_000}".encode() for rank in "012"]
    assert sorted(result.stdout.splitlines()) == expected


def test_unfinished_last_lines_are_kept():
    result = output(2, "sys.stdout.write('last of ' + rank)")
    assert sorted(result.stdout.splitlines()) == [b"[rank 0] last of 0", b"[rank 1] last of 1"]


def test_any_bytes_pass():
    result = output(1, r"os.write(1, b'\xff\xfe\x00\x1b[1m\xc3\r\nnext\n')")
    assert result.stdout == b"[rank 0] \xff\xfe\x00\x1b[1m\xc3\r\n[rank 0] next\n"


def test_progress_bars_and_prompts_show_while_the_worker_runs(start):
    code = r"""
import sys
for text in ["10%\r", "20%\r", "go on? ", "yes\n"]:
    sys.stdout.write(text)
    sys.stdin.readline()"""
    launch = start(
        "launch", "--workers", 1, "--", sys.executable, "-c", code, stdin=subprocess.PIPE
    )
    for shown in [b"[rank 0] 10%\r", b"[rank 0] 20%\r", b"[rank 0] go on? ", b"yes\n"]:
        expect(launch.stdout, shown)
        launch.stdin.write(b"\n")
    assert launch.wait(PATIENCE) == 0


def test_interrupted_line_goes_on_under_its_own_prefix(start, folder):
    for rank in "01":
        os.mkfifo(folder / rank)
    script = f'[ $RANK = 0 ] && printf first; read _ <"{folder}/$RANK"; echo $RANK'
    launch = start("launch", "--workers", 2, "--", "sh", "-c", script)
    expect(launch.stdout, b"[rank 0] first")
    (folder / "1").write_text("\n")
    expect(launch.stdout, b"\n[rank 1] 1\n")
    (folder / "0").write_text("\n")
    expect(launch.stdout, b"[rank 0] 0\n")


def test_non_blocking_stdout_loses_nothing(start):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    launch = start("launch", "--workers", 1, "--", "seq", 200000, stdout=writer)
    os.close(writer)
    with open(reader) as lines:
        assert list(lines) == [f"[rank 0] {i}\n" for i in range(1, 200001)]
    assert launch.wait(PATIENCE) == 0


def test_full_disk_fails_the_launch(start):
    with open("/dev/full", "w") as full:
        launch = start("launch", "--workers", 1, "--", "echo", "result", stdout=full)
    assert b"No space left" in launch.communicate(timeout=PATIENCE)[1]
    assert launch.returncode != 0
