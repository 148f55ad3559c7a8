"""Hosts on loopback that run the soak's job, and what their workers have reported."""

import collections
import dataclasses
import datetime
import itertools
import subprocess
import time

from tests.cli.program import GRADKV, reserved_address
from tests.soak.processes import Place, SoakError, State, Worker

SAMPLES = 227  # An epoch's last batch has 3, so that some workers get none.
PATIENCE = 60  # Seconds, after which a wait counts as a hang.
POLL_SECONDS = 0.01


@dataclasses.dataclass
class Settings:
    workers: tuple  # On each host.
    liveness: float
    most_processes: int  # Workers in the whole run, with their replacements.
    pause: float = 0  # The most that a worker sleeps in a step.
    spoilt_step: int = -1
    epochs: int | None = None  # With None, the job goes on until `finish`.


class History:
    def __init__(self):
        self.steps = 0
        self.redone = set()
        self.leader = None
        self.attempted = collections.Counter()  # Asynchronous pushes, by process.
        self.acknowledged = collections.Counter()
        self.states = collections.defaultdict(dict)  # What each worker read at the end, by key.


class Cluster:
    """Starts at once, and is torn down with `stack`. `etcd` has the daemons' flags for it."""

    def __init__(self, stack, folder, etcd, settings):
        folder.mkdir()
        self.settings = settings
        self.history = History()
        self._folder = folder
        self._stop_file = folder / "stop"
        if settings.epochs:
            self._stop_file.write_text(str(settings.epochs))
        self._ids = itertools.count()
        self._diary = stack.enter_context((folder / "driver.log").open("w", buffering=1))
        self._agenda = []
        self.daemons, self.workers = [], []
        for host, workers in enumerate(settings.workers):
            flags = [*etcd, "--listen", stack.enter_context(reserved_address())]
            self._add_host(f"host{host}", workers, flags)
        for place in self.daemons + self.workers:
            stack.callback(place.close)
            place.start()

    def _add_host(self, name, workers, flags):
        socket = self._folder / f"{name}.sock"
        serve = [GRADKV, "serve", "--socket", socket, "--cluster", self._folder.name, *flags]
        serve += ["--insecure", "--liveness-timeout", self.settings.liveness]
        serve += ["--chunk-size", 512]  # So that even these small keys have several owners.
        daemon = Place(self._folder, name, lambda: serve)
        self.daemons.append(daemon)

        def train():
            words = ["tests/soak/worker", f"unix:{socket}", next(self._ids)]
            words += [self.settings.most_processes, SAMPLES, self._stop_file]
            return [*words, self.settings.pause, self.settings.spoilt_step]

        for index in range(workers):
            worker = Worker(self._folder, f"{name}-worker{index}", train, daemon, self.history)
            self.workers.append(worker)

    def note(self, text):
        now = datetime.datetime.now().isoformat(" ", "milliseconds")
        print(f"{now} step {self.history.steps}: {text}", file=self._diary)

    def when(self, condition, action, places):
        """Calls that method of the places as soon as the condition holds."""
        self._agenda.append((condition, action, places))

    def do(self, action, places):
        self.note(f"{action.__name__} {', '.join(place.name for place in places)}")
        for place in places:
            action(place)

    def wait_for(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while True:
            self._poll()
            if value := condition():
                return value
            if time.monotonic() > deadline:
                self._note_statuses()
                idle = ", ".join(worker.name for worker in self.workers if not worker.sound)
                raise SoakError(
                    f"hang at step {self.history.steps}: waited {PATIENCE} s for {what}; "
                    f"no step since their last fault from {idle or 'none of the workers'}"
                )
            time.sleep(POLL_SECONDS)

    def settle(self):
        start = time.monotonic()
        self.wait_for(
            lambda: all(worker.sound and worker.last_dealt > start for worker in self.workers),
            "every worker to commit a step",
        )

    def finish(self):
        """Lets the job end with this epoch, unless the settings have a number of epochs."""
        self.note("finish")
        for worker in self.workers:
            worker.state = State.ENDING
        if not self.settings.epochs:
            self._stop_file.write_text("0")

        def ended():
            return all(worker.state is State.DOWN for worker in self.workers)

        while not ended():
            steps = self.history.steps
            self.wait_for(lambda steps=steps: ended() or self.history.steps > steps, "the end")

    def _poll(self):
        for place in self.daemons + self.workers:
            place.poll()
        for entry in [entry for entry in self._agenda if entry[0]()]:
            self._agenda.remove(entry)
            self.do(*entry[1:])

    def _note_statuses(self):
        for daemon in self.daemons:
            if daemon.state in (State.RUNNING, State.ENDING):
                self.note(f"status of {daemon.name}")
                address = f"unix:{daemon.log.with_suffix('.sock')}"
                command = [GRADKV, "status", "--address", address]
                subprocess.run(command, stdout=self._diary, stderr=self._diary)
