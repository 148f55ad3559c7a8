"""Fetches batches from the daemon, and plays the root's part in them."""

import concurrent.futures
import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from gradkv import _parcel
from gradkv._arguments import LARGEST, Key, describe, name_of, refusal, seconds_of, whole_number
from gradkv._collectives import Collectives
from gradkv._connection import Connection
from gradkv._errors import AbortedError, Error, InvalidArgumentError
from gradkv._future import Future, Waits
from gradkv._tensors import Array, as_array, is_torch
from gradkv.v1 import gradkv_pb2 as pb

_SECONDS_TO_TELL = 30  # How long a root that has failed waits for the others to hear why.
_LONGEST_PEEK = 128  # Steps, with all that a loader fetches ahead.


@dataclasses.dataclass(frozen=True)
class Root:
    rank: int
    orders: bool
    loads: bool
    order: Callable[[int], Any] | None = None  # Only the root itself has the functions.
    load: Callable[[Any], Any] | None = None


class PassNumbers:
    """Numbers one name's passes alike on all ranks, even if one alone peeks at the next pass."""

    def __init__(self) -> None:
        self._number = -1
        self._repeatable: pb.BatchPlan | None = None

    def take(self, plan: pb.BatchPlan) -> int:
        if plan != self._repeatable:
            self._number += 1
        # Under an old number, the daemon would keep the old order and not ask the root for one.
        self._repeatable = None if plan.HasField("order_from") else plan
        return self._number

    def note_step(self, plan: pb.BatchPlan, step: int) -> None:
        # A repeat gets the same splits, which grow stale and which the daemon forgets in the end.
        if plan.balance and step >= _LONGEST_PEEK:
            self._repeatable = None


@dataclasses.dataclass(frozen=True)
class Series:
    """What stays the same through one `Client.batches`."""

    connection: Connection
    collectives: Collectives
    name: str
    plan: pb.BatchPlan
    root: Root | None
    timeout: float | None
    passes: PassNumbers  # Shared by all series of this name.
    # The root's, by epoch: the latest, and that of the epoch which its pass started in.
    orders: dict[int, bytes] = dataclasses.field(default_factory=dict)

    @property
    def waits(self) -> Waits:
        return self.connection.loop.waits

    def start_of(self, epoch: int) -> pb.BatchPosition:
        return pb.BatchPosition(epoch=epoch, size=self.plan.size, seed=self.plan.seed)

    def new_pass(self, start: pb.BatchPosition, end_epoch: int | None) -> "Pass":
        plan = pb.BatchPlan(start=start, end_epoch=end_epoch)
        plan.MergeFrom(self.plan)
        return Pass(self, plan)


class Dealer:
    """Makes a client's series."""

    def __init__(self, connection: Connection, collectives: Collectives) -> None:
        self._connection = connection
        self._collectives = collectives
        self._passes: dict[str, PassNumbers] = {}

    def open(
        self,
        key: Key,
        plan: pb.BatchPlan,
        size: int | None,
        root_rank: int | None,
        order: Callable[[int], Any] | None,
        load: Callable[[Any], Any] | None,
        timeout: float | None,
    ) -> Series:
        name, root = name_of("name", key), None
        seconds_of(timeout)
        if root_rank is not None:
            root_rank = self._collectives.check_root(root_rank)
            plan.size, root = self._agree(name, size, root_rank, order, load, timeout)
            if root.orders:
                plan.order_from = root.rank
        elif order is not None or load is not None:
            raise InvalidArgumentError("order and load need root, the rank that runs them")
        else:
            plan.size = whole_number("size", size, 1)
        passes = self._passes.setdefault(name, PassNumbers())
        return Series(self._connection, self._collectives, name, plan, root, timeout, passes)

    def _agree(
        self,
        name: str,
        size: int | None,
        rank: int,
        order: Callable[[int], Any] | None,
        load: Callable[[Any], Any] | None,
        timeout: float | None,
    ) -> tuple[int, Root]:
        def share(*facts: int) -> list[int]:
            x = np.array(facts, np.int64)
            return list(self._collectives.broadcast(f"{name}/plan", x, rank, timeout).wait())

        if rank != self._connection.settings.rank:
            size, orders, loads = share()
            if size == 0:
                raise AbortedError(
                    f"{describe('batches', name)}: rank {rank} gave a bad size, order or load"
                )
            return int(size), Root(rank, bool(orders), bool(loads))
        try:
            size = whole_number("size", size, 1)
            for argument, function in {"order": order, "load": load}.items():
                if function is not None and not callable(function):
                    raise refusal(argument, function, "a function")
        except Error:
            share(0, 0, 0)
            raise
        root = Root(rank, order is not None, load is not None, order, load)
        share(size, root.orders, root.loads)
        return size, root


