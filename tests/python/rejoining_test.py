"""Elastic jobs whose workers and daemons are killed, frozen, drained and restarted."""

import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradkv
from tests.cli.program import PATIENCE, wait_for
from tests.python import elastic_jobs, jobs
from tests.python.elastic_jobs import (
    STEPS,
    Hosts,
    assert_undisturbed,
    connect,
    cut,
    freeze,
    in_background,
    meet,
    once,
    one_step,
    train,
)
from tests.python.scripts import INTERRUPTED

IMPATIENT = "--liveness-timeout", 3
LARGE = np.ones(5000)


@pytest.fixture
def hosts(serve, address):
    return Hosts(serve, address, 2)


def train_on_both(hosts, first=lambda *_: None, second=lambda *_: None):
    trainings = elastic_jobs.run(hosts.addresses, lambda kv, i: train(kv, [first, second][i]))
    assert_undisturbed(hosts.addresses[0], *trainings)
    return trainings


@pytest.mark.parametrize("host", [0, 1])
def test_the_survivor_redoes_a_killed_workers_step(script, addresses, host):
    victim = script(
        """
        from tests.python.elastic_jobs import meet, once, train
        with gradkv.connect(elastic=True) as kv:
            say("leading")
            meet(kv, 2)
            train(kv, once("pushed", 3, lambda: os.kill(os.getpid(), signal.SIGKILL)))
        """,
        address=addresses[host],
    )
    victim.expect("leading")
    with connect(addresses[0], victim.job) as kv:
        meet(kv, 2)
        training = train(kv, max_batch=6)
    assert victim.end() == (-signal.SIGKILL, "")
    assert_undisturbed(addresses[0], training)
    assert training.failed == [3]
    redone = training.attempts[4][0]
    assert (redone.number, redone.is_leader, len(redone.micro_batches)) == (3, True, 2)


def test_a_job_that_is_too_small_waits_for_a_replacement(addresses):
    job = jobs.new_job()

    def fail():
        raise KeyError("mine")

    def die_and_return():
        with pytest.raises(KeyError), connect(addresses[1], job, min_workers=2) as kv:
            train(kv, once("pushed", 3, fail))
        with connect(addresses[1], job, min_workers=2) as kv:
            return train(kv)

    other = in_background(die_and_return)
    with connect(addresses[0], job, min_workers=2) as kv:
        first = train(kv)
        second = other.result(PATIENCE)
    assert_undisturbed(addresses[0], first, second)
    assert {step.world_size for step, _ in first.attempts} == {2}
    assert [step.number for step, _ in second.attempts] == list(range(3, STEPS))


def test_a_frozen_worker_is_dismissed_and_comes_back(script, serve):
    daemon = serve(*IMPATIENT)
    victim = script(
        """
        from tests.python.elastic_jobs import once, train
        with gradkv.connect(elastic=True, min_workers=2) as kv:
            training = train(kv, once("open", 3, lambda: os.kill(os.getpid(), signal.SIGSTOP)))
        assert 3 in training.failed and (training.seen == 1).all()
        """,
        address=daemon.address,
    )
    thaw = once("failed", 3, lambda: victim.process.send_signal(signal.SIGCONT))
    with connect(daemon.address, victim.job, min_workers=2) as kv:
        training = train(kv, thaw)
        assert victim.end() == (0, "")
    assert_undisturbed(daemon.address, training)


@pytest.mark.parametrize("moment", ["open", "pushed", "committed"])
def test_a_worker_goes_on_when_its_daemon_is_restarted(hosts, moment):
    first, second = train_on_both(hosts, second=once(moment, 3, lambda: hosts.restart(1)))
    if moment != "committed":
        assert first.failed == second.failed == [3]
    assert sum(step.fresh for step, _ in second.attempts) == 2


def test_a_frozen_daemon_is_fenced_and_comes_back(serve, address):
    hosts = Hosts(serve, address, 2, *IMPATIENT)
    first, _ = train_on_both(
        hosts,
        once("failed", 3, lambda: hosts.signal(1, signal.SIGCONT)),
        once("open", 3, lambda: freeze(hosts.daemons[1])),
    )
    assert 3 in first.failed


