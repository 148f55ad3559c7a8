"""What an elastic worker has asked of its job, and what becomes of that when a session is lost.

A step dies with its session, so its calls succeed emptily and its commit is false. Every other
request is sent again.
"""

import asyncio
import collections
import copy
import dataclasses
import functools
import itertools
import secrets

import numpy as np

from gradkv._answers import Answer, Pending
from gradkv._errors import Error, SessionLostError, within
from gradkv._session import Session
from gradkv._tensors import Spec
from gradkv._transfer import Transfer
from gradkv.v1 import gradkv_pb2 as pb

_PUSHES = ("push", "push_pull", "push_rows")
_OF_A_STEP = ("push", "push_rows", "all_reduce", "barrier", "commit")


@dataclasses.dataclass(eq=False)
class _Entry:
    number: int
    what: str
    request: pb.Request
    data: bytes
    loan: Transfer | None
    awaits_commit: bool
    answer: Pending
    follows_deal: bool = False  # It makes sense only where the latest NextStep was answered.

    @property
    def verb(self) -> str:
        return str(self.request.WhichOneof("call"))

    def take_back(self) -> None:
        """Makes the request independent of its session's memory."""
        if self.loan and self.request.HasField("input") and not self.follows_deal:
            self.data = self.loan.lent_input()
        if self.loan:
            self.loan.recall(self.request)
        self.loan = None

    def answer_emptily(self) -> None:
        size = Spec.from_wire(self.request.tensor).nbytes if self.verb == "all_reduce" else 0
        self.answer.set_result(Answer(pb.Reply(), np.zeros(size, np.uint8)))


class Ledger:
    """Only for the loop's thread."""

    def __init__(self) -> None:
        self.in_step = False
        self.is_closed = False  # Close has been answered.
        self._session: Session | None = None
        self._numbers = itertools.count()
        self._sent: dict[int, _Entry] = {}
        self._unsent: collections.deque[_Entry] = collections.deque()
        self._deal_is_lost = False
        # Answered, but known to that session alone. By key, and for Leave under None.
        self._standing: dict[str | None, _Entry] = {}

    def send(
        self,
        what: str,
        request: pb.Request,
        data: bytes,
        loan: Transfer | None,
        awaits_commit: bool,
    ) -> Pending:
        answer = asyncio.get_running_loop().create_future()
        entry = _Entry(next(self._numbers), what, request, data, loan, awaits_commit, answer)
        verb = entry.verb
        entry.follows_deal = verb == "supply_state" or (self.in_step and verb in _OF_A_STEP)
        if verb in _PUSHES and not self.in_step:
            push = getattr(request, verb)
            push.retry_id = push.retry_id or 1 + secrets.randbelow(2**64 - 1)
        if verb == "commit":
            self.in_step = False
        if entry.follows_deal and self._deal_is_lost:
            entry.take_back()
            entry.answer_emptily()
        else:
            self._unsent.append(entry)
            self._flush()
        return answer

    def suspend(self) -> None:
        """The session is lost, and all the answers that it gave have been seen."""
        self._deal_is_lost = True
        for entry in [*self._sent.values(), *self._unsent]:
            entry.take_back()
        for entry in self._detach():
            if entry.follows_deal:
                entry.answer_emptily()
            else:
                self._unsent.append(entry)
        self._flush()

    def resume(self, session: Session) -> None:
        self._session = session
        if not session.is_lost:
            for entry in self._standing.values():
                again = session.send(entry.what, copy.deepcopy(entry.request))
                again.add_done_callback(asyncio.Future.exception)  # Its caller has had an answer.
        self._flush()

    def fail(self, error: Error) -> None:
        for entry in self._detach():
            entry.answer.set_exception(within(entry.what, error))

    def _detach(self) -> list[_Entry]:
        """Returns what is unanswered, in order."""
        entries = [*self._sent.values(), *self._unsent]
        self._sent.clear()
        self._unsent.clear()
        self._session = None
        return entries

    def _flush(self) -> None:
        session = self._session
        if session is None and self._unsent and self._unsent[0].verb == "close":
            self.is_closed = True  # There is nothing to rejoin for.
            self._unsent.popleft().answer_emptily()
        while self._unsent and session and not session.is_lost:
            entry = self._unsent.popleft()
            self._sent[entry.number] = entry
            sent = session.send(entry.what, copy.deepcopy(entry.request), entry.data)
            sent.add_done_callback(functools.partial(self._on_answer, entry))
            if entry.follows_deal:
                entry.data = b""

    def _on_answer(self, entry: _Entry, sent: Pending) -> None:
        error = sent.exception()
        if isinstance(error, SessionLostError) or not self._sent.pop(entry.number, None):
            return
        if error:
            entry.answer.set_exception(error)
        else:
            self._learn(entry, sent.result().reply)
            entry.answer.set_result(sent.result())
        self.is_closed |= entry.verb == "close"

    def _learn(self, entry: _Entry, reply: pb.Reply) -> None:
        if entry.verb == "next_step":
            self.in_step = not (reply.step.over or reply.step.state_wanted)
            self._deal_is_lost = False
        elif entry.verb == "leave":
            self._standing[None] = entry
        elif entry.awaits_commit:
            self._standing[entry.request.set_optimizer.key] = entry
        elif reply.outcome.committed:
            self._standing = {
                key: other
                for key, other in self._standing.items()
                if not other.awaits_commit or other.number > entry.number
            }
