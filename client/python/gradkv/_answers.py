"""The answers to a call's requests."""

import asyncio
import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gradkv._errors import Error
from gradkv._tensors import Array
from gradkv.v1 import gradkv_pb2 as pb

Part = TypeVar("Part")
T = TypeVar("T")


@dataclasses.dataclass(slots=True)
class Answer:
    reply: pb.Reply
    payload: Array | bytearray | None = None  # Its segment, or its data. None after an error.
    error: Error | None = None

    @property
    def data(self) -> Array:
        assert self.payload is not None
        return np.asarray(self.payload, np.uint8)


Pending: TypeAlias = asyncio.Future[Answer]


async def all_of(
    parts: Sequence[Part], answers: Sequence[Pending], complete: Callable[[Part, Pending], T]
) -> list[T]:
    """Completes each part as soon as its answer is there, and at the end raises the first failure.

    A task for each part would cost more than all the rest of a small push. Even a callback and a
    context for each would slow a long list down, through the garbage collector.
    """
    if len(parts) == 1:
        with contextlib.suppress(Error):
            await answers[0]
        return [complete(parts[0], answers[0])]
    awaited = {answer: index for index, answer in enumerate(answers)}
    results: list[Any] = [None] * len(parts)
    failures: dict[int, Exception] = {}
    everything = asyncio.get_running_loop().create_future()

    def on_answer(answer: Pending) -> None:
        index = awaited.pop(answer)
        try:
            results[index] = complete(parts[index], answer)
        except Exception as error:
            failures[index] = error
        if not awaited:
            everything.set_result(None)

    context = contextvars.copy_context()
    for answer in answers:
        answer.add_done_callback(on_answer, context=context)
    if awaited:
        await everything
    if failures:
        raise failures[min(failures)]
    return results
