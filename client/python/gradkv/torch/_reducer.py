"""Follows a model's backward passes through hooks on its parameters."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node, get_gradient_edge
from torch.utils.hooks import RemovableHandle

from gradkv import Client, Error, FailedPreconditionError, InvalidArgumentError
from gradkv.torch._accumulation import Accumulation
from gradkv.torch._buckets import Layout
from gradkv.torch._embedding import Embedding, RowGradient
from gradkv.torch._engine import Epilogue
from gradkv.torch._forwards import Forward, Forwards
from gradkv.torch._reduction import Reduction
from gradkv.torch._streams import StreamOrder


def sparse_refusal(name: str) -> Error:
    return InvalidArgumentError(
        f'"{name}" has sparse gradients, which DataParallel cannot reduce: use sparse=False'
    )


class Reducer:
    def __init__(self, kv: Client, name: str, layout: Layout) -> None:
        self.given_weight: float | None = None  # For the next backward pass.
        self._kv = kv
        self._name = name
        self._layout = layout
        self._forwards = Forwards()
        self._lock = threading.RLock()  # Autograd runs each device's hooks on a thread of its own.
        self._streams = StreamOrder()
        self._devices: set[torch.device] = set()
        self._embeddings: list[Embedding] = []
        self._names: list[str] = []
        self._parameters: list[Tensor] = []
        self._nodes: list[Node] = []  # That add to each `grad`. They live only while held.
        self._hooks: list[RemovableHandle] = []
        self._signature: list[object] = []
        self._expected: Mapping[int, int] = {}
        self._failure: Error | None = None
        self._accumulation = Accumulation(self._parameters)
        self._epilogue: Epilogue | None = None  # Set during a pass, and after one that raised.
        self._reduction: Reduction | None = None

    def watch(self, parameters: Mapping[str, Tensor]) -> None:
        """Before each forward call, since parameters get unfrozen, converted and moved."""
        # A conversion replaces the node, even if another has since brought the old dtype back.
        signature: list[object] = [
            (id(p), p.dtype, p.device, get_gradient_edge(p).node if p.requires_grad else None)
            for p in parameters.values()
        ]
        if signature == self._signature:
            return
        self._signature = signature
        self._names, self._parameters[:] = list(parameters), parameters.values()
        self._devices = {p.device for p in self._parameters}
        self._streams.continue_on(self._devices)
        while self._hooks:
            self._hooks.pop().remove()
        # An earlier call's graph may still lead to a parameter that is frozen for the moment.
        held = {id(node.variable): node for node in self._nodes}  # type: ignore[attr-defined]
        self._nodes = []
        for index, p in enumerate(self._parameters):
            if node := get_gradient_edge(p).node if p.requires_grad else held.get(id(p)):
                self._nodes.append(node)
                self._hooks += [
                    node.register_prehook(self._as_hook(Reducer._before_adding, index)),
                    node.register_hook(self._as_hook(Reducer._after_adding, index)),
                ]

    def watch_embeddings(self, embeddings: Iterable[Embedding]) -> None:
        self._embeddings = [embedding for embedding in embeddings if embedding._trains]
        for embedding in self._embeddings:
            embedding._weigh = self._as_hook(Reducer._admit_rows)

    def follow(self, call: Forward, output: Any) -> Any:
        """Returns the call's output, such that a backward pass through it begins a pass here."""
        if not (self._embeddings or any(p.requires_grad for p in self._parameters)):
            return output
        return self._forwards.mark(call, output, self._as_hook(Reducer._in_pass))

    def _as_hook(self, method: Callable[..., Any], *bound: object) -> Callable[..., Any]:
        # The garbage collector cannot see a cycle that goes through autograd's nodes.
        return functools.partial(Reducer._run_hook, weakref.ref(self), method, *bound)

    @staticmethod
    def _run_hook(me: weakref.ref["Reducer"], method: Callable[..., Any], *arguments: Any) -> Any:
        if (self := me()) is None:
            return None
        with self._lock:
            try:
                return method(self, *arguments)
            except Error as error:
                self._remember(error)
                raise

    def _remember(self, error: Error) -> None:
        if self._reduction is not None and self._failure is None:
            self._failure = type(error)(*error.args)  # Without the traceback's hold on the graph.

    def _before_adding(self, index: int, gradients: tuple[Tensor | None]) -> tuple[Tensor] | None:
        (gradient,) = gradients
        if gradient is None or not self._in_pass():
            return None
        if gradient.layout != torch.strided:
            raise sparse_refusal(self._names[index])
        self._streams.continue_on([gradient.device])
        return (self._accumulation.admit(index, gradient),)

    def _admit_rows(self, gradient: RowGradient) -> None:
        if self._in_pass():
            self._accumulation.admit_rows(gradient)

    def _after_adding(self, index: int, *_: object) -> None:
        if self._reduction is not None and self._epilogue is not None and self._epilogue.pending:
            self._reduction.gradient_added(index)

    def _in_pass(self) -> bool:
        """Begins one if need be. False if this backward pass follows no forward call."""
        if self._epilogue is not None:
            if self._epilogue.pending:
                return True
            self._recover()
        if calls := self._forwards.in_this_backward():
            self._begin(self._take_weight(calls), any(call.sync for call in calls))
        return bool(calls)

    def _recover(self) -> None:
        if self._failure is not None:
            raise type(self._failure)(*self._failure.args)
        if self._reduction is not None and self._reduction.has_sent:
            raise FailedPreconditionError(
                f"{self._name}: an exception ended an earlier backward pass after some gradients "
                "had been sent, so this rank is out of step with the others"
            )
        self._reduction = self._epilogue = None
        self._start_over()

    def _start_over(self) -> None:
        self._accumulation.discard_rows()
        self._accumulation = Accumulation(self._parameters)

    def _take_weight(self, calls: set[Forward]) -> float:
        weight, self.given_weight = self.given_weight, None
        if weight is not None:
            return weight
        if any(call.samples is None for call in calls):
            raise InvalidArgumentError(
                f"{self._name}: the input has no tensor with a batch dimension, so call "
                "set_weight(samples) before backward()"
            )
        return sum(call.samples or 0 for call in calls)

    def _begin(self, weight: float, sync: bool) -> None:
        self._streams.continue_on(self._devices)
        if self._accumulation.was_discarded():
            self._start_over()
        if sync:
            buckets = self._layout.buckets_for(self._parameters)
            self._reduction = Reduction(
                self._kv, self._name, buckets, self._accumulation, self._expected, self._streams
            )
        self._accumulation.begin_pass(weight, last=sync)
        for embedding in self._embeddings:
            embedding._is_weighted = True
        self._epilogue = Epilogue(self._end())

    def _end(self) -> Iterator[None]:
        self._forwards.end_backward()
        self._streams.continue_on(self._devices)
        if self._reduction is None:
            self._accumulation.end_pass()
        else:
            try:
                yield from self._reduction.finish(bool(self._embeddings))
            except Error as error:
                self._remember(error)
                raise
            self._expected = self._reduction.additions
            self._accumulation = Accumulation(self._parameters)
        self._reduction = self._epilogue = None
