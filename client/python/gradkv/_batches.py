"""A worker's position in the epochs, and the loop that moves it."""

import dataclasses
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradkv._arguments import LARGEST, quote, real_number, whole_number
from gradkv._bookmark import Bookmark, Keeper
from gradkv._errors import InvalidArgumentError
from gradkv._future import on_a_thread
from gradkv._passes import Pass, Series
from gradkv._plan import position_of, state_of
from gradkv.v1 import gradkv_pb2 as pb


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """This rank's part of one global batch."""

    step: int  # From 0, since the batches were made or last moved, or a loop over them ended.
    indices: NDArray[np.int64]
    padding: int  # How many of the last indices only fill up the epoch.
    global_size: int  # Indices over all ranks.
    epoch: int  # That the batch begins in.
    previous_epoch_detail: float  # Epochs done before it, with their fraction.
    epoch_detail: float  # And after it.
    is_new_epoch: bool  # It finishes an epoch.
    arrays: Any  # This rank's rows of what the root's `load` returned, or None.
    _next: bytes = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class _Cursor:
    """Replaced whole, so that an interrupted step either happened or did not."""

    source: Pass
    step: int
    position: pb.BatchPosition
    steps_left: int
    began_epoch: bool  # This pass has dealt a batch that begins in the position's epoch.

    @property
    def gave_last(self) -> bool:
        return self.step > 0 and self.steps_left == 0


class _Prefetch(Future[Batch | None]):
    """A checkpoint counts its batch only once the caller has taken it."""

    on_taken: Callable[[], None] | None = None

    def result(self, timeout: float | None = None) -> Batch | None:
        batch = super().result(timeout)
        on_taken, self.on_taken = self.on_taken, None
        if on_taken:
            on_taken()
        return batch


