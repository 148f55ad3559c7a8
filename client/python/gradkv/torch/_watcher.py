"""Follows a model's backward passes through hooks on its parameters."""

import abc
import functools
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node, get_gradient_edge
from torch.utils.hooks import RemovableHandle

from gradkv import Client, Error, InvalidArgumentError
from gradkv.torch._accumulation import Accumulation
from gradkv.torch._buckets import Layout
from gradkv.torch._embedding import Embedding, RowGradient
from gradkv.torch._engine import Epilogue
from gradkv.torch._reduction import Reduction
from gradkv.torch._streams import StreamOrder


def sparse_refusal(name: str) -> Error:
    return InvalidArgumentError(
        f'"{name}" has sparse gradients, which DataParallel cannot reduce: use sparse=False'
    )


class Watcher(abc.ABC):
    """Adds gradients up and hands them to a reduction. Subclasses say when those begin and end."""

    def __init__(self, kv: Client, name: str, layout: Layout) -> None:
        self.given_weight: float | None = None  # For the next backward pass.
        self._kv = kv
        self._name = name
        self._layout = layout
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
        self._accumulation = Accumulation(self._parameters)
        self._epilogue: Epilogue | None = None  # Set during a pass, and after one that raised.
        self._reduction: Reduction | None = None

    def watch(self, module: nn.Module) -> None:
        """Before each forward call, since parameters get unfrozen, converted and moved."""
        self._watch_parameters(dict(module.named_parameters()))
        self._embeddings = [m for m in module.modules() if isinstance(m, Embedding) and m._trains]
        for embedding in self._embeddings:
            embedding._weigh = self._as_hook(Watcher._admit_rows)

    @abc.abstractmethod
    def _in_pass(self) -> bool:
        """Begins one if need be. False if this backward pass is to stay local."""

    def _new_reduction(self) -> Reduction:
        buckets = self._layout.buckets_for(self._parameters)
        return Reduction(
            self._kv, self._name, buckets, self._accumulation, self._expected, self._streams
        )

    def _watch_parameters(self, parameters: Mapping[str, Tensor]) -> None:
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
                    node.register_prehook(self._as_hook(Watcher._before_adding, index)),
                    node.register_hook(self._as_hook(Watcher._after_adding, index)),
                ]

    def _as_hook(self, method: Callable[..., Any], *bound: object) -> Callable[..., Any]:
        # The garbage collector cannot see a cycle that goes through autograd's nodes.
        return functools.partial(Watcher._run_hook, weakref.ref(self), method, *bound)

    @staticmethod
    def _run_hook(me: weakref.ref["Watcher"], method: Callable[..., Any], *arguments: Any) -> Any:
        if (self := me()) is None:
            return None
        with self._lock:
            return self._call(method, *arguments)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return method(self, *arguments)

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
