"""The outcome of a call, and the threads on which its callbacks run."""

import concurrent.futures
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from gradkv import _fork

E = TypeVar("E", bound=Exception)
P = ParamSpec("P")
T = TypeVar("T")


class Gate:
    """Opens once. Unlike a threading.Event, it cannot be left locked by a KeyboardInterrupt."""

    def __init__(self) -> None:
        self.is_open = False
        self._waiters: list[threading.Lock] = []

    def open(self) -> None:
        if self.is_open:
            return
        self.is_open = True
        for waiter in self._waiters.copy():
            waiter.release()

    def wait(self, timeout: float | None) -> None:
        waiter = threading.Lock()
        waiter.acquire()
        self._waiters.append(waiter)
        if not self.is_open:
            limit = -1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX)
            waiter.acquire(timeout=limit)
        self._waiters.remove(waiter)


class Waits:
    """Adds up the time that callers are blocked, without counting any moment twice."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._counted_until = 0.0
        self._lock = threading.RLock()  # A signal handler may call the client.

    def wait(self, gate: Gate, timeout: float | None = None) -> None:
        if gate.is_open:
            return
        _fork.check("wait")
        start = time.monotonic()
        gate.wait(timeout)
        with self._lock:
            now = time.monotonic()
            self.seconds += now - max(start, self._counted_until)
            self._counted_until = now


class CallbackThreads:
    """Runs each task at once, on a new thread if none is idle, so that any task may block.

    A ThreadPoolExecutor would hold up the exit of a dying script, and refuse work during a flush
    at exit.
    """

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(1)
        self._threads: list[threading.Thread] = []
        self._add_thread()

    def run(self, task: Callable[[], object]) -> None:
        self._tasks.put(task)
        if not self._idle.acquire(blocking=False):
            self._add_thread()

    def stop(self) -> None:
        self._tasks.put(None)

    def join(self) -> None:
        """Comes after `stop`. A task cannot wait for itself, nor for one that may wait for it."""
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join()

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name="gradkv callback", daemon=True)
        self._threads.append(thread)
        try:
            thread.start()
        except RuntimeError:  # At exit, Python starts no more. The others take the task.
            self._threads.pop()

    def _serve(self) -> None:
        while (task := self._tasks.get()) is not None:
            task()
            del task
            self._idle.release()
        self.stop()


class Future(concurrent.futures.Future[T]):
    """A call that has been sent, and so cannot be cancelled.

    Callbacks run on threads of their own, in order for each future, and may block on the client.
    """

    def __init__(self, waits: Waits, threads: CallbackThreads) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()
        self._waits = waits
        self._threads = threads
        self._settled = Gate()
        self._seen = False
        self._weight = 0.0
        self._grad_norm: float | None = None
        self._skipped = False
        self._relays: list[concurrent.futures.Future[None]] = []

    def result(self, timeout: float | None = None) -> T:
        self.exception(timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._waits.wait(self._settled, timeout)
        if not self._settled.is_open and not self.done():
            raise concurrent.futures.TimeoutError
        self._seen = True
        return super().exception(0)

    def total_weight(self) -> float:
        """Waits as `result` does, and returns the sum of the workers' weights in the round.

        For a push, push_pull or all_reduce. For a list of keys it is that of the first.
        """
        self.result()
        return self._weight

    def grad_norm(self) -> float | None:
        """Waits as `result` does, and returns the norm of all gradients in the pushed key's group.

        That is after `grad_scale` and before clipping. For a list of keys it is of the first that
        has a group, and with no group it is None.
        """
        self.result()
        return self._grad_norm

    def skipped(self) -> bool:
        """Waits likewise, and says whether that group skipped an update that was not finite."""
        self.result()
        return self._skipped

    def add_done_callback(self, fn: Callable[["Future[T]"], Any]) -> None:
        if self.done():
            super().add_done_callback(lambda _: fn(self))
            return
        # The client's own thread completes this future, and a callback thread then the relay.
        relay: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._relays.append(relay)
        if self._relays[0] is relay:
            super().add_done_callback(lambda _: self._threads.run(lambda: relay.set_result(None)))
        self._relays[0].add_done_callback(lambda _: fn(self))


class Failures(Generic[E]):
    """The errors of futures, until they are known to be seen. Only for the loop's thread."""

    def __init__(self) -> None:
        self._errors: dict[Future[Any], E] = {}
        self._prune_at = 0  # It doubles, since a job that fails does so for all pending calls.

    def add(self, future: Future[Any], error: E) -> None:
        if len(self._errors) >= self._prune_at:
            self._errors = {other: old for other, old in self._errors.items() if not other._seen}
            self._prune_at = 2 * len(self._errors)
        self._errors.setdefault(future, error)

    def take_unseen(self) -> E | None:
        """The first that nobody has seen, which now counts as seen."""
        for future, error in self._errors.items():
            if not future._seen:
                future._seen = True
                return error
        return None


def on_a_thread(name: str, work: Callable[[], T], future: concurrent.futures.Future[T]) -> None:
    """Completes the future with the outcome of the work."""
    future.set_running_or_notify_cancel()
    name = f"gradkv {name}"
    threading.Thread(target=complete, args=(future, work), name=name, daemon=True).start()


def complete(future: concurrent.futures.Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def in_background(call: Callable[P, T]) -> Callable[P, concurrent.futures.Future[T]]:
    """The form that returns a future, for a call of many steps. Each use takes a thread."""

    def start(*arguments: P.args, **options: P.kwargs) -> concurrent.futures.Future[T]:
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        on_a_thread(call.__name__, lambda: call(*arguments, **options), future)
        return future

    start.__doc__ = f"Runs `{call.__name__}` on a thread of its own, and returns a future."
    return start
