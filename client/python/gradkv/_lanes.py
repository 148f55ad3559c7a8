"""Gives each name's rounds their turns, and sends them."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any

from gradkv._arguments import describe
from gradkv._errors import Error, within
from gradkv._future import Future
from gradkv._loop import Call
from gradkv._memory import Memory
from gradkv._session import Session
from gradkv._stream import Answer
from gradkv._tensors import Array, Kind, Spec, as_numpy
from gradkv._transfer import Transfer
from gradkv.v1 import gradkv_pb2 as pb


@dataclasses.dataclass
class Lane:
    """What this worker knows of one name."""

    name: str
    spec: Spec | None = None
    kind: Kind = as_numpy
    slot: Array | None = None
    round: int = 0  # The last that was answered.
    latest_push: Future[Any] | None = None
    refusal: Error | None = None  # Of that push.

    turn: "Round | None" = None
    slot_lent: bool = False  # To a pull.
    freed: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)

    def notify(self) -> None:
        self.freed.set()
        self.freed.clear()

    def forget(self) -> None:
        self.spec, self.kind, self.slot, self.round = None, as_numpy, None, 0

    def is_changing(self) -> bool:
        return self.turn is not None and self.turn.verb in ("init", "delete")

    def slot_for_pull(self) -> Array | None:
        """The daemon runs a pull after a push that went before it, so both can use one slot."""
        shares = self.turn is None or (self.turn.verb == "push" and self.turn.sent)
        return self.slot if shares and not self.slot_lent else None

    def raise_unseen_refusal(self, what: str) -> None:
        if self.refusal and self.latest_push and not self.latest_push._seen:
            self.latest_push._seen = True
            raise within(f"{what}: its latest push failed", self.refusal)


@dataclasses.dataclass
class Round:
    """One call on one name."""

    lane: Lane
    verb: str
    request: pb.Request
    transfer: Transfer | None = None
    keeps_slot: bool = True
    sent: bool = False

    @property
    def what(self) -> str:
        what = describe(self.verb, self.lane.name)
        return what if self.verb == "init" else f"{what}, round {self.lane.round + 1}"


class Lanes:
    """The names of one name space. Only for the loop's thread."""

    def __init__(self, session: Session, memory: Memory) -> None:
        self._session = session
        self._memory = memory
        self._lanes: dict[str, Lane] = {}

    def __getitem__(self, name: str) -> Lane:
        if name not in self._lanes:
            self._lanes[name] = Lane(name)
        return self._lanes[name]

    async def run[T](
        self,
        call: Call[Any],
        rounds: Sequence[Round],
        finish: Callable[[Round, Answer], T],
        check: Callable[[], Awaitable[None]] | None = None,
    ) -> list[T]:
        """Sends all rounds or none, once it is their turn and `check` has passed."""
        async with self._turns(rounds):
            if check:
                await check()
            await all_of(self._find_slot(round) for round in rounds)
            with call.using_tensors():
                answers = [self._send(call, round) for round in rounds]
            call.mark_sent()
            return await all_of(
                self._complete(call, round, answer, finish, first=round is rounds[0])
                for round, answer in zip(rounds, answers, strict=True)
            )

    @contextlib.asynccontextmanager
    async def _turns(self, rounds: Sequence[Round]) -> AsyncIterator[None]:
        """Takes all turns at once, so that threads with overlapping lists cannot deadlock."""
        while busy := next((r.lane for r in rounds if r.lane.turn or r.lane.slot_lent), None):
            await busy.freed.wait()
        for round in rounds:
            round.lane.turn = round
        try:
            yield
        finally:
            for round in rounds:
                _end_turn(round)

    async def _find_slot(self, round: Round) -> None:
        if not (transfer := round.transfer):
            return
        size = transfer.spec.nbytes
        # An init takes its key's slot whether it uses it or not, so that no push lacks memory.
        if not (transfer.wants_slot or (round.verb == "init" and self._memory.needs_slot(size))):
            return
        transfer.slot = round.lane.slot
        if transfer.slot is None or transfer.slot.size < size:
            transfer.slot = await self._memory.slot(round.what, size)

    def _send(self, call: Call[Any], round: Round) -> Awaitable[Answer]:
        data = round.transfer.load(round.request) if round.transfer else b""
        answer = self._session.send(round.what, round.request, data)
        round.sent = True
        if round.verb in ("push", "push_pull"):
            round.lane.latest_push, round.lane.refusal = call.future, None
        return answer

    async def _complete[T](
        self,
        call: Call[Any],
        round: Round,
        pending: Awaitable[Answer],
        finish: Callable[[Round, Answer], T],
        first: bool,
    ) -> T:
        lane = round.lane
        try:
            answer = await pending
        except Error as error:
            if lane.latest_push is call.future:
                lane.refusal = error
            raise
        else:
            lane.round = max(lane.round, answer.reply.round)
            if lane.latest_push is call.future:
                lane.latest_push = None
            if round.keeps_slot and round.transfer and round.transfer.slot is not None:
                lane.slot = round.transfer.slot
            if first:
                call.future._weight = answer.reply.weight
            return finish(round, answer)
        finally:
            _end_turn(round)


def _end_turn(round: Round) -> None:
    if round.transfer:
        round.transfer.slot = None  # An exception's traceback would keep it from the daemon.
    if round.lane.turn is round:
        round.lane.turn = None
        round.lane.notify()


async def all_of[T](parts: Iterable[Awaitable[T]]) -> list[T]:
    """Lets every part end, and then raises the first failure."""
    awaitables = list(parts)
    if len(awaitables) == 1:
        return [await awaitables[0]]
    tasks = [asyncio.ensure_future(part) for part in awaitables]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
