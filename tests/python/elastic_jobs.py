"""Elastic jobs, hosts to lose, and a training run whose outcome one process can compute."""

import concurrent.futures
import contextlib
import dataclasses
import os
import signal
import socket
import threading

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import gradkv
from tests.cli.program import PATIENCE
from tests.python import jobs

SIZE, GLOBAL_BATCH, EPOCHS, STEPS = 50, 12, 2, 10
WIDTH = 600  # Too large to go in a message.
OPTIMIZER = gradkv.Sgd(1e-3, momentum=0.5)
_X = np.random.default_rng(0).normal(size=(SIZE, WIDTH))


def connect(address, job=None, **options):
    options = {"timeout": PATIENCE} | options
    return gradkv.connect(address, job=job or jobs.new_job(), elastic=True, **options)


def in_background(work, *arguments):
    """On a thread that does not hold up the end of a test that has failed."""
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def run(addresses, work, **options):
    """Runs work(kv, i) as a worker at each address. By default every step needs them all."""
    options = {"job": jobs.new_job(), "min_workers": len(addresses)} | options

    def worker(i):
        with connect(addresses[i], **options) as kv:
            return work(kv, i)

    futures = [in_background(worker, i) for i in range(len(addresses))]
    for future in concurrent.futures.as_completed(futures, 2 * PATIENCE):
        future.result()
    return [future.result() for future in futures]


def meet(kv, workers):
    """Takes empty steps until that many workers have taken one together."""
    for step in kv.steps("meet", size=1, global_batch=1):
        if step.commit() and step.world_size == workers:
            return


@contextlib.contextmanager
def one_step(kv):
    for step in kv.steps("one step", size=1, global_batch=1):
        yield step
        return


def cut(kv):
    """Breaks the worker's connection, and leaves its daemon alive."""
    stream = kv._connection.line.attachment.session._stream
    if stream._direct:  # It would carry calls until the RPC's end is noticed.
        with contextlib.suppress(OSError):  # An earlier cut has closed it.
            stream._direct._socket.shutdown(socket.SHUT_RDWR)
    stream.cancel()


def freeze(daemon):
    """Returns once all its threads have stopped, which the signal alone does not ensure."""
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)


class Hosts:
    """Daemons that a test may end. The first is the coordinator."""

    def __init__(self, serve, address, count, *flags, **options):
        flags = ["--insecure", "--coordinator", address, "--progress-timeout", PATIENCE, *flags]
        self._serve = lambda listen, **more: serve("--listen", listen, *flags, **options, **more)
        self.daemons = [self._serve("127.0.0.1:0" if i else address) for i in range(count)]
        self.daemons[-1].await_daemons(count)
        self.addresses = [daemon.address for daemon in self.daemons]
        self.restarts = 0

    def signal(self, host, number):
        self.daemons[host].process.send_signal(number)

    def restart(self, host):
        self.restarts += 1
        self.daemons[host].kill()
        self.daemons[host] = self._serve("127.0.0.1:0", socket=self.daemons[host].socket)


def gradient(w, indices):
    return (_X[indices] @ w - 1) @ _X[indices] / len(indices)


@dataclasses.dataclass
class Training:
    attempts: list = dataclasses.field(default_factory=list)  # Each step, with its commit's result.
    w: np.ndarray = None
    seen: np.ndarray = None  # How often each sample counted, by epoch.

    @property
    def failed(self):
        return [step.number for step, committed in self.attempts if not committed]


def init(kv):
    kv.init("w", np.zeros(WIDTH), reduce="mean", optimizer=OPTIMIZER)
    kv.init("seen", np.zeros((EPOCHS, SIZE)), optimizer=gradkv.Sgd(1))


def train(kv, at=lambda moment, step: None, **options):
    """Calls `at` with the moments "open", "pushed", and "committed" or "failed" of each step."""
    init(kv)
    training = Training()
    for step in kv.steps("train", size=SIZE, global_batch=GLOBAL_BATCH, epochs=EPOCHS, **options):
        kv.barrier()  # Whatever `at` does now finds every worker in this step.
        at("open", step)
        w = kv.pull("w")
        for indices in step.micro_batches:
            kv.push("w", gradient(w, indices), weight=len(indices))
            seen = np.zeros((EPOCHS, SIZE))
            np.subtract.at(seen[step.epoch], indices, 1)
            kv.push("seen", seen)
        at("pushed", step)
        training.attempts.append((step, committed := step.commit()))
        at("committed" if committed else "failed", step)
    training.w, training.seen = kv.pull(["w", "seen"])
    return training


def once(when, number, action):
    """An `at` for `train`, which acts the first time that this moment of this step comes."""
    actions = [action]
    return lambda moment, step: (
        (moment, step.number) == (when, number) and actions and actions.pop()()
    )


def global_batches(address):
    """As a fixed job deals them to its only worker."""
    with gradkv.connect(address, job=jobs.new_job()) as kv:
        batches = kv.batches("b", size=SIZE, global_batch=GLOBAL_BATCH, epochs=EPOCHS, tail="exact")
        return [batch.indices for batch in batches]


def assert_undisturbed(address, *trainings):
    w, velocity = np.zeros(WIDTH), 0
    for indices in global_batches(address):
        velocity = OPTIMIZER.momentum * velocity + gradient(w, indices)
        w = w - OPTIMIZER.lr * velocity
    for training in trainings:
        assert_array_equal(training.seen, np.ones((EPOCHS, SIZE)))
        assert_allclose(training.w, w, rtol=1e-9, atol=1e-14)
        assert_array_equal(training.w, trainings[0].w)
