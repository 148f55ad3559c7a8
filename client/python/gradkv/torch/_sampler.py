"""The batch sampler, which keeps the position of training rather than that of loading."""

import copy
import dataclasses
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, TypeVar

from torch.utils.data import Sampler

from gradkv import Batch, Client, FailedPreconditionError, InvalidArgumentError
from gradkv._arguments import name_of, whole_number
from gradkv.torch._fixed import refuse_elastic
from gradkv.torch._names import next_name

T = TypeVar("T")


@dataclasses.dataclass
class _Loop:
    start: dict[str, Any]
    length: int
    given: int = 0
    under_way: bool = True
    exhausted: bool = False
    unfollowed: bool = False  # A plain DataLoader has sent its indices to other processes.

    @property
    def finished(self) -> bool:
        return self.exhausted or (self.given == self.length and not self.unfollowed)


class _Indices(list[int]):
    """Being pickled is the only sign that a plain DataLoader has workers, and so runs ahead."""

    def __init__(self, batch: Batch, loop: _Loop) -> None:
        super().__init__(batch.indices.tolist())
        self._loop = loop

    def __reduce__(self) -> tuple[Any, ...]:
        self._loop.unfollowed = True
        return list, (self[:],)

    def __deepcopy__(self, memo: object) -> list[int]:
        return self[:]

    def __copy__(self) -> list[int]:
        return self[:]


class BatchSampler(Sampler[list[int]]):
    """This rank's indices of each global batch, for a DataLoader's `batch_sampler`.

    A loop runs to the end of the epoch, and the next loop is the next epoch. After a loop that was
    left before its last batch, the next starts where that one did. All ranks loop alike.
    `kv.save` takes its `state_dict()`, and `kv.load` restores that.

    Args:
      dataset: or its length. With `root`, the other ranks may give None.
      kv: this worker's client.
      name: needed only if the ranks make their samplers in different orders.
      resumable: False keeps it out of `kv.save` and `kv.load`, as for an evaluation.
      **options: those of `Client.batches`, except `size` and `epochs`.
    """

    def __init__(
        self,
        dataset: Sized | int | None,
        kv: Client,
        *,
        name: str | None = None,
        resumable: bool = True,
        **options: Any,
    ) -> None:
        refuse_elastic(kv, "BatchSampler", "loop over gradkv.torch.Elastic's steps()")
        for option in options.keys() & {"size", "epochs"}:
            raise InvalidArgumentError(
                f"BatchSampler takes no {option}: each loop is one epoch of the dataset"
            )
        size = len(dataset) if isinstance(dataset, Sized) else dataset
        self._kv = kv
        self._balances = bool(options.get("balance"))
        self._batches = kv.batches(
            name or next_name(kv, "BatchSampler"), size=size, resumable=False, **options
        )
        self._batches.report_pace(0, 0)
        if resumable:
            self._batches._follow(kv._checkpoints.bookmark(self._name_in_checkpoints(name)))
        self._settle()
        self._restored = self._state
        self._kept_restored = False  # The latest `set_epoch` came with the next loop due there.
        self._batches._hand_to(self)

    @property
    def epoch(self) -> int:
        """The epoch that the next batch to be trained on begins in."""
        return int(self._next_start()["epoch"])

    @property
    def batch(self) -> Batch:
        """The batch that the loop gave last, with its `padding` and `epoch_detail`."""
        self._require_followed("the batch being trained on")
        if self._batch is None:
            raise FailedPreconditionError("no batch has been given since the position was set")
        return self._batch

    def __len__(self) -> int:
        """The batches in the loop under way, or else in the next."""
        loop = self._loop
        if loop is not None and (loop.under_way or not loop.finished):
            return loop.length
        return len(self._batches)

    def __iter__(self) -> Iterator[list[int]]:
        return self._follow(self._as_lists)

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`, unless the next loop already starts within it.

        A restored position that one call has kept for a loop is not kept for another.
        """
        epoch, start = whole_number("epoch", epoch), self._next_start()
        is_restored = start == self._restored
        if is_restored and self._kept_restored and self._loop is not None:
            start = start | {"left": [[0, start["size"]]]}
        self._kept_restored = is_restored
        self._batches.load_state_dict(start)
        self._batches.set_epoch(epoch)
        self._settle()

    def state_dict(self) -> dict[str, Any]:
        """The position after `batch`, as plain JSON data. It holds at any world size."""
        self._require_followed("the position")
        return copy.deepcopy(self._state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._go_to(state)
        self._restored, self._kept_restored = self._state, False

    def _name_in_checkpoints(self, name: str | None) -> str:
        """A resumed run may make fewer samplers, so only those that fit each other are counted."""
        if name:
            return name_of("name", name)
        state = self._batches.state_dict()  # It has the root's size.
        return next_name(self._kv, f"BatchSampler(size={state['size']}, seed={state['seed']})")

    def _leave_checkpoints(self) -> None:
        self._batches._leave_checkpoints()

    def _go_to(self, state: Mapping[str, Any]) -> None:
        self._batches.load_state_dict(state)
        self._settle()

    def _settle(self) -> None:
        self._state = self._batches.state_dict()
        self._batch: Batch | None = None
        self._loop: _Loop | None = None

    def _next_start(self) -> dict[str, Any]:
        return self._state if self._loop is None or self._loop.finished else self._loop.start

    def _require_followed(self, what: str) -> None:
        if self._loop is not None and self._loop.unfollowed:
            raise FailedPreconditionError(
                f"{what} is unknown, because a plain DataLoader with num_workers > 0 loads ahead "
                "of training: use gradkv.torch.DataLoader in its place"
            )

    def _as_lists(self, batches: Iterator[Batch]) -> Iterator[tuple[Batch, list[int]]]:
        assert self._loop is not None
        for batch in batches:
            if self._balances:
                self._require_followed("the pace for balance=True")
            if len(batch.indices) == 0:
                warnings.warn(
                    "this rank's batch is empty, which a plain DataLoader's default collate_fn "
                    "cannot take: use gradkv.torch.DataLoader",
                    stacklevel=1,
                )
            yield batch, _Indices(batch, self._loop)

    def _follow(self, load: Callable[[Iterator[Batch]], Iterable[tuple[Batch, T]]]) -> Iterator[T]:
        """One loop. `load` pairs each batch with its data, and may read ahead."""
        self._go_to(self._next_start())
        loop = self._loop = _Loop(self._state, len(self._batches))
        try:
            loaded = load(iter(self._batches))
            start = self._busy_seconds()
            for batch, data in loaded:
                self._batch, self._state = batch, self._batches.state_dict(after=batch)
                loop.given += 1
                yield data
                if self._loop is not loop:
                    raise FailedPreconditionError(
                        "set_epoch, load_state_dict, kv.load or another loop has moved the "
                        "sampler since this loop began"
                    )
                before, start = start, self._busy_seconds()
                self._batches.report_pace(len(batch.indices), max(start - before, 0))
            loop.exhausted = True
            self._state = self._batches.state_dict()
        finally:
            loop.under_way = False

    def _busy_seconds(self) -> float:
        return time.monotonic() - self._kv.seconds_waited
