"""Drives attendee.cc."""

import json
import os
import subprocess
import threading

from tests.cli.program import PATIENCE, wait_for

PROGRAM = os.path.abspath("tests/server/cluster/attendee")


def record(name="job", revision=0, mark=1):
    """`mark` tells one version from another."""
    return {"name": name, "revision": revision, "holders": [{"incarnation": mark}]}


def mark_of(found):
    return int(found["holders"][0]["incarnation"])


def job_in(state, name="job"):
    return next((job for job in state.get("jobs", []) if job["name"] == name), None)


def ids_in(state):
    return [int(daemon["id"]) for daemon in state["daemons"]]


class Attendee:
    def __init__(self, urls, number, cluster="default", liveness=600, **daemon):
        self.info = {"id": number} | daemon
        command = [PROGRAM, urls, cluster, str(liveness), json.dumps(self.info)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.news = []  # What the listener got: a dict for a state, and a string for an error.
        self._outcomes = []  # The latest of those at each `done`.
        self._swaps = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            word, _, text = line.decode().rstrip("\n").partition(" ")
            with self._changed:
                if word == "done":
                    self._outcomes.append(self.news[-1])
                else:
                    self.news.append(json.loads(text) if word == "state" else text)
                self._changed.notify_all()

    @property
    def states(self):
        return [news for news in self.news if isinstance(news, dict)]

    @property
    def errors(self):
        return [news for news in self.news if isinstance(news, str)]

    def await_state(self, condition=bool):
        return self._await_news(lambda news: isinstance(news, dict) and condition(news))

    def await_daemons(self, *numbers):
        return self.await_state(lambda state: ids_in(state) == list(numbers))

    def await_error(self, phrase=""):
        return self._await_news(lambda news: isinstance(news, str) and phrase in news)

    def _await_news(self, condition):
        with self._changed:
            met = self._changed.wait_for(lambda: self.news and condition(self.news[-1]), PATIENCE)
            assert met, self.news[-5:]
            return self.news[-1]

    def send(self, verb, message):
        self._swaps += verb == "swap"
        self.process.stdin.write(f"{verb} {json.dumps(message)}\n".encode())
        self.process.stdin.flush()

    def outcome(self):
        """What the listener had got last when the latest swap was done."""
        with self._changed:
            assert self._changed.wait_for(lambda: len(self._outcomes) == self._swaps, PATIENCE)
            return self._outcomes[-1]

    def swap(self, message):
        self.send("swap", message)
        return self.outcome()

    def write(self, mark):
        """Swaps until the job's record has this mark, as a daemon would."""

        def attempt():
            revision = (job_in(self.await_state()) or {}).get("revision", 0)
            outcome = self.swap(record(revision=revision, mark=mark))
            assert isinstance(outcome, dict), outcome
            return job_in(outcome) and mark_of(job_in(outcome)) == mark

        wait_for(attempt, f"mark {mark}")

    def leave(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()
