"""A DataLoader that tells its sampler which batch is being trained on."""

import collections
from collections.abc import Iterator
from typing import Any, TypeVar

import torch.utils.data
from torch import Tensor
from torch.utils._pytree import tree_map
from torch.utils.data import Dataset, default_collate

from gradkv import Batch, InvalidArgumentError
from gradkv.torch._sampler import BatchSampler

T = TypeVar("T")


class _Collate:
    """`default_collate`, with a batch of no rows in place of its IndexError."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        self._dataset = dataset

    def __call__(self, samples: list[Any]) -> Any:
        if len(samples) > 0:
            return default_collate(samples)
        one = default_collate([self._dataset[0]])
        return tree_map(lambda column: column[:0], one, is_leaf=_is_column)


def _is_column(value: object) -> bool:
    texts = isinstance(value, list | tuple) and all(isinstance(v, str | bytes) for v in value)
    return texts or isinstance(value, Tensor)


class _Feed:
    """What PyTorch's loader reads indices from. It keeps the batches that are being loaded."""

    def __init__(self) -> None:
        self.batches: Iterator[Batch] = iter(())
        self.loading: collections.deque[Batch] = collections.deque()

    def __iter__(self) -> Iterator[list[int]]:
        for batch in self.batches:
            self.loading.append(batch)
            yield batch.indices.tolist()


class DataLoader(torch.utils.data.DataLoader[T]):
    """PyTorch's DataLoader for a `BatchSampler`, with the same options.

    However far workers load ahead, the sampler's position, batch and pace are those of training.
    An empty batch comes as tensors with no rows; a `collate_fn` of your own gets an empty list.
    `resumable=False` is as if the sampler had been given it.
    """

    batch_sampler: BatchSampler

    def __init__(
        self,
        dataset: Dataset[T],
        *,
        batch_sampler: BatchSampler,
        resumable: bool = True,
        **options: Any,
    ) -> None:
        if not isinstance(batch_sampler, BatchSampler):
            raise InvalidArgumentError("batch_sampler must be a gradkv.torch.BatchSampler")
        if not options.get("in_order", True):
            raise InvalidArgumentError("in_order=False would mix up the ranks' global batches")
        if options.get("collate_fn") in (None, default_collate):
            options["collate_fn"] = _Collate(dataset)
        super().__init__(dataset, batch_sampler=batch_sampler, **options)
        self._feed = _Feed()  # Persistent workers keep the first one that they see.
        if not resumable:
            batch_sampler._leave_checkpoints()

    @property
    def _index_sampler(self) -> _Feed:
        return self._feed

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self.batch_sampler._follow(self._load)

    def _load(self, batches: Iterator[Batch]) -> Iterator[tuple[Batch, Any]]:
        self._feed.batches = batches
        self._feed.loading.clear()
        return ((self._feed.loading.popleft(), data) for data in super().__iter__())