def test_draining_redoes_no_step(hosts):
    def replace():
        code = hosts.daemons[1].process.wait(PATIENCE)
        hosts.restart(1)
        return code

    def drain():
        hosts.signal(1, signal.SIGTERM)
        wait_for(lambda: "drain" in hosts.daemons[1].log.read_text().lower(), "the draining")

    replaced = in_background(replace)
    first, second = train_on_both(hosts, second=once("open", 3, drain))
    assert first.failed == second.failed == []
    assert replaced.result() == 0


def test_the_calls_of_a_lost_step_succeed_emptily(hosts):
    def work(kv, host):
        kv.init("k", LARGE, optimizer=gradkv.Sgd(1))
        x, out = kv.empty(5000, "float64"), kv.empty(5000, "float64")
        for step in kv.steps("train", size=2, global_batch=2, epochs=1):
            x[:] = 1
            if host == 0 or hosts.restarts:
                kv.push("k", kv.all_reduce("a", x))
                step.commit()
                continue
            freeze(hosts.daemons[1])
            pulled, reduced = kv.pull_async("k", out), kv.all_reduce_async("a", x[1:])
            hosts.daemons[1].kill()
            assert reduced.total_weight() == 0
            assert_array_equal(x, [1] + [0] * 4999)
            assert not kv.all_reduce("b", LARGE.copy()).any()
            kv.push("k", 100 * LARGE).result()
            kv.barrier()
            assert not step.commit()
            assert not pulled.done()
            hosts.restart(1)
            assert_array_equal(pulled.result(), LARGE)
        return kv.pull("k", out)

    assert_array_equal(elastic_jobs.run(hosts.addresses, work), [-3 * LARGE] * 2)


def is_shared(array):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(text, 16) for text in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return line.split()[1].endswith("s")
    raise LookupError


def test_an_output_is_taken_out_of_a_frozen_daemons_reach(serve):
    daemon = serve()
    with connect(daemon.address) as kv:
        x = kv.empty(5000, "float64")
        x[:] = 7
        with one_step(kv) as step:
            assert is_shared(x[1000:])
            freeze(daemon)
            reduced = kv.all_reduce_async("a", x[1000:4000])
            cut(kv)
            reduced.result()
            assert not is_shared(x[1000:])
            assert not is_shared(x[3999:])
            daemon.process.send_signal(signal.SIGCONT)
            assert not step.commit()
        with one_step(kv) as step:
            assert_array_equal(kv.all_reduce("a", x), np.repeat([7, 0, 7], [1000, 3000, 1000]))
            assert is_shared(kv.empty(1))
            assert step.commit()


def test_an_optimizer_that_was_not_committed_is_set_again(either):
    with connect(either[0]) as kv:
        kv.init("k", 0.0, optimizer=gradkv.Sgd(1))
        kv.set_optimizer("k", gradkv.Sgd(10))
        with one_step(kv) as step:
            cut(kv)
            assert not step.commit()
        with one_step(kv) as step:
            kv.push("k", 1.0)
            assert step.commit()
        assert kv.pull("k") == -10


def test_pushes_whose_answers_were_lost_are_applied_once(either):
    job = jobs.new_job()
    with (
        connect(either[0], job) as kv,
        gradkv.connect(either[0], job=job, reader=True) as reader,
    ):
        kv.init(["small", "slot", "lent"], [0.0, 0 * LARGE, 0 * LARGE], mode="async")
        kv.init_table("t", 5000, "float64", mode="async")
        x, lent = LARGE.copy(), kv.empty(5000, "float64")
        lent[:] = 1
        kv.push_rows("t", 1, x).result()  # So that it has its slot.
        kv._connection.line.attachment.session._stream._on_answer = lambda _: None
        pending = [kv.push(["small", "slot"], [1.0, x]), kv.push_rows("t", 1, x)]
        pending.append(kv.push_pull_async("lent", lent, lent))
        x[:] = 100

        def read(client):
            return [*client.pull(["small", "slot", "lent"]), client.pull_rows("t", 1)]

        wait_for(lambda: [np.min(value) for value in read(reader)] == [1, 1, 1, 2], "the pushes")
        cut(kv)
        assert_array_equal([future.result(PATIENCE) for future in pending][-1], LARGE)
        assert [np.unique(value).tolist() for value in read(kv)] == [[1], [1], [1], [2]]


