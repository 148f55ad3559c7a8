"""Ctrl-C, forks and the end of a script. Rank 0 is a script, and rank 1 is the test."""

import numpy as np
import pytest

import gradkv
from tests.cli.program import PATIENCE
from tests.python.scripts import INTERRUPTED


def test_ctrl_c_gives_tensors_back_and_keeps_rounds_in_step(script):
    worker = script(
        """
        with gradkv.connect() as kv:
            kv.init("k", np.zeros(5000))
            x = np.ones(5000)
            with interrupted(kv):
                kv.all_reduce("a", x)  # It was sent, so it counts.
            pushed = kv.push("k", x)
            with interrupted(kv):
                kv.push("k", 100 * x)  # It still waited for its turn, so it is withdrawn.
            with interrupted(kv):
                kv.pull("k", out=x)
            with interrupted(kv):
                pushed.result()
            say("interrupted")
            assert kv.all_reduce("a", 5) == 10
            assert kv.push_pull("k", 3 * x)[0] == 6
            assert (x == 1).all()
            kv.barrier_async()
            with interrupted():
                kv.close()
            say("interrupted")
        assert "torch" not in sys.modules
        """,
        first=INTERRUPTED,
    )
    with worker.join() as kv:
        x = np.ones(5000)
        kv.init("k", x)
        worker.expect("interrupted")
        assert kv.all_reduce("a", x.copy())[0] == kv.push_pull("k", x)[0] == 2
        assert kv.all_reduce("a", 5) == 10
        assert kv.push_pull("k", 3 * x)[0] == 6
        worker.expect("interrupted")
        kv.barrier()
    assert worker.end() == (0, "")


def test_interrupts_at_random_moments_leave_the_client_sound(script):
    worker = script(
        """
        import random
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with gradkv.connect() as kv:
            kv.init("k", np.zeros(5000))
            batches = kv.batches("b", size=10**6, global_batch=1, shuffle=False)
            for trial in range(300):
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-3))
                    for batch in batches:
                        kv.push("k", np.ones(5000))
                        kv.pull("k")
                        kv.all_reduce("a", np.ones(5000))
                except KeyboardInterrupt:
                    pass
                assert (kv.push_pull("k", np.full(5000, 1.0 * trial)) == trial).all()
            [[position, _]] = batches.state_dict()["left"]
            assert next(iter(batches)).indices[0] == position == 10**6 - len(batches) - 1
        """,
        world_size=1,
    )
    assert worker.end() == (0, "")


def test_ctrl_c_while_joining(script):
    worker = script(
        """
        with interrupted():
            gradkv.connect()
        say("interrupted")
        """,
        first=INTERRUPTED,
    )
    worker.expect("interrupted")
    assert worker.end() == (0, "")


def test_a_script_that_just_ends_is_flushed_and_hears_of_failures(script):
    worker = script("""
        kv = gradkv.connect()
        kv.init("k", 0)
        kv.push("k", 2).add_done_callback(lambda _: say("called back"))
        kv.pull_async("typo")
        import atexit
        atexit.register(say, "exiting")
    """)
    with worker.join() as kv:
        kv.init("k", 0)
        worker.expect("exiting")
        assert kv.push_pull("k", 3) == 5
    worker.expect("called back")
    code, errors = worker.end()
    assert code == 0
    assert errors.startswith('gradkv: closing at exit: pull of "typo"')
    assert errors.count("\n") == 1


def test_a_script_that_crashes_does_not_wait(script):
    worker = script("""
        kv = gradkv.connect()
        kv.barrier_async(name="never").add_done_callback(lambda _: signal.pause())
        1 / 0
    """)
    kv = worker.join()
    code, errors = worker.end()
    assert code == 1
    assert errors.endswith("ZeroDivisionError: division by zero\n")
    with pytest.raises(gradkv.UnavailableError, match="lost rank 0"), kv:
        kv.barrier()


