"""The places of daemons and workers. Each holds one process after another, with one log."""

import enum
import os
import signal
import subprocess
import time


class SoakError(Exception):
    """What the soak looks for has happened."""


class State(enum.Enum):
    DOWN = enum.auto()
    RUNNING = enum.auto()
    FROZEN = enum.auto()
    ENDING = enum.auto()  # It is to exit by itself, with 0.


class Place:
    """`command` gives the words that start its next process."""

    def __init__(self, folder, name, command):
        self.name = name
        self.log = folder / f"{name}.log"
        self.state = State.DOWN
        self.disturbed = 0.0  # When its process was last killed, frozen or thawed, or ended.
        self._command = command
        self._process = None

    def start(self):
        with self.log.open("a") as log:
            words = list(map(str, self._command()))
            self._process = subprocess.Popen(words, stdout=log, stderr=log)
        self.state = State.RUNNING

    def kill(self):
        self.close()
        if self._process.returncode != -signal.SIGKILL:
            raise self._exited()
        self._become(State.DOWN)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        if self._process.returncode is None:
            os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self._become(State.FROZEN)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)
        self._become(State.RUNNING)

    def drain(self):
        self._process.terminate()
        self._become(State.ENDING)

    def poll(self):
        if self.state is State.DOWN or self._process.poll() is None:
            return
        if self.state is not State.ENDING or self._process.returncode != 0:
            raise self._exited()
        self._become(State.DOWN)

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _become(self, state):
        self.state, self.disturbed = state, time.monotonic()

    def _exited(self):
        last_lines = self.log.read_text(errors="replace").splitlines()[-5:]
        ending = "".join(f"\n    {line[:500]}" for line in last_lines)
        return SoakError(f"{self.name} exited with {self._process.returncode}:{ending}")


class Worker(Place):
    """Reads what its processes report, and adds it to `history`."""

    def __init__(self, folder, name, command, daemon, history):
        super().__init__(folder, name, command)
        self.daemon = daemon
        self.last_dealt = 0.0  # When it was dealt the latest step that it has committed.
        self._history = history
        self._read = 0
        self._failed_step = None

    @property
    def sound(self):
        """It has committed a whole step since anything happened to it or to its daemon."""
        places = self, self.daemon
        return all(p.state is State.RUNNING and p.disturbed < self.last_dealt for p in places)

    def poll(self):
        super().poll()
        with self.log.open("rb") as log:
            log.seek(self._read)
            news = log.read()
        news = news[: news.rfind(b"\n") + 1]
        self._read += len(news)
        for line in news.decode(errors="replace").splitlines():
            self._hear(line.split())

    def _hear(self, words):
        match words:
            case ["committed" | "failed" as outcome, step, dealt, role, _rank, _world_size]:
                # A step that one worker saw fail may have committed. Then it does not come again.
                if step == self._failed_step:
                    self._history.redone.add(step)
                self._failed_step = step if outcome == "failed" else None
                if outcome == "committed":
                    self.last_dealt = float(dealt)
                    self._history.steps = max(self._history.steps, int(step) + 1)
                if role == "leader":
                    self._history.leader = self
            case ["attempted", process]:
                self._history.attempted[int(process)] += 1
            case ["acknowledged", process]:
                self._history.acknowledged[int(process)] += 1
            case ["state", name, *values]:
                self._history.states[self.name][name] = list(map(float, values))
