"""Gives each name's rounds their turns, and sends them."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from gradkv._answers import Answer, Pending, all_of
from gradkv._arguments import describe
from gradkv._connection import Connection
from gradkv._errors import Error, within
from gradkv._future import Failures, Future
from gradkv._loop import Call
from gradkv._memory import Memory, Slot
from gradkv._tensors import Kind, Spec, as_numpy
from gradkv._transfer import Shipment, Transfer
from gradkv.v1 import gradkv_pb2 as pb

T = TypeVar("T")

_PUSHES = ("push", "push_pull", "push_rows")
_ON_GPUS = ("init", "push", "push_pull", "all_reduce")  # The rest take the host's memory alone.
_WITHOUT_ROUND = ("init", "init_table", "set_optimizer")


@dataclasses.dataclass(slots=True)
class Lane:
    """What this worker knows of one name."""

    name: str
    spec: Spec | None = None  # For a table, of one row.
    is_table: bool = False
    is_async: bool = False
    has_staleness: bool = False
    kind: Kind = as_numpy
    slots: dict[Memory, Slot] = dataclasses.field(default_factory=dict)
    round: int = 0  # The last that was answered.
    latest_push: Future[Any] | None = None
    refusal: Error | None = None  # Of that push.

    turn: "Round | None" = None
    lent: Slot | None = None  # To a pull.
    _freed: asyncio.Event | None = None  # Only while somebody waits, for it takes a kilobyte.

    async def freed(self) -> None:
        self._freed = self._freed or asyncio.Event()
        await self._freed.wait()

    def notify(self) -> None:
        if self._freed:
            self._freed.set()
            self._freed = None

    def learn(self, spec: Spec, kind: Kind, is_table: bool) -> None:
        self.spec, self.kind, self.is_table = spec, kind, is_table

    def learn_rule(self, rule: pb.UpdateRule) -> None:
        self.is_async, self.has_staleness = rule.mode == pb.MODE_ASYNC, rule.HasField("staleness")

    def forget(self) -> None:
        self.spec, self.kind, self.slots, self.round = None, as_numpy, {}, 0

    def is_busy(self) -> bool:
        """Under staleness, a pull may wait for ranks that wait for this one's next push."""
        return self.turn is not None or (self.lent is not None and not self.has_staleness)

    def is_changing(self) -> bool:
        return self.turn is not None and self.turn.verb in ("init", "init_table", "delete")

    def slot_for_pull(self, memory: Memory) -> Slot | None:
        """The daemon runs a pull after a push that went before it, so both can use one slot."""
        shares = self.turn is None or (self.turn.verb == "push" and self.turn.sent)
        return self.slots.get(memory) if shares and not self.lent else None

    def raise_unseen_refusal(self, what: str) -> None:
        if self.refusal and self.latest_push and not self.latest_push._seen:
            self.latest_push._seen = True
            raise within(f"{what}: its latest push failed", self.refusal)


@dataclasses.dataclass(slots=True)
class Round:
    """One call on one name."""

    lane: Lane
    verb: str
    request: pb.Request
    transfer: Transfer | None = None
    keeps_slot: bool = True
    sent: bool = False
    reply: pb.Reply | None = None

    @property
    def what(self) -> str:
        what = describe(self.verb, self.lane.name)
        return what if self.verb in _WITHOUT_ROUND else f"{what}, round {self.lane.round + 1}"