@pytest.mark.parametrize("first", ["", "import grpc"])
def test_a_child_gets_errors_and_leaves_its_parent_alone(script, either, first):
    worker = script(
        """
        with gradkv.connect() as kv:
            pending = kv.barrier_async()
            shared = kv.empty(5000)
            if os.fork() == 0:
                for call in (kv.keys, kv.barrier_async, pending.result, gradkv.connect):
                    try:
                        call()
                        sys.exit("no error")
                    except gradkv.FailedPreconditionError as error:
                        assert "forked" in str(error)
                del shared
                sys.exit()  # Through the with block, the exit handlers and all destructors.
            assert os.wait()[1] == 0
            say("the child has ended")
            pending.result()
            shared += 1
            assert kv.all_reduce("a", shared)[0] == 2
        """,
        address=either[0],
        first=first,
    )
    with worker.join() as kv:
        worker.expect("the child has ended")
        kv.barrier()
        kv.all_reduce("a", np.ones(5000, np.float32))
    assert worker.end() == (0, "")


def test_grpc_fork_support_is_off_when_grpc_is_imported(script):
    spy = """
import os, sys
seen = []
sys.addaudithook(lambda event, about: event == "import" and about[0] == "grpc" and seen.append(
    os.environ.get("GRPC_ENABLE_FORK_SUPPORT")))
"""
    assert script('assert seen == ["0"], seen', first=spy).end() == (0, "")


def test_grpc_fork_support_is_refused(script):
    first = 'import os; os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "true"'
    _, errors = script("gradkv.connect()", world_size=1, first=first).end()
    assert "FailedPreconditionError: connect: with GRPC_ENABLE_FORK_SUPPORT on" in errors


def test_a_child_does_not_keep_a_dead_worker_alive(script, serve):
    daemon = serve("--liveness-timeout", 100 * PATIENCE)
    worker = script(
        """
        kv = gradkv.connect()
        if os.fork() == 0:
            say("forked")
        signal.pause()
        """,
        address=daemon.address,
    )
    kv = worker.join()
    worker.expect("forked")
    worker.process.kill()
    with pytest.raises(gradkv.UnavailableError, match="lost rank 0"), kv:
        kv.barrier(timeout=PATIENCE)


def test_a_worker_that_holds_the_gil_is_alive(script, serve):
    worker = script(
        """
        import ctypes
        with gradkv.connect() as kv:
            kv.keys_async()
            ctypes.PyDLL(None).sleep(4)
            kv.barrier()
        """,
        address=serve("--liveness-timeout", 2).address,
        world_size=1,
    )
    assert worker.end() == (0, "")


def test_a_signal_handler_may_call_the_client(script):
    worker = script(
        """
        kv = gradkv.connect()
        signal.signal(signal.SIGALRM, lambda *_: (kv.leave(), kv.close()))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            while True:
                kv.barrier()
        except gradkv.FailedPreconditionError as error:
            assert "closed" in str(error)
        """,
        world_size=1,
    )
    assert worker.end() == (0, "")


def test_children_that_were_forked_first_can_be_workers(script):
    worker = script("""
        import multiprocessing
        def work(rank):
            with gradkv.connect(rank=rank) as kv:
                return kv.all_reduce("a", rank + 1)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(work, range(2), chunksize=1) == [3, 3]
    """)
    assert worker.end() == (0, "")


def test_beside_a_data_loader(script):
    worker = script("""
        import torch
        with gradkv.connect() as kv:
            batches = kv.batches("b", size=8, global_batch=4, shuffle=False)
            class Sampler:
                def __iter__(self):
                    return (batch.indices.tolist() for batch in batches)
            options = {"num_workers": 1, "multiprocessing_context": "fork"}
            loader = torch.utils.data.DataLoader(range(8), batch_sampler=Sampler(), **options)
            for epoch in range(3):
                pending = kv.barrier_async()
                assert [kv.all_reduce("a", x).tolist() for x in loader] == [[1, 3], [5, 7]]

            class Talkative(list):
                def __getitem__(self, index):
                    return kv.keys()
            try:
                list(torch.utils.data.DataLoader(Talkative([0]), **options))
            except gradkv.FailedPreconditionError:
                say("refused")
    """)
    with worker.join() as kv:
        for _ in range(3):
            for _ in range(2):
                kv.all_reduce("a", np.ones(2, np.int64))
            kv.barrier()
    worker.expect("refused")
    assert worker.end() == (0, "")