def test_asynchronous_pushes_count_once_through_the_loss_of_a_host(hosts):
    keys, ids, rounds = list(range(8)), np.arange(40), 20
    everyone = threading.Barrier(2, timeout=PATIENCE)

    def work(kv, host):
        kv.init(keys, [0 * LARGE] * 8, mode="async")
        kv.init_table("t", 2, mode="async")
        everyone.wait()
        pending = []
        for number in range(rounds):
            strikes = (host, number) == (1, rounds // 2)
            if strikes:
                for future in pending:
                    future.result()
                freeze(hosts.daemons[1])
            x = LARGE.copy()
            pending = [kv.push(keys, [x] * 8), kv.push_rows("t", ids, np.ones((40, 2), "float32"))]
            x[:] = 100
            if strikes:
                hosts.restart(1)
        for future in pending:
            future.result()
        everyone.wait()
        assert_array_equal(kv.pull(keys), [2 * rounds * LARGE] * 8)
        assert_array_equal(kv.pull_rows("t", ids), np.full((40, 2), 2 * rounds))
        everyone.wait()

    elastic_jobs.run(hosts.addresses, work)


def test_a_worker_that_rejoins_reloads_the_shared_state(hosts):
    def work(kv, host):
        numbers = bytearray()
        kv.share_state(lambda: numbers, lambda data: numbers.__init__(data))
        for step in kv.steps("train", size=8, global_batch=2, epochs=1):
            if (host, step.number, hosts.restarts) == (1, 2, 0):
                numbers.clear()
                hosts.restart(1)
            if step.commit():
                numbers.append(step.number)
        return list(numbers)

    assert elastic_jobs.run(hosts.addresses, work) == [[0, 1, 2, 3]] * 2


def test_the_only_daemon_comes_back_from_a_checkpoint(serve, folder):
    daemon = serve("--data-dir", folder)

    def restart():
        daemon.kill()
        serve("--data-dir", folder, socket=daemon.socket)

    with connect(daemon.address, checkpoint="run", every=2) as kv:
        training = train(kv, once("pushed", 5, restart))
    assert [step.number for step, _ in training.attempts] == [*range(6), *range(4, STEPS)]
    assert_undisturbed(daemon.address, training)


def test_a_run_that_has_gone_with_its_daemon_is_an_error(serve):
    daemon = serve()
    kv = connect(daemon.address)
    daemon.kill()
    serve(socket=daemon.socket)
    with pytest.raises(gradkv.NotFoundError, match=r"lost its daemon.*could not rejoin"), kv:
        kv.keys()


def test_a_worker_waits_for_its_daemon_until_the_connect_timeout(serve):
    daemon = serve()
    kv = connect(daemon.address, timeout=3)
    daemon.kill()
    with pytest.raises(gradkv.UnavailableError, match=r"could not rejoin: no daemon .* in 3 s"), kv:
        kv.keys()


def test_ctrl_c_and_close_do_not_wait_for_the_daemon(script, serve):
    daemon = serve()
    worker = script(
        f"""
        from tests.python.elastic_jobs import cut
        first, second = (gradkv.connect(elastic=True, timeout=1000) for _ in range(2))
        os.kill({daemon.process.pid}, signal.SIGSTOP)
        cut(first), cut(second)
        with interrupted(), first:
            first.keys()
        second.close()
        """,
        address=daemon.address,
        first=INTERRUPTED,
    )
    assert worker.end() == (0, "")
