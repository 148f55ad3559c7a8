"""What gradkv needs of the autograd engine and PyTorch offers only under private names."""

import functools
import weakref
from collections.abc import Iterator

import torch
from torch.autograd.graph import Node


def current_backward() -> int:
    """A number that no other backward pass has."""
    return torch._C._current_graph_task_id()


def is_full_backward() -> bool:
    """False in `autograd.grad` and `backward(inputs=...)`, which may leave parameters alone."""
    return bool(torch.autograd._is_checkpoint_valid())  # type: ignore[no-untyped-call]


def will_run(node: Node) -> bool:
    """Whether the current backward pass includes `node`. False if the pass began at it."""
    return torch._C._will_engine_execute_node(node)


class Epilogue:
    """Runs a generator at the end of the outermost backward pass that is now under way.

    At each `yield` the pass's other epilogues get a turn. What it raises, `backward` raises.
    """

    def __init__(self, stages: Iterator[None]) -> None:
        self._stages = stages
        self._queue()

    @property
    def pending(self) -> bool:
        """False once the epilogue has ended, or an exception has ended the pass."""
        return self._callback() is not None

    def _new_callback(self) -> "functools.partial[None]":
        callback = functools.partial(self._resume)
        self._callback = weakref.ref(callback)  # Only the engine keeps it alive.
        return callback

    def _queue(self) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(self._new_callback())

    def _resume(self) -> None:
        outer = torch._C._current_autograd_node()
        if outer is not None:
            self._queue_after(outer)
            return
        for _ in self._stages:
            self._queue()
            break

    def _queue_after(self, outer: Node) -> None:
        """A reentrant checkpoint runs a pass of its own inside a node of the enclosing one."""
        callback = self._new_callback()

        def hook(*_: object) -> None:
            handle.remove()
            torch.autograd.Variable._execution_engine.queue_callback(callback)

        handle = outer.register_hook(hook)
