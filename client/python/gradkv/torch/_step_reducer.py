"""Reduces a model's gradients in the steps of an elastic job."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from torch import nn

from gradkv import Client, Error, FailedPreconditionError
from gradkv.torch._accumulation import Accumulation
from gradkv.torch._buckets import Layout
from gradkv.torch._engine import Epilogue
from gradkv.torch._options import AHEAD_OF_BUCKETS
from gradkv.torch._watcher import Watcher


@dataclasses.dataclass(frozen=True, eq=False)
class MicroBatch:
    samples: int
    is_last: bool


class StepReducer(Watcher):
    """Takes the mean over a step's micro-batches, and sends buckets during the last one's backward.

    That pass waits for nothing, since a worker with no samples has none, and learns only in
    `conclude` which models the others have trained.
    """

    def __init__(self, kv: Client, name: str, layout: Layout) -> None:
        super().__init__(kv, name, layout)
        self.micro_batch: MicroBatch | None = None  # The one that the user is working on.
        self._trained_on: MicroBatch | None = None  # The latest with a pass, in this step.
        self._sent_for: list[bool] | None = None  # What was trainable when the reduction began.
        self._has_gradients = False  # Some worker had a pass.

    def open(self, module: nn.Module) -> None:
        self._settle()
        self.watch(module)
        self.discard()
        self._accumulation = Accumulation(self._parameters, mean=True)
        self._trained_on = self._sent_for = self._epilogue = self.given_weight = None
        self._has_gradients = False

    def renew_buckets(self) -> None:
        """Between steps. A daemon that the worker has rejoined does not map the old ones."""
        self._settle()
        self._layout.free()

    def conclude(self, module: nn.Module, leads: bool) -> Iterator[None]:
        """Leaves the global batch's gradient, if the step commits. Yields before it waits."""
        self._require_intact()
        self.watch(module)
        self._streams.continue_on(self._devices)
        leaders_part = [leads and flag for flag in (True, *self._trainable())]
        mine = np.array([self._trained_on is not None, *leaders_part], np.int32)
        roll = self._kv.all_reduce_async(f"{self._name}, roll", mine, priority=AHEAD_OF_BUCKETS)
        yield
        trained, heard, *trainable = roll.result().tolist()
        if not (trained and heard):
            return
        self._require_trainable(trainable)
        self._reduction = self._reduction or self._new_reduction()
        yield from self._reduction.finish(bool(self._embeddings))
        self._expected = self._reduction.additions or self._expected
        self._has_gradients = True
        self._push_rows("sync")

    def committed(self) -> None:
        if self._has_gradients:
            self._push_rows("async")  # A step refuses these, for a redo would repeat them.

    def discard(self) -> None:
        self.micro_batch = None
        for parameter in self._parameters:
            parameter.grad = None
        for embedding in self._embeddings:
            embedding.zero_grad()

    def _settle(self) -> None:
        if self._reduction is not None:
            self._reduction.wait()
        self._reduction = None

    def _push_rows(self, mode: str) -> None:
        for embedding in self._embeddings:
            if embedding._mode == mode:
                embedding._push(weight=1)

    def _in_pass(self) -> bool:
        if self._epilogue is None or not self._epilogue.pending:
            self._begin()
        return True

    def _begin(self) -> None:
        if (micro_batch := self.micro_batch) is None:
            raise self._refusal(
                "in an elastic job, backward() belongs in the loop over a step's micro-batches, "
                "and the wrapper must be one of the objects of that step's gradkv.torch.Elastic"
            )
        self._require_intact()
        if micro_batch is self._trained_on:
            raise self._refusal("a micro-batch takes one backward(), so add up its losses first")
        weight, self.given_weight = self.given_weight, None
        self._streams.continue_on(self._devices)
        self._trained_on = micro_batch
        if micro_batch.is_last:
            self._reduction, self._sent_for = self._new_reduction(), self._trainable()
        weight = micro_batch.samples if weight is None else weight
        self._accumulation.begin_pass(weight, micro_batch.is_last)
        self._epilogue = Epilogue(self._end())

    def _end(self) -> Iterator[None]:
        self._streams.continue_on(self._devices)
        self._accumulation.end_pass()
        self._epilogue = None
        yield from ()

    def _trainable(self) -> list[bool]:
        return [parameter.requires_grad for parameter in self._parameters]

    def _require_intact(self) -> None:
        if self._epilogue is not None:
            raise self._refusal(
                "an exception ended a backward pass of this step, so leave the loop of steps"
            )
        if self._accumulation.was_changed():
            raise self._refusal(
                "gradients were zeroed or changed between backward() and step.commit(); clip after "
                "the commit, and leave the zeroing to the step"
            )

    def _require_trainable(self, leaders: list[int]) -> None:
        """Otherwise the workers' buckets would hold different parameters."""
        for flags in (self._sent_for or self._trainable(), self._trainable()):
            for name, mine, theirs in zip(self._names, flags, leaders, strict=True):
                if mine != theirs:
                    raise self._refusal(
                        f'"{name}" is {"frozen" if theirs else "trainable"} here, but not on the '
                        "leader at its commit(); freeze and unfreeze on all workers, between steps"
                    )

    def _refusal(self, why: str) -> Error:
        return FailedPreconditionError(f"{self._name}: {why}")