class Pass:
    """The steps from one position to one last epoch."""

    def __init__(self, series: Series, plan: pb.BatchPlan) -> None:
        self._series = series
        self._plan = plan
        self._what = describe("batches", series.name)
        self._number: int | None = None
        self._parcel: Future[Array] | None = None  # Kept, so that an interrupted step can resume.

    def count(self) -> int:
        return self._ask(pb.GetBatch(count_only=True)).steps_left

    def fetch(
        self, step: int, position: pb.BatchPosition, pace: pb.Pace | None
    ) -> tuple[pb.Batch, Any]:
        """Returns the batch at this step and position, and this rank's arrays."""
        if self._number is None:
            self._number = self._series.passes.take(self._plan)
        self._series.passes.note_step(self._plan, step)
        request = pb.GetBatch(step=step, pace=pace if self._plan.balance else None)
        setattr(request, "pass", self._number)
        root = self._series.root
        if root is None or not (root.loads or (root.orders and self._may_begin(step, position))):
            return self._ask(request), None
        lead = root.rank == self._series.connection.settings.rank
        batch, cut = self._lead(request, root) if lead else self._follow(request, root)
        return batch, cut(slice(batch.offset, batch.offset + len(batch.indices)))

    def _may_begin(self, step: int, position: pb.BatchPosition) -> bool:
        """Whether the step may need a new epoch's order. Every rank finds the same."""
        left = sum(part.end - part.begin for part in position.left)
        return step == 0 or left < (self._plan.global_batch or sum(self._plan.batch_sizes))

    def _lead(self, request: pb.GetBatch, root: Root) -> tuple[pb.Batch, _parcel.Cut]:
        request.whole = root.loads
        try:
            batch = self._ask(request)
            while root.order and batch.HasField("order_wanted"):
                self._supply(batch.order_wanted, root.order)
                request.ClearField("pace")
                batch = self._ask(request)
            parcel = _parcel.of_nothing()
            if root.load is not None:
                loaded = root.load(np.array(batch.global_indices, np.int64))
                parcel = _parcel.of_arrays(f"{self._what}: load", loaded, batch.global_size)
        except Exception as error:
            cause = f"{self._what}: the root, rank {root.rank}, raised {error!r}"
            with contextlib.suppress(Error, concurrent.futures.TimeoutError):
                self._share(_parcel.of_failure(cause), root).result(_SECONDS_TO_TELL)
            raise
        cut = _parcel.unpack(parcel)
        self._share(parcel, root)
        return batch, cut

    def _follow(self, request: pb.GetBatch, root: Root) -> tuple[pb.Batch, _parcel.Cut]:
        """Hears from the root first, since a batch whose order failed would never come."""
        if self._parcel is None:
            self._parcel = self._share(None, root)
        try:
            cut = _parcel.unpack(self._parcel.result())
        except Error:
            self._parcel = None
            raise
        batch = self._ask(request)
        self._parcel = None
        return batch, cut

    def _share(self, parcel: Array | None, root: Root) -> Future[Array]:
        series = self._series
        name = f"{series.name}/step"
        return series.collectives.broadcast(name, parcel, root.rank, series.timeout).start()

    def _supply(self, epoch: int, order: Callable[[int], Any]) -> None:
        """An epoch that was begun keeps its order, since the function may draw another."""
        what = f"{self._what}: order({epoch})"
        start, orders = self._plan.start, self._series.orders
        if not (epoch == start.epoch and start.left and epoch in orders):
            orders[epoch] = self._encode(what, order(epoch))
        for other in orders.keys() - {start.epoch, epoch}:
            del orders[other]
        request = pb.Request(
            tensor=pb.TensorSpec(dtype=pb.DTYPE_INT64, shape=[self._plan.size]),
            supply_order={"name": self._series.name, "pass": self._number, "epoch": epoch},
        )
        self._series.connection.ask(what, request, orders[epoch])

    def _encode(self, what: str, order: Any) -> bytes:
        if is_torch(order):
            order = as_array(what, order)[0]
        indices = order if isinstance(order, np.ndarray) else np.array(list(order))
        if indices.dtype.kind not in "iu" or indices.shape != (self._plan.size,):
            raise InvalidArgumentError(
                f"{what} must return size={self._plan.size} integers, but returned "
                f"{indices.dtype}{list(indices.shape)}"
            )
        if not 0 <= indices.min() <= indices.max() <= LARGEST:
            raise InvalidArgumentError(f"{what} must return indices from 0 to {LARGEST}")
        return indices.astype("<i8", copy=False).tobytes()

    def _ask(self, request: pb.GetBatch) -> pb.Batch:
        request.name = self._series.name
        request.plan.CopyFrom(self._plan)
        whole = pb.Request(timeout_seconds=seconds_of(self._series.timeout), get_batch=request)
        return self._series.connection.ask(self._what, whole).reply.batch
