"""Keeps a forked child away from its parent's connections."""

import os
import socket
import threading
import weakref
from collections.abc import Callable

from gradkv._errors import FailedPreconditionError

# gRPC reads this variable when it is imported. Set to true, it hangs the parent's stream at a fork.
# Unset, the default depends on the build: off in 1.78.1, but PyPI's 1.78.0 logs a line at a fork.
_VARIABLE = "GRPC_ENABLE_FORK_SUPPORT"
os.environ[_VARIABLE] = os.environ.get(_VARIABLE) or "0"
_GRPC_HANDLES_FORKS = os.environ[_VARIABLE].lower() in ("1", "t", "true", "y", "yes")

_lock = threading.RLock()
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
_owner: int | None = None  # The process that first connected, and so has gRPC's threads.


def in_child() -> bool:
    return _owner not in (None, os.getpid())


def check(what: str) -> None:
    if in_child():
        raise FailedPreconditionError(
            f"{what}: this process was forked after gradkv.connect, so it cannot use gradkv; make "
            'the call in the parent, fork before connecting, or use the "spawn" start method'
        )


def claim() -> None:
    """Comes before any use of gRPC."""
    global _owner
    check("connect")
    if _GRPC_HANDLES_FORKS:
        raise FailedPreconditionError(
            f"connect: with {_VARIABLE} on, any fork would break this worker's connection; unset it"
        )
    _owner = os.getpid()


def uninherited(make: Callable[[], socket.socket]) -> socket.socket:
    """A socket that every forked child closes. Forks wait for `make`."""
    with _lock:
        made = make()
        _sockets.add(made)
        return made


def _after_fork_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    for inherited in _sockets:
        inherited.close()


os.register_at_fork(
    before=lambda: _lock.acquire(),
    after_in_parent=lambda: _lock.release(),
    after_in_child=_after_fork_in_child,
)
