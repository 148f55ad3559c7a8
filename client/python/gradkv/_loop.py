"""The thread that owns a client's state, and how callers hand it their calls.

Python raises KeyboardInterrupt only in the main thread, at any point. Callers therefore change
nothing themselves: they post a call and wait, and an interrupt cannot leave anything half done.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Generic, ParamSpec, TypeVar

from gradkv import _fork
from gradkv._errors import AbortedError, FailedPreconditionError
from gradkv._future import CallbackThreads, Failures, Future, Gate, Waits, complete

P = ParamSpec("P")
T = TypeVar("T")

# Saves each call one turn of the loop. Calls begin in the same order without it.
_EAGER: dict[str, Any] = {"eager_start": True} if sys.version_info >= (3, 12) else {}


class Loop:
    def __init__(self) -> None:
        self.waits = Waits()
        self.callbacks = CallbackThreads()
        self._events = asyncio.SelectorEventLoop()
        self._tasks: dict[Call[Any], asyncio.Task[None]] = {}
        self.failures = Failures[Exception]()
        self._last_tasks: list[Callable[[], object]] = []
        self._stopped = False
        self._draining = False
        self._thread = threading.Thread(target=self._run, name="gradkv client", daemon=True)
        self._thread.start()

    def post(self, action: Callable[[], object]) -> bool:
        """Returns whether the action is sure to run. With no lock, signal handlers can post too."""
        if self._stopped or _fork.in_child():
            return False
        with contextlib.suppress(RuntimeError):  # The loop has stopped and closed since.
            self._events.call_soon_threadsafe(action)
        return not self._stopped

    def at_end(self, task: Callable[[], object]) -> None:
        """These tasks run as one callback after the last call, the latest first."""
        self._last_tasks.append(task)

    def new_future(self) -> asyncio.Future[Any]:
        return self._events.create_future()

    def join(self) -> None:
        self._thread.join()

    # The rest is for the loop's own thread.

    def spawn(self, call: "Call[Any]") -> None:
        if self._draining:
            return
        task = asyncio.Task(call.run(), loop=self._events, **_EAGER)
        if not task.done():
            self._tasks[call] = task

    def forget(self, call: "Call[Any]") -> None:
        """As a task's callback, this would take the GIL again from the caller that has woken."""
        self._tasks.pop(call, None)

    async def other_calls(self) -> None:
        if others := set(self._tasks.values()) - {asyncio.current_task()}:
            await asyncio.wait(others)

    async def elsewhere(self, work: Callable[[], T]) -> T:
        """Runs work that blocks on a callback thread."""
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self.callbacks.run(lambda: complete(future, work))
        return await asyncio.wrap_future(future)

    def stop(self) -> None:
        """Takes no more calls. The thread ends once those that it has are done."""
        if not self._stopped:
            self._stopped = True
            self._events.call_soon(self._events.stop)

    def _run(self) -> None:
        self._events.run_forever()
        self._draining = True
        self._events.run_until_complete(self.other_calls())
        self._events.close()
        self.callbacks.run(self._run_last_tasks)
        self.callbacks.stop()

    def _run_last_tasks(self) -> None:
        while self._last_tasks:
            self._last_tasks.pop()()


class Call(Generic[T]):
    """Work for the loop. Nothing happens until `start` or `wait`."""

    def __init__(self, loop: Loop, what: str, work: Callable[["Call[T]"], Awaitable[T]]) -> None:
        self.future: Future[T] = Future(loop.waits, loop.callbacks)
        self._loop = loop
        self.what = what
        self._work = work
        self._began = False
        self._sent = False
        self._sent_or_done = Gate()
        self._abandoned = False
        self._tensors_lock = threading.RLock()

    def post(self) -> None:
        _fork.check(self.what)
        # A close may have run, and so stopped the loop, before `post` returns.
        if not self._loop.post(lambda: self._loop.spawn(self)) and not self._began:
            raise FailedPreconditionError(f"{self.what}: the client is closed")

    def start(self) -> Future[T]:
        """Returns once the call is on its way, or raises what kept it from being sent."""
        try:
            self.post()
            self._loop.waits.wait(self._sent_or_done)
            if not self._sent:
                self.future.result()
            return self.future
        except BaseException:
            self._abandon()
            raise

    def wait(self) -> T:
        try:
            self.post()
            return self.future.result()
        except BaseException:
            self._abandon()
            raise

    def _abandon(self) -> None:
        with self._tensors_lock:
            self._abandoned = True

    # The rest is for the loop's thread.

    @contextlib.contextmanager
    def using_tensors(self) -> Iterator[None]:
        """A caller that was interrupted has its tensors back, so the work ends here."""
        with self._tensors_lock:
            if self._abandoned:
                self.future._seen = True
                raise AbortedError(f"{self.what}: interrupted")
            yield

    def mark_sent(self) -> None:
        self._sent = True
        self._sent_or_done.open()

    async def run(self) -> None:
        future = self.future
        self._began = True
        try:
            result = await self._work(self)
        except Exception as error:
            if self._sent:
                self._loop.failures.add(future, error)
            future.set_exception(error)
        else:
            future.set_result(result)
        del self._work
        self._loop.forget(self)
        future._settled.open()
        self._sent_or_done.open()


def blocking(plan: Callable[P, Call[T]]) -> Callable[P, T]:
    """Makes a function that describes a call into one that waits for its result."""

    @functools.wraps(plan)
    def wait(*arguments: P.args, **options: P.kwargs) -> T:
        return plan(*arguments, **options).wait()

    return wait


def with_future(call: Callable[P, T]) -> Callable[P, Future[T]]:
    """The other form of a `blocking` function, which returns once the call is on its way."""
    plan: Callable[P, Call[T]] = call.__wrapped__  # type: ignore[attr-defined]

    @functools.wraps(plan)
    def start(*arguments: P.args, **options: P.kwargs) -> Future[T]:
        return plan(*arguments, **options).start()

    start.__name__ += "_async"
    start.__qualname__ += "_async"
    start.__doc__ = f"Starts `{call.__name__}`, and returns a future."
    return start
