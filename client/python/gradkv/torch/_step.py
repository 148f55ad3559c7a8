"""A step of an elastic job, with its data."""

from collections.abc import Iterator
from typing import Any

import gradkv
from gradkv import FailedPreconditionError
from gradkv._steps import Indices
from gradkv.torch._attempt import Attempts
from gradkv.torch._step_reducer import MicroBatch


class Step:
    """What `Elastic.steps` gives. A loop over it gives this worker's micro-batches, collated.

    It has the attributes of a `gradkv.Step`, such as `number`, `epoch` and `is_leader`.
    """

    def __init__(
        self,
        step: gradkv.Step,
        micro_batches: list[Indices],
        data: Iterator[Any],
        attempts: Attempts,
    ) -> None:
        self.micro_batches = micro_batches
        self._step = step
        self._data: Iterator[Any] | None = data
        self._attempts: Attempts | None = attempts  # None once the step is over.
        self._left = len(micro_batches)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._step, name)

    def __iter__(self) -> Iterator[Any]:
        if self._data is None:
            raise FailedPreconditionError(f"step {self.number} gives its micro-batches only once")
        data, self._data = self._data, None
        return self._hand_out(data)

    def commit(self) -> bool:
        """Ends this worker's part, and waits for the others'. Every worker calls it, once.

        With True, every `.grad` is the global batch's: unscale, clip and step. With False, the
        gradients and the changes to buffers are gone, and the loop goes on where the job stands.
        """
        attempts = self._open_attempts()
        if self._left:
            raise FailedPreconditionError(
                f"step {self.number} has {self._left} more micro-batches, whose samples would be "
                "lost: call commit() after the loop over the step"
            )
        self._end()
        attempts.conclude(leads=self.rank == 0)
        if committed := self._step.commit():
            attempts.committed()
        else:
            attempts.discard()
        return committed

    def _hand_out(self, data: Iterator[Any]) -> Iterator[Any]:
        for indices in self.micro_batches:
            attempts, loaded = self._open_attempts(), next(data)
            self._left -= 1
            attempts.work_on(MicroBatch(len(indices), is_last=self._left == 0))
            yield loaded
        if self._attempts is not None:
            self._attempts.work_on(None)

    def _open_attempts(self) -> Attempts:
        if self._attempts is None:
            raise FailedPreconditionError(
                f"step {self.number} is over: it has had its commit(), or its loop has ended"
            )
        return self._attempts

    def _end(self) -> None:
        self._data = self._attempts = None
