"""One backward pass's exchange of gradients with the other ranks."""

import collections
import itertools
from collections.abc import Iterator, Mapping
from typing import TypeVar

import numpy as np
from torch import Tensor

from gradkv import Client, Future
from gradkv.torch._accumulation import Accumulation
from gradkv.torch._buckets import Bucket
from gradkv.torch._options import AHEAD_OF_BUCKETS
from gradkv.torch._streams import StreamOrder

T = TypeVar("T")


class Reduction:
    """Sends each bucket once its gradients are there, in any order, and the rest at the end.

    Reentrant checkpoints add to a shared parameter's gradient once each. A bucket waits for as many
    additions as `expected` says, and if another follows on any rank, all send it again.

    A backward pass ends where the forward pass begins, so the later a bucket got its last gradient,
    the higher is its priority.
    """

    def __init__(
        self,
        kv: Client,
        name: str,
        buckets: list[Bucket],
        accumulation: Accumulation,
        expected: Mapping[int, int],
        streams: StreamOrder,
    ) -> None:
        self.additions: collections.Counter[int] = collections.Counter()
        self._kv = kv
        self._name = name
        self._accumulation = accumulation
        self._expected = expected
        self._streams = streams
        self._arrivals = itertools.count(1)
        self._priorities: dict[Bucket, int] = {}
        self._bucket_of = {
            index: bucket
            for bucket in buckets
            for index, parameter in bucket.parameters.items()
            if parameter.requires_grad
        }
        self._missing = collections.Counter(self._bucket_of.values())
        self._rounds: dict[Bucket, Future[Tensor]] = {}
        self._late: set[int] = set()

    @property
    def has_sent(self) -> bool:
        return bool(self._rounds)

    def gradient_added(self, index: int) -> None:
        if (bucket := self._bucket_of.get(index)) is None:
            return
        self._streams.continue_on([bucket.parameters[index].device])
        self.additions[index] += 1
        self._priorities[bucket] = next(self._arrivals)
        # Sending again costs a compressed bucket its residuals, so that one makes no guess.
        expected = self._expected.get(index, None if bucket.compression else 1)
        if bucket in self._rounds:
            self._late.add(index)
        elif self.additions[index] == expected:
            self._missing[bucket] -= 1
            if self._missing[bucket] == 0:
                self._send(bucket)

    def finish(self, has_embeddings: bool) -> Iterator[None]:
        """Yields between sending and waiting, since ranks may finish two models in either order."""
        for bucket in self._missing:
            if bucket not in self._rounds:
                self._send(bucket)
        poll = self._add_up("end of backward", self._votes())
        weights = self._add_up("weight", self._accumulation.weight) if has_embeddings else None
        yield
        votes = dict(zip(self._bucket_of, poll.result().tolist(), strict=True))
        for bucket in {self._bucket_of[index] for index, (*_, late) in votes.items() if late}:
            self._rounds[bucket].result()
            self._send(bucket, exact=True)  # Or what the first round left out would count twice.
        yield
        if weights is not None and weights.total_weight() > 0:  # It is 0 in a step that failed.
            self._accumulation.weigh_rows(weights.result() / weights.total_weight())
        self._deliver(votes)

    def wait(self) -> None:
        """In place of `finish`: returns once the buckets' memory is no longer lent."""
        for future in self._rounds.values():
            future.exception()

    def _deliver(self, votes: Mapping[int, list[int]]) -> None:
        for bucket in self._rounds:
            self._streams.continue_on(bucket.devices)
        for index, (contributed, reached, _) in votes.items():
            bucket = self._bucket_of[index]
            # If no rank had a sample, the gradients are those of an empty batch.
            total = self._rounds[bucket].total_weight()
            if total > 0 and contributed:
                bucket.deliver(index)
            elif total > 0:
                bucket.parameters[index].grad = None
            elif reached and bucket.parameters[index].grad is None:
                bucket.deliver(index)

    def _send(self, bucket: Bucket, *, exact: bool = False) -> None:
        self._streams.continue_on(bucket.devices)
        priority = self._priorities.get(bucket, 0)
        self._rounds[bucket] = bucket.send(self._accumulation.weight, priority, exact=exact)

    def _add_up(self, what: str, x: T) -> Future[T]:
        return self._kv.all_reduce_async(f"{self._name}, {what}", x, priority=AHEAD_OF_BUCKETS)

    def _votes(self) -> np.ndarray:
        rows = [
            (
                self._accumulation.contributes(index),
                bucket.parameters[index].grad is not None,
                index in self._late,
            )
            for index, bucket in self._bucket_of.items()
        ]
        return np.array(rows, np.int32)