class Batches:
    """An iterable of `Batch`, made by `Client.batches`. For one thread at a time.

    A loop starts at the current position, so after a `break` the next one resumes. Once a loop has
    given its last batch, the next goes on to as many further epochs.
    """

    def __init__(
        self, series: Series, epochs: int | EllipsisType | None, bookmark: Bookmark
    ) -> None:
        self._keeper: weakref.ref[Keeper] | None = None
        self._series = series
        self._one_epoch = epochs is ...
        if epochs is ...:
            epochs = 1
        self._epochs = None if epochs is None else whole_number("epochs", epochs)
        self._paces_itself = True
        self._pace: pb.Pace | None = None
        self._move(series.start_of(0), self._epochs)
        self._follow(bookmark)

    @property
    def epoch(self) -> int:
        """The epoch that the next batch begins in."""
        return self._cursor.position.epoch

    def __len__(self) -> int:
        """How many batches a loop would give from here. Endless batches raise TypeError."""
        if self._end_epoch is None:
            raise TypeError("endless batches have no length")
        if self._cursor.gave_last:
            return self._series.new_pass(*self._further_epochs()).count()
        return self._cursor.steps_left

    def __bool__(self) -> bool:
        return self._cursor.steps_left > 0 or (self._cursor.gave_last and len(self) > 0)

    def __iter__(self) -> Iterator[Batch]:
        if self._cursor.gave_last:
            self._move(*self._further_epochs())
        for batch in self._rest_of_loop():
            self._note(self._cursor.position)
            yield batch
        self._note(self._cursor.position)

    def next_async(self) -> Future[Batch | None]:
        """The next batch, or None after the last. Leave the batches alone until it is done."""
        future = _Prefetch()

        def fetch() -> Batch | None:
            batch = next(self._rest_of_loop(), None)
            position = self._cursor.position
            future.on_taken = lambda: self._note(position)
            return batch

        on_a_thread("next", fetch, future)
        return future

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`, and from now on makes each loop exactly one epoch long.

        A position in that epoch is kept if it was just restored, or if a wrapped batch led there.
        """
        epoch = whole_number("epoch", epoch)
        keeps = self.epoch == epoch and not self._cursor.began_epoch
        self._move(self._cursor.position if keeps else self._series.start_of(epoch), epoch + 1)
        self._epochs = 1
        self._one_epoch = True
        self._note(self._cursor.position)

    def state_dict(self, after: Batch | None = None) -> dict[str, Any]:
        """The position after the latest batch, or after the given one, as plain JSON data.

        It is the same on every rank, and holds at any world size, batch size, tail and deal.
        """
        if after is None:
            return state_of(self._cursor.position)
        if not isinstance(after, Batch):
            raise InvalidArgumentError(f"after must be a Batch, not {type(after).__name__}")
        return state_of(pb.BatchPosition.FromString(after._next))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes to a saved position, which must come from batches of the same size and seed."""
        position = position_of(state)
        self._move(position, position.epoch + 1 if self._one_epoch else self._epochs)
        self._note(position)

    def report_pace(self, samples: int, seconds: float) -> None:
        """For `balance`: this worker took `seconds` for `samples`, not counting waits for others.

        It goes out with the next batch. From the first report on, the loop no longer times itself,
        so a caller that fetches ahead should begin by reporting 0 samples.
        """
        self._set_pace(whole_number("samples", samples), real_number("seconds", seconds, LARGEST))
        self._paces_itself = False

    def _follow(self, bookmark: Bookmark) -> None:
        self._bookmark = bookmark
        bookmark.add(self, self._cursor.position)

    def _leave_checkpoints(self) -> None:
        """As if they had been made with resumable=False."""
        was_loaded = self._bookmark.remove(self)
        self._follow(Bookmark())
        if was_loaded:
            self._restore(self._series.start_of(0))

    def _hand_to(self, keeper: Keeper) -> None:
        """From now on, checkpoints take the position from `keeper`, and give it back there."""
        self._keeper = weakref.ref(keeper)

    def _kept_by(self) -> Keeper | None:
        return self._keeper() if self._keeper else None

    def _note(self, position: pb.BatchPosition) -> None:
        keeper = self._kept_by()
        self._bookmark.note(position if keeper is None else keeper)

    def _restore(self, position: pb.BatchPosition) -> None:
        plan, keeper = self._series.plan, self._kept_by()
        if position.size == 0:  # It fits any plan.
            position = pb.BatchPosition(
                epoch=position.epoch, left=position.left, size=plan.size, seed=plan.seed
            )
        if (position.size, position.seed) != (plan.size, plan.seed):
            raise InvalidArgumentError(
                f"the checkpoint has the batches {quote(self._series.name)} with size="
                f"{position.size} and seed={position.seed}, but these have size={plan.size} and "
                f"seed={plan.seed}; to start afresh, give them another name"
            )
        (self if keeper is None else keeper).load_state_dict(state_of(position))

    def _rest_of_loop(self) -> Iterator[Batch]:
        self._bookmark.note_loop()
        clock = self._series.waits
        while self._cursor.steps_left > 0:
            batch = self._next()
            start, waited = time.monotonic(), clock.seconds
            yield batch
            self._bookmark.note_loop()  # Its body may have loaded.
            if self._paces_itself:
                seconds = time.monotonic() - start - (clock.seconds - waited)
                self._set_pace(len(batch.indices), seconds)
        self._move(*self._further_epochs())

    def _further_epochs(self) -> tuple[pb.BatchPosition, int | None]:
        """The start and the end of the loop after one that is finished."""
        position = self._cursor.position
        if self._end_epoch is None or self._epochs is None:
            return position, None
        if position.epoch > self._end_epoch and self._cursor.step == 0:  # From a later loop.
            return position, self._end_epoch + self._epochs
        if position.epoch < self._end_epoch:  # The rest of it was dropped.
            position = self._series.start_of(self._end_epoch)
        return position, position.epoch + self._epochs

    def _set_pace(self, samples: int, seconds: float) -> None:
        measured = samples > 0 and seconds > 0
        self._pace = pb.Pace(samples=samples, seconds=seconds) if measured else None

    def _move(self, position: pb.BatchPosition, end_epoch: int | None) -> None:
        source = self._series.new_pass(position, end_epoch)
        self._cursor = _Cursor(source, 0, position, source.count(), began_epoch=False)
        self._end_epoch = end_epoch

    def _next(self) -> Batch:
        cursor = self._cursor
        dealt, arrays = cursor.source.fetch(cursor.step, cursor.position, self._pace)
        self._pace = None
        batch = Batch(
            cursor.step,
            np.array(dealt.indices, np.int64),
            dealt.padding,
            dealt.global_size,
            dealt.epoch,
            dealt.previous_epoch_detail,
            dealt.epoch_detail,
            dealt.is_new_epoch,
            arrays,
            dealt.next.SerializeToString(),
        )
        began_epoch = dealt.next.epoch == dealt.epoch
        self._cursor = _Cursor(
            cursor.source, cursor.step + 1, dealt.next, dealt.steps_left - 1, began_epoch
        )
        return batch
