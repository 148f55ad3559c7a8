"""Loads the micro-batches of an elastic job's steps, ahead of time."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

import gradkv
from gradkv import InvalidArgumentError
from gradkv._arguments import whole_number
from gradkv._steps import Indices

_MOST_AHEAD = 16  # That the daemon tells.
_NOT_OPTIONS = {"batch_size", "sampler", "batch_sampler", "drop_last", "in_order"}


class _Orders:
    """The batch sampler. PyTorch's loader keeps a fixed number of orders under way, and would shut
    down if they ran out, so it gets empty ones when nothing is wanted.
    """

    def __init__(self) -> None:
        self.wanted = collections.deque[list[int]]()
        self.placed = collections.deque[list[int]]()  # Empty ones are to be thrown away.

    def __iter__(self) -> "_Orders":
        return self

    def __next__(self) -> list[int]:
        self.placed.append(self.wanted.popleft() if self.wanted else [])
        return self.placed[-1]

    def plan(self, orders: list[list[int]]) -> None:
        """Says all that is to come. What is under way counts only if it is the start of that."""
        placed = [order for order in self.placed if order]
        if any(old != new for old, new in zip(placed, orders, strict=False)):
            self.placed, placed = collections.deque([] for _ in self.placed), []
        self.wanted = collections.deque(orders[len(placed) :])


def _collate_any(collate: Callable[[Any], Any], samples: Any) -> Any:
    return None if isinstance(samples, list) and not samples else collate(samples)


class Prefetcher:
    """For one loop at a time. Its processes run from the first micro-batch until `close`."""

    def __init__(
        self, dataset: Dataset[Any], max_batch: int | None, options: Mapping[str, Any]
    ) -> None:
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
            raise InvalidArgumentError("the dataset must have a length, and take indices")
        for option in options.keys() & _NOT_OPTIONS:
            raise InvalidArgumentError(
                f"steps take no {option}: the job deals the samples, by global_batch and max_batch"
            )
        self.size = len(dataset)
        self._max_batch = None if max_batch is None else whole_number("max_batch", max_batch, 1)
        self._orders = _Orders()
        collate = functools.partial(_collate_any, options.get("collate_fn") or default_collate)
        options = {**options, "collate_fn": collate, "persistent_workers": False}
        self._loader = DataLoader(dataset, batch_sampler=self._orders, **options)
        self._loaded: Iterator[Any] | None = None
        under_way = self._loader.num_workers * (self._loader.prefetch_factor or 0)
        self.ahead = min(under_way, _MOST_AHEAD)

    def load(self, step: gradkv.Step) -> tuple[list[Indices], Iterator[Any]]:
        """The step's micro-batches, and their data."""
        own, *later = (self._cut(indices) for indices in (step.indices, *step.ahead))
        self._orders.plan([part.tolist() for parts in (own, *later) for part in parts])
        return own, (self._take() for _ in own)

    def close(self) -> None:
        self._loaded = None
        self._orders.placed.clear()

    def _cut(self, indices: Indices) -> list[Indices]:
        """Not left to the daemon, which does not say how it will cut the following steps."""
        if len(indices) == 0:
            return []
        return np.array_split(indices, -(-len(indices) // (self._max_batch or len(indices))))

    def _take(self) -> Any:
        if self._loaded is None:
            self._loaded = iter(self._loader)
        while True:
            data = next(self._loaded)
            if self._orders.placed.popleft():
                return data
