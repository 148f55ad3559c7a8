"""Opens an elastic job's steps one at a time, and ends each with a commit or without."""

import asyncio
import contextlib
import copy
import dataclasses
from collections.abc import Callable

from gradkv import _fork
from gradkv._answers import Answer
from gradkv._connection import Connection
from gradkv._errors import FailedPreconditionError
from gradkv._lanes import Lanes
from gradkv._loop import Call
from gradkv.v1 import gradkv_pb2 as pb


@dataclasses.dataclass(frozen=True)
class Place:
    rank: int
    world_size: int
    is_leader: bool


@dataclasses.dataclass(eq=False)
class Turn:
    """One request for a step, and the step that it opens, if any."""

    what: str
    number: int = 0
    has_ended: bool = False  # Its commit has been sent.
    outcome: pb.StepOutcome | None = None  # Kept for a caller that was interrupted.


class Stepper:
    """Its calls take effect on the loop's thread, in the order in which they are made."""

    def __init__(self, connection: Connection, lanes: Lanes) -> None:
        settings = connection.settings
        leads = settings.rank == 0 and not settings.elastic
        self.place = Place(settings.rank, settings.world_size, leads)
        self._loop = connection.loop
        self._line = connection.line
        self._lanes = lanes
        self._lock = asyncio.Lock()
        self._open: Turn | None = None

    def ask(self, turn: Turn, question: pb.Request, has_state: bool) -> Call[Answer]:
        request = copy.deepcopy(question)
        request.next_step.has_state = has_state

        async def work(call: Call[Answer]) -> Answer:
            async with self._lock:
                if self._open:
                    raise FailedPreconditionError(
                        f"{turn.what}: step {self._open.number} of the {self._open.what} is open; "
                        "commit it first"
                    )
                answer = await self._line.ask(call, request)
                step = answer.reply.step
                self.place = Place(step.rank, step.world_size, step.leader)
                if not (step.over or step.state_wanted):
                    self._open, turn.number = turn, step.number
                return answer

        return Call(self._loop, turn.what, work)

    def supply(self, what: str, tensor: pb.TensorSpec, data: bytes) -> Call[Answer]:
        request = pb.Request(tensor=tensor, supply_state={})

        async def work(call: Call[Answer]) -> Answer:
            async with self._lock:
                return await self._line.ask(call, request, data)

        return Call(self._loop, what, work)

    def committer(self, turn: Turn) -> Callable[[], pb.StepOutcome]:
        async def work(call: Call[pb.StepOutcome]) -> pb.StepOutcome:
            async with self._lock:
                if turn.outcome is None:
                    turn.outcome = await self._commit(call, turn)
                return turn.outcome

        return lambda: Call(self._loop, f"commit of step {turn.number}", work).wait()

    def leave(self, turn: Turn) -> None:
        """Abandons the turn's step if it is open, or once it opens.

        This waits for nothing, since it may run in a finalizer, on any thread or in a forked child.
        """

        async def work(_: Call[None]) -> None:
            async with self._lock:
                if self._open is turn:
                    self._open = None
                    await self._line.send(turn.what, pb.Request(commit={"abandon": True}))

        if not turn.has_ended and not _fork.in_child():
            with contextlib.suppress(FailedPreconditionError):  # The client is closed.
                Call(self._loop, turn.what, work).post()

    async def _commit(self, call: Call[pb.StepOutcome], turn: Turn) -> pb.StepOutcome:
        self._line.check_open(call.what)
        if self._open is not turn:
            raise FailedPreconditionError(f"{call.what}: its loop was left, which abandoned it")
        await self._lanes.await_pushes(call.what)
        self._open, turn.has_ended = None, True
        answer = self._line.send(call.what, pb.Request(commit={}))
        call.mark_sent()
        return (await answer).reply.outcome
