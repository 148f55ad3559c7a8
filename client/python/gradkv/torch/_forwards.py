"""Tells which of a model's forward calls a backward pass goes through."""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradkv.torch import _engine
from gradkv.torch._nested import map_tensors


@dataclasses.dataclass(eq=False)
class Forward:
    samples: int | None  # None if the input has no batch dimension.
    sync: bool  # It ran outside `no_sync`.
    marked: bool = False  # A tensor was found in its output.
    last_backward: int | None = None


class _Mark(torch.autograd.Function):
    """The identity, which stands for one output of a forward call in the graph."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, call: Forward, reached: Callable[[], object]) -> Tensor:
        ctx.call, ctx.reached = call, reached
        return output.detach()  # `output` itself would come out as a view that forbids `mul_`.

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        ctx.call.last_backward = _engine.current_backward()
        if _engine.is_full_backward():
            ctx.reached()
        return gradient, None, None


class Forwards:
    """Keeps no graph alive, so a call that no backward pass follows costs nothing."""

    def __init__(self) -> None:
        self._marks: weakref.WeakSet[Any] = weakref.WeakSet()
        self._latest: Forward | None = None

    def mark(self, call: Forward, output: Any, reached: Callable[[], object]) -> Any:
        """Returns `output`, made to call `reached` when `backward` comes to it."""

        def mark_tensor(tensor: Tensor) -> Tensor:
            if tensor.requires_grad:
                tensor = _Mark.apply(tensor, call, reached)  # type: ignore[no-untyped-call]
                self._marks.add(tensor.grad_fn)
                call.marked = True
            return tensor

        self._latest = call
        return map_tensors(mark_tensor, output)

    def in_this_backward(self) -> set[Forward]:
        """If the pass meets no mark, as when the output is an opaque object, the latest call."""
        backward = _engine.current_backward()
        calls = {
            mark.call
            for mark in self._marks
            if mark.call.last_backward == backward or _engine.will_run(mark)
        }
        return calls or ({self._latest} if self._latest else set())

    def end_backward(self) -> None:
        """From here on a pass that meets no mark is local, unless there were none to meet."""
        if self._latest is not None and self._latest.marked:
            self._latest = None