class Lanes:
    """The names of one name space. Only for the loop's thread."""

    def __init__(self, connection: Connection) -> None:
        self._line = connection.line
        self._is_elastic = connection.settings.elastic is not None
        self._lanes: dict[str, Lane] = {}
        self._refused = Failures[Error]()  # Of pushes.
        connection.loop.at_end(self._lanes.clear)  # Which frees the slots.
        self._line.on_loss.append(self._forget_slots)

    def __getitem__(self, name: str) -> Lane:
        if name not in self._lanes:
            self._lanes[name] = Lane(name)
        return self._lanes[name]

    def names(self) -> list[str]:
        return list(self._lanes)

    def forget_rounds(self) -> None:
        """After a load, which may have turned them back."""
        for lane in self._lanes.values():
            lane.round = 0

    async def run(
        self,
        call: Call[Any],
        rounds: Sequence[Round],
        finish: Callable[[Round, Answer], T],
        check: Callable[[Sequence[Round]], Awaitable[None]] | None = None,
    ) -> list[T]:
        """Sends all rounds or none, once it is their turn and `check` has passed."""
        # All turns are taken at once, so that threads with overlapping lists cannot deadlock.
        await until_none([round.lane for round in rounds], Lane.is_busy)
        for round in rounds:
            round.lane.turn = round
        try:
            if check:
                await check(rounds)
            shipment = await self._line.shipment(functools.partial(self._prepare, rounds))
            with contextlib.closing(shipment):
                with call.using_tensors(), self._line.together():
                    shipment.queue_on_gpus()
                    answers = [self._send(call, round) for round in rounds]
                call.mark_sent()
                complete = functools.partial(self._complete, call, finish)
                results = await all_of(rounds, answers, complete)
        finally:
            for round in rounds:
                _end_turn(round)
        _note_outcome(call.future, rounds)
        return results

    async def await_pushes(self, what: str) -> None:
        """Raises the first failure among them that nobody has seen."""
        for lane in list(self._lanes.values()):
            while lane.turn and lane.turn.verb in _PUSHES:
                await lane.freed()
        if error := self._refused.take_unseen():
            raise within(f"{what}: a push failed", error)

    def _forget_slots(self) -> None:
        for lane in self._lanes.values():
            lane.slots.clear()

    def _needs_host(self, round: Round) -> bool:
        """What may have to be sent again cannot wait in the daemon's memory on a GPU."""
        resent = self._is_elastic and (round.verb == "init" or round.lane.is_async)
        return resent or round.verb not in _ON_GPUS

    async def _prepare(self, rounds: Sequence[Round], shipment: Shipment) -> None:
        for round in rounds:
            if not (transfer := round.transfer):
                continue
            await shipment.add(round.what, transfer, host_only=self._needs_host(round))
            if transfer.on_gpu and transfer.wants_slot and not _reuse_slot(round, transfer):
                await shipment.new_gpu_slot(round.what, transfer)
            if transfer.on_gpu:
                continue
            # An init takes its key's slot whether it uses it or not, so that no push lacks memory.
            reserves = round.verb == "init" and transfer.memory.needs_slot(transfer.nbytes)
            if (transfer.wants_slot or reserves) and not _reuse_slot(round, transfer):
                # One at a time, since the daemon refuses when the descriptor socket is full.
                await _new_slot(round, transfer)

    def _send(self, call: Call[Any], round: Round) -> Pending:
        data = round.transfer.load(round.request) if round.transfer else b""
        answer = self._line.send(round.what, round.request, data, round.transfer)
        round.sent = True
        if round.verb in _PUSHES:
            round.lane.latest_push, round.lane.refusal = call.future, None
        return answer

    def _complete(
        self, call: Call[Any], finish: Callable[[Round, Answer], T], round: Round, pending: Pending
    ) -> T:
        lane = round.lane
        try:
            answer = pending.result()
        except Error as error:
            if lane.latest_push is call.future:
                lane.refusal = error
                self._refused.add(call.future, error)
            raise
        else:
            lane.round = max(lane.round, answer.reply.round)
            if lane.latest_push is call.future:
                lane.latest_push = None
            if round.keeps_slot and round.transfer and (slot := round.transfer.slot_to_keep):
                lane.slots[round.transfer.memory] = slot
            round.reply = answer.reply
            return finish(round, answer)
        finally:
            _end_turn(round)


async def until_none(lanes: Sequence[Lane], is_taken: Callable[[Lane], bool]) -> None:
    """Returns at a moment when no lane is taken. One that comes free does not restart the scan."""
    while taken := list(filter(is_taken, lanes)):
        for lane in taken:
            while is_taken(lane):
                await lane.freed()


def _reuse_slot(round: Round, transfer: Transfer) -> bool:
    slot = round.lane.slots.get(transfer.memory)
    usable = slot and slot is not round.lane.lent and slot.size >= transfer.nbytes
    transfer.slot = slot if usable else None
    return transfer.slot is not None


async def _new_slot(round: Round, transfer: Transfer) -> None:
    spare = transfer.nbytes // 4 if round.lane.is_table else 0  # Each push has its own size.
    transfer.slot = await transfer.memory.slot(round.what, transfer.nbytes + spare)


def _note_outcome(future: Future[Any], rounds: Sequence[Round]) -> None:
    replies = [round.reply for round in rounds if round.reply]
    if replies:
        future._weight = replies[0].weight
    if grouped := next((reply for reply in replies if reply.HasField("grad_norm")), None):
        future._grad_norm, future._skipped = grouped.grad_norm, grouped.skipped


def _end_turn(round: Round) -> None:
    if round.transfer:
        round.transfer.slot = None  # An exception's traceback would keep it from the daemon.
    if round.lane.turn is round:
        round.lane.turn = None
        round.lane.notify()
