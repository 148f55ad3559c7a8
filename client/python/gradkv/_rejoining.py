"""An elastic job's line, which puts a new session in the place of one that is lost."""

import asyncio
import threading
import time

from gradkv._answers import Pending
from gradkv._attachment import Attachment
from gradkv._errors import (
    Error,
    FailedPreconditionError,
    SessionLostError,
    UnavailableError,
    within,
)
from gradkv._ledger import Ledger
from gradkv._line import Line
from gradkv._loop import Call, Loop
from gradkv._session import Contact
from gradkv._settings import Settings
from gradkv._transfer import Transfer
from gradkv.v1 import gradkv_pb2 as pb

_PAUSE_SECONDS = 0.05  # After a Join that was dismissed.


class RejoiningLine(Line):
    def __init__(self, settings: Settings, contact: Contact, loop: Loop) -> None:
        super().__init__(settings, contact, loop)
        self._newest = self.attachment  # It becomes the `attachment` once it has joined.
        self._ledger = Ledger()
        self._incarnation = 0
        self._refusal: Error | None = None
        self._ended = threading.Event()

    @property
    def in_step(self) -> bool:
        return self._ledger.in_step

    async def open(self, what: str, deadline: float) -> None:
        await self._join_by(what, deadline)
        Call(self._loop, what, self._stay_joined).post()

    def check_open(self, what: str) -> None:
        if self._refusal:
            raise within(what, self._refusal)

    def send(
        self,
        what: str,
        request: pb.Request,
        data: bytes = b"",
        loan: Transfer | None = None,
        *,
        awaits_commit: bool = False,
    ) -> Pending:
        self.check_open(what)
        if request.HasField("close"):
            self._refusal = FailedPreconditionError("the client is closed")
        return self._ledger.send(what, request, data, loan, awaits_commit)

    def end(self, error: Error) -> None:
        self._refusal = self._refusal or error
        self._ended.set()
        self._ledger.fail(error)
        self._newest.session.end(error)

    def join(self) -> None:
        self._newest.session.join()

    async def _stay_joined(self, call: Call[None]) -> None:
        while True:
            loss = await self.attachment.session.ended
            if self._ended.is_set():
                return
            try:
                await self._replace(call.what)
            except Exception as error:  # Such as a thread that cannot start. Calls must not hang.
                kind = type(error) if isinstance(error, Error) else Error
                self.end(kind(f"{loss}, and could not rejoin: {error}"))

    async def _replace(self, what: str) -> None:
        deadline = time.monotonic() + self._settings.timeout
        self._ledger.suspend()
        for forget in self.on_loss:
            forget()
        self.attachment.retire()
        if not self._ledger.is_closed:
            await self._dial(what, deadline)
            await self._join_by(what, deadline)
        else:
            self.end(FailedPreconditionError("the client is closed"))

    async def _join_by(self, what: str, deadline: float) -> None:
        while True:
            session = self._newest.session
            try:
                self._incarnation = await self._join(what, session, deadline, self._incarnation)
                break
            except SessionLostError as error:
                if time.monotonic() + _PAUSE_SECONDS >= deadline:
                    raise UnavailableError(str(error)) from None
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._dial(what, deadline)
        self._check_not_ended(what)
        self.attachment = self._newest
        self._ledger.resume(session)

    async def _dial(self, what: str, deadline: float) -> None:
        self._check_not_ended(what)
        contact = await self._loop.elsewhere(lambda: Contact(self._settings, deadline, self._ended))
        self._newest = Attachment(self._settings, contact, self._loop)
        self._check_not_ended(what)

    def _check_not_ended(self, what: str) -> None:
        if self._refusal and self._ended.is_set():
            self._newest.session.end(self._refusal)
            raise within(what, self._refusal)
