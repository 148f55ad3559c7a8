"""Reduces a model's gradients at the end of a backward pass, in a fixed job."""

from collections.abc import Callable, Iterator
from typing import Any

from gradkv import Client, Error, FailedPreconditionError, InvalidArgumentError
from gradkv.torch._accumulation import Accumulation
from gradkv.torch._buckets import Layout
from gradkv.torch._engine import Epilogue
from gradkv.torch._forwards import Forward, Forwards
from gradkv.torch._watcher import Watcher


class Reducer(Watcher):
    def __init__(self, kv: Client, name: str, layout: Layout) -> None:
        super().__init__(kv, name, layout)
        self._forwards = Forwards()
        self._failure: Error | None = None

    def follow(self, call: Forward, output: Any) -> Any:
        """Returns the call's output, such that a backward pass through it begins a pass here."""
        if not (self._embeddings or any(p.requires_grad for p in self._parameters)):
            return output
        return self._forwards.mark(call, output, self._as_hook(Reducer._in_pass))

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(self, *arguments)
        except Error as error:
            self._remember(error)
            raise

    def _remember(self, error: Error) -> None:
        if self._reduction is not None and self._failure is None:
            self._failure = type(error)(*error.args)  # Without the traceback's hold on the graph.

    def _in_pass(self) -> bool:
        """A backward pass that follows no forward call stays local."""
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
            self._reduction = self._new_reduction()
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
