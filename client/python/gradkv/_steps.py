"""The loops of an elastic job, and the steps that they give."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradkv._arguments import describe, refusal
from gradkv._errors import FailedPreconditionError
from gradkv._stepper import Stepper, Turn
from gradkv._worker_state import Dump, Restore, WorkerState
from gradkv.v1 import gradkv_pb2 as pb

Indices: TypeAlias = NDArray[np.int64]


@dataclasses.dataclass(frozen=True)
class GroupUpdate:
    """What a committed step did to a `Group`."""

    grad_norm: float  # After `grad_scale`, and before clipping.
    skipped: bool  # A gradient was not finite, so no key changed.


@dataclasses.dataclass(eq=False)
class Step:
    """This worker's part of one global batch, which counts once it is committed."""

    number: int  # How many steps of this name have been committed.
    rank: int  # Ranks change when workers come and go.
    world_size: int
    is_leader: bool
    fresh: bool  # This worker took no part in the job's previous step.
    indices: Indices
    micro_batches: list[Indices]  # The same indices, in none, one or several parts.
    ahead: list[Indices]  # Those of the following steps, as long as no worker comes or goes.
    global_size: int  # Indices over all workers.
    epoch: int
    epoch_detail: float  # Epochs done after it, with their fraction.
    is_new_epoch: bool  # It finishes an epoch.
    groups: dict[str, GroupUpdate]  # After the commit: each group with a key that was pushed.
    _commit: Callable[[], pb.StepOutcome] | None = dataclasses.field(repr=False)

    def commit(self) -> bool:
        """Ends this worker's part, and waits for the others'. Call it once.

        False means that the loop goes on from wherever the job stands: as a rule this step comes
        again, dealt anew. If a push failed and nobody has seen that, it is raised instead.
        """
        if self._commit is None:
            raise FailedPreconditionError(f"step {self.number} has had its commit() already")
        outcome = self._commit()
        self.groups = {
            name: GroupUpdate(group.grad_norm, group.skipped)
            for name, group in outcome.groups.items()
        }
        self._commit = None
        return outcome.committed


class Loops:
    """What a worker's loops have in common. They run its functions, so on the caller's thread."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._state: WorkerState | None = None

    def share_state(self, dump: Dump, restore: Restore) -> None:
        for argument, function in {"dump": dump, "restore": restore}.items():
            if not callable(function):
                raise refusal(argument, function, "a function")
        self._state = WorkerState(dump, restore)

    def run(self, request: pb.Request) -> Iterator[Step]:
        what = describe("steps", request.next_step.name)
        while True:
            turn, state = Turn(what), self._state
            try:
                answer = self._stepper.ask(turn, request, has_state=state is not None).wait()
                dealt = answer.reply.step
                if dealt.warning:
                    warnings.warn(f"gradkv: {dealt.warning}", RuntimeWarning, stacklevel=2)
                if state and answer.reply.tensors:
                    state.restore_from(what, answer.data)
                del answer  # The state may be large.
                if dealt.over:
                    return
                if state and dealt.state_wanted:
                    self._stepper.supply(what, *state.tensor(what)).wait()
                    continue
                yield _step_of(dealt, self._stepper.committer(turn))
                if not turn.has_ended:
                    raise FailedPreconditionError(
                        f"{what}: the loop went on from step {dealt.number} with no commit; every "
                        "worker must call step.commit(), even one that has no samples"
                    )
            finally:
                self._stepper.leave(turn)


@dataclasses.dataclass(frozen=True)
class Steps:
    """Not an iterator itself, so that a `break` ends a loop even if a variable holds this."""

    _loops: Loops
    _request: pb.Request

    def __iter__(self) -> Iterator[Step]:
        return self._loops.run(self._request)


def _step_of(dealt: pb.Step, commit: Callable[[], pb.StepOutcome]) -> Step:
    batch = dealt.batch
    indices = np.array(batch.indices, np.int64)
    cuts = itertools.pairwise(itertools.accumulate(dealt.micro_batches, initial=0))
    return Step(
        number=dealt.number,
        rank=dealt.rank,
        world_size=dealt.world_size,
        is_leader=dealt.leader,
        fresh=dealt.fresh,
        indices=indices,
        micro_batches=[indices[begin:end] for begin, end in cuts],
        ahead=[np.array(later.indices, np.int64) for later in dealt.ahead],
        global_size=batch.global_size,
        epoch=batch.epoch,
        epoch_detail=batch.epoch_detail,
        is_new_epoch=batch.is_new_epoch,
        groups={},
        _commit=commit,
    )
