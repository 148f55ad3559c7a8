"""Runs each page's commands in order, in a folder that stands for the checkout."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.cli.program import GRADKV, reserved_address
from tests.docs.manual import ROOT, blocks, unmarked

SECONDS = 240
ADDRESS = r"(?<![\w.-])(?!rsa:)([\w.-]*|\[.*?\]):(\d{4,5})\b"

# A reader sees a daemon start before typing on. At the end, daemons get the time to clean up.
PROLOGUE = """\
await_daemon() {
  until gradkv status --local --address "unix:${1:-$DOCS_SOCKET}" &>/dev/null; do
    kill -0 $!
    sleep 0.02
  done
}
trap 'kill -TERM $(jobs -p) 2>/dev/null || true; wait' EXIT
"""


class Terminal:
    """Runs blocks as they are, but with free ports and a default socket of its own."""

    def __init__(self, folder, stack):
        self.folder = folder / "work"
        self._stack = stack
        self._ports = {}
        shutil.copytree(ROOT / "tests/docs/stand_ins", self.folder)
        for name in "deploy", "examples", "proto":
            shutil.copytree(ROOT / name, self.folder / name)
        (self.folder / "token").write_text("open sesame\n")
        (self.folder / "read-token").write_text("only looking\n")
        self._env = os.environ | {
            "PATH": f"{self.folder}/bin:{sys.prefix}/bin:{os.environ['PATH']}",
            "DOCS_PROGRAM": GRADKV,
            "DOCS_SOCKET": f"{folder}/daemon.sock",
            "GRADKV_ADDRESS": f"unix:{folder}/daemon.sock",
            "HOME": str(folder),
            "OMP_NUM_THREADS": "1",
            "TMPDIR": str(folder),
        }

    def save(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(self._with_free_ports(text))

    def run(self, text):
        """Returns what it printed, on stdout and stderr."""
        if re.search(r"\bcurl ", text) and not shutil.which("curl"):
            pytest.skip("the system has no curl")
        script = self._with_free_ports(text).replace("\\\n", " ")
        script = re.sub(r"^.*gradkv serve\b.*& *(#.*)?$", _then_wait, script, flags=re.MULTILINE)
        log = self.folder.with_name("log")
        with log.open("w") as output:
            shell = subprocess.Popen(
                ["bash", "-e", "-o", "pipefail", "-c", PROLOGUE + script],
                cwd=self.folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        with contextlib.suppress(subprocess.TimeoutExpired):
            shell.wait(SECONDS)
        status = shell.returncode
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
        assert status == 0, f"{text}\ngave\n{log.read_text()}"
        return log.read_text()

    def _with_free_ports(self, text):
        for host, port in re.findall(ADDRESS, re.sub(r"(^|\s)#.*", "", text)):
            assert host in ("127.0.0.1", "localhost"), f"{host}:{port} is not on loopback"
            if port not in self._ports:
                self._ports[port] = self._stack.enter_context(reserved_address()).split(":")[1]
        return re.sub(r"(?<=:)\d{4,5}\b", lambda port: self._ports.get(port[0], port[0]), text)


def _then_wait(line):
    socket = re.search(r"--socket[ =](\S+)", line[0])
    return f"{line[0]}\nawait_daemon {socket[1] if socket else ''}"


@pytest.fixture
def terminal(folder):
    with contextlib.ExitStack() as stack:
        yield Terminal(folder, stack)


@pytest.mark.parametrize("page", sorted({block.page for block in unmarked("sh", "toml")}))
def test_commands_succeed_and_print_what_is_shown(page, terminal):
    printed = ""
    for block in blocks(page):
        match block.mark, block.language:
            case "file", _:
                terminal.save(block.argument, block.text)
            case "output", _:
                assert block.text.rstrip() in printed, f"{block} is not in\n{printed}"
            case None, "sh":
                printed = terminal.run(block.text)
            case None, "toml":
                terminal.save("block.toml", block.text)
                terminal.run("gradkv serve --config block.toml &\n")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("gradkv plan missing.txt | cat\ntrue\n", "missing.txt"),
        ("gradkv serve --no-such-flag &\n", "no-such-flag"),
        ("true node0:7700\n", "not on loopback"),
    ],
)
def test_a_wrong_block_fails(terminal, text, complaint):
    with pytest.raises(AssertionError, match=f"(?s)gave.*{complaint}|^node0.*{complaint}"):
        terminal.run(text)
