"""What calls know of the daemon. A fixed job's line is one session, and ends with it."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

from gradkv._answers import Answer, Pending
from gradkv._attachment import Attachment
from gradkv._errors import Error, SessionLostError
from gradkv._loop import Call, Loop
from gradkv._session import Contact, Session
from gradkv._settings import Settings
from gradkv._tensors import Array
from gradkv._transfer import Shipment, Transfer
from gradkv.v1 import gradkv_pb2 as pb


class Line:
    """Only for the loop's thread, once it is made."""

    def __init__(self, settings: Settings, contact: Contact, loop: Loop) -> None:
        self.attachment = Attachment(settings, contact, loop)
        self.on_loss: list[Callable[[], object]] = []  # Run when a session is to be replaced.
        self._settings = settings
        self._loop = loop
        loop.at_end(lambda: self.attachment.gpus.close())

    @property
    def in_step(self) -> bool:
        return False

    async def open(self, what: str, deadline: float) -> None:
        await self._join(what, self.attachment.session, deadline)

    def check_open(self, what: str) -> None:
        self.attachment.session.check_open(what)

    def send(
        self,
        what: str,
        request: pb.Request,
        data: bytes = b"",
        loan: Transfer | None = None,
        *,
        awaits_commit: bool = False,
    ) -> Pending:
        """The last two matter only if the session is replaced.

        Args:
          loan: what put shared memory into the request.
          awaits_commit: in an elastic job, the request takes effect only with the next commit.
        """
        return self.attachment.session.send(what, request, data)

    def together(self) -> contextlib.AbstractContextManager[None]:
        """For a block that sends many requests and awaits nothing. They share their writes."""
        return self.attachment.session.together()

    async def ask(self, call: Call[Any], request: pb.Request, data: bytes = b"") -> Answer:
        """For a call that is one request, and takes no turn."""
        with call.using_tensors():
            answer = self.send(call.what, request, data)
        call.mark_sent()
        return await answer

    async def shipment(self, prepare: Callable[[Shipment], Awaitable[None]]) -> Shipment:
        """Returns a prepared shipment, which is fit to send until the caller next awaits.

        If the session is lost while `prepare` waits, it runs again. A lost session shares nothing,
        so until the next is there all tensors go in the messages.
        """
        while True:
            session = self.attachment.session
            was_lost = session.is_lost
            shipment = self.attachment.shipment()
            try:
                await prepare(shipment)
            except SessionLostError:
                pass
            except BaseException:
                shipment.close()
                raise
            if session.is_lost == was_lost:
                return shipment
            shipment.close()

    async def allocate(self, what: str, size: int) -> Array:
        """Zeroed bytes on the host, which stay valid whatever becomes of the session."""
        try:
            return await self.attachment.host.allocate(what, size)
        except SessionLostError:
            return np.zeros(size, np.uint8)

    def end(self, error: Error) -> None:
        self.attachment.session.end(error)

    def join(self) -> None:
        """For any thread, after `end`."""
        self.attachment.session.join()

    async def _join(self, what: str, session: Session, deadline: float, rejoins: int = 0) -> int:
        """Returns the job's incarnation."""
        settings = self._settings
        join = pb.Join(
            job=settings.job,
            local_rank=settings.local_rank,
            keep=settings.keep,
            ticket=session.ticket,
            elastic=settings.elastic,
            rejoins=rejoins,
            direct=session.ticket is not None,
        )
        if settings.rank >= 0 and not settings.elastic:
            join.rank, join.world_size = settings.rank, settings.world_size
        # Whole milliseconds, because the daemon repeats the figure in its error.
        seconds = max(round(deadline - time.monotonic(), 3), 0.001)
        answer = await session.send(what, pb.Request(timeout_seconds=seconds, join=join))
        return answer.reply.incarnation
