"""Elastic training whose workers are processes, and whose hosts die."""

import contextlib
import itertools
import multiprocessing
import signal
import tempfile
import threading

import pytest
import torch

import gradkv.torch
from tests.cli.program import PATIENCE, Daemon, reserved_address
from tests.torch import elastic_worker
from tests.torch.conftest import on_threads
from tests.torch.elastic_worker import muster, train_alone

SECONDS = 240
# Its children need not import torch, and inherit no connection.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([elastic_worker.__name__])


class Worker:
    def __init__(self, address, output, options):
        self._output = output
        self.process = PROCESSES.Process(
            target=elastic_worker.train, args=(address, output), kwargs=options
        )
        self.process.start()

    def await_exit(self, status):
        self.process.join(SECONDS)
        assert self.process.exitcode == status

    def assert_trained_as_alone(self, epochs):
        """Returns its attempts at steps. It has evaluated after each of `epochs`."""
        self.await_exit(0)
        (outcome, steps), expected = torch.load(self._output), train_alone()
        expected["totals"] = {epoch: expected["totals"][epoch] for epoch in epochs}
        torch.testing.assert_close(outcome, expected)
        return steps


class Hosts:
    def __init__(self, stack):
        self._stack = stack
        self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="torch-", dir="/tmp"))
        self._coordinator = stack.enter_context(reserved_address())
        self._outputs = (f"{self._folder}/outcome {n}" for n in itertools.count())
        self.daemons = [self._start(0), self._start(1)]
        self.daemons[0].await_daemons(2)

    def restart(self, host):
        self.daemons[host].kill()
        self.daemons[host] = self._start(host)

    def worker(self, host, **options):
        worker = Worker(self.daemons[host].address, next(self._outputs), options)
        self._stack.callback(worker.process.kill)
        return worker

    def connect(self, host, **options):
        address = self.daemons[host].address
        return gradkv.connect(address, job="run", elastic=True, timeout=SECONDS, **options)

    def _start(self, host):
        listen = self._stack.enter_context(reserved_address()) if host else self._coordinator
        daemon = Daemon(
            f"{self._folder}/{host}.sock",
            *("--listen", listen, "--coordinator", self._coordinator, "--data-dir", self._folder),
            *("--progress-timeout", SECONDS, "--liveness-timeout", PATIENCE, "--insecure"),
        )
        self._stack.callback(daemon.kill)
        return daemon


@pytest.fixture
def hosts():
    with contextlib.ExitStack() as stack:
        yield Hosts(stack)


def test_undisturbed_run_equals_one_process(hosts):
    for worker in [hosts.worker(host, min_workers=3) for host in (0, 1, 1)]:
        steps = worker.assert_trained_as_alone(range(4))
        assert steps == [(number, 3, True) for number in range(20)]


def test_run_with_kills_and_a_newcomer_equals_one_process(hosts):
    start = {"min_workers": 2, "company": 3}
    veteran = hosts.worker(1, loaders=2, **start)
    for victim in [
        hosts.worker(0, dies=("step", 2), **start),
        hosts.worker(1, dies=("step", 9), **start),  # It is the step with one sample.
    ]:
        victim.await_exit(-signal.SIGKILL)
    newcomer = hosts.worker(0, min_workers=2, seed=7)
    assert newcomer.assert_trained_as_alone([1, 2, 3])[0] == (9, 2, True)
    steps = veteran.assert_trained_as_alone(range(4))
    assert [step for step in steps if not step[2]] == [(2, 3, False), (9, 2, False)]
    assert [number for number, _, committed in steps if committed] == list(range(20))


def test_run_that_loses_everything_goes_on_from_its_checkpoint(hosts):
    options = {"checkpoint": "saved", "every": 2}
    for victim in [hosts.worker(h, min_workers=2, dies=("step", 13), **options) for h in (0, 1)]:
        victim.await_exit(-signal.SIGKILL)
    hosts.daemons[1].kill()
    hosts.restart(0)
    worker = hosts.worker(0, seed=7, **options)
    assert worker.assert_trained_as_alone([2, 3])[0] in [(n, 1, True) for n in range(10, 14)]


def test_evaluation_through_a_kill_counts_each_sample_once(hosts):
    survivor = hosts.worker(0, company=2)
    hosts.worker(1, company=2, dies=("evaluation", 1)).await_exit(-signal.SIGKILL)
    steps = survivor.assert_trained_as_alone(range(4))
    assert steps[9:11] == [(9, 2, True), (10, 1, True)]


def test_replacement_lets_a_paused_evaluation_end_and_joins_the_training(hosts):
    survivor = hosts.worker(0, min_workers=2)
    hosts.worker(1, min_workers=2, dies=("evaluation", 1)).await_exit(-signal.SIGKILL)
    replacement = hosts.worker(1, min_workers=2, seed=7)
    assert replacement.assert_trained_as_alone([2, 3])[0] in [(n, 2, True) for n in range(10, 15)]
    survivor.assert_trained_as_alone(range(4))


def count_samples(run, before_scoring=lambda ids: None):
    def score(ids):
        before_scoring(ids)
        return {"seen": torch.bincount(ids, minlength=20)}

    totals = run.evaluate("test", range(20), score, number=0, global_batch=4)
    return totals and totals["seen"].tolist()


def test_worker_that_comes_back_within_an_evaluation_gets_the_totals(hosts):
    restarts = [1]

    def restart_once(ids):
        if ids[0] >= 8 and restarts:
            hosts.restart(restarts.pop())

    def work(host):
        with hosts.connect(host, min_workers=2) as kv:
            run = gradkv.torch.Elastic(kv)
            return count_samples(run, restart_once) if host else count_samples(run)

    assert on_threads(2, work) == [[1] * 20] * 2
    assert not restarts


def test_worker_that_joins_within_an_evaluation_gets_the_totals(hosts):
    lost = threading.Event()

    def fail(ids):
        if ids[0] >= 8:
            raise MemoryError

    def work(who):
        if who == 1:
            with pytest.raises(MemoryError), hosts.connect(1, min_workers=2) as kv:
                count_samples(gradkv.torch.Elastic(kv), fail)
            return lost.set()
        assert who == 0 or lost.wait(SECONDS)
        with hosts.connect(0, min_workers=2) as kv:
            return count_samples(gradkv.torch.Elastic(kv))

    assert on_threads(3, work) == [[1] * 20, None, [1] * 20]


def test_worker_that_misses_the_end_of_an_evaluation_gets_none_and_trains_on(hosts):
    ended = threading.Event()

    def stay_away(ids):
        if ids[0] >= 8:
            hosts.daemons[1].kill()
            assert ended.wait(SECONDS)
            hosts.restart(1)

    def work(host):
        with hosts.connect(host) as kv:
            model = gradkv.torch.DataParallel(torch.nn.Linear(1, 1), kv)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            run = gradkv.torch.Elastic(kv, model=model, optimizer=optimizer)
            muster(kv, 2)
            seen = count_samples(run, stay_away) if host else count_samples(run)
            ended.set()
            for step in run.steps("train", torch.rand(1, 1), global_batch=1):
                for x in step:
                    model(x).square().mean().backward()
                if step.commit():
                    optimizer.step()
                    if step.world_size == 2:
                        return seen, model.module.bias.item()

    (seen, bias), came_back = on_threads(2, work)
    assert seen == [1] * 20
    assert came_back == (None, bias)
