"""The model wrapper."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, Generic, NoReturn, SupportsFloat, TypeVar

import torch
from torch import nn

from gradkv import Client, Compression
from gradkv._arguments import LARGEST, real_number, weight_of, whole_number
from gradkv._rules import Codec
from gradkv.torch._buckets import Layout
from gradkv.torch._fixed import refuse_elastic
from gradkv.torch._forwards import Forward
from gradkv.torch._names import next_name
from gradkv.torch._nested import tensors_in
from gradkv.torch._options import checked_compression
from gradkv.torch._reducer import Reducer
from gradkv.torch._replicas import check_alike, copy_from_rank_0, require_shapes
from gradkv.torch._step_reducer import StepReducer
from gradkv.torch._watcher import sparse_refusal

M = TypeVar("M", bound=nn.Module)


class DataParallel(nn.Module, Generic[M]):
    """Makes `backward()` leave on every rank the gradient of the global batch.

    Each rank's loss should be the mean over its own samples. All ranks wrap their models in the
    same order, and get rank 0's parameters and buffers. A forward call waits for no other rank.

    In an elastic job it is given to an `Elastic`, and each step's `commit()` leaves the gradient.

    Args:
      module: the model.
      kv: this worker's client.
      dim: the batch dimension of the first tensor among a forward call's arguments.
      bucket_cap_mb: gradients are sent in buckets of about this many MiB.
      compression: how the buckets travel between hosts.
    """

    def __init__(
        self,
        module: M,
        kv: Client,
        *,
        dim: int = 0,
        bucket_cap_mb: float = 25,
        compression: Codec | Compression | None = None,
    ) -> None:
        super().__init__()
        require_shapes(module)
        _refuse_sparse(module)
        self.module = module
        self.dim = whole_number("dim", dim)
        self.require_backward_grad_sync = True
        bucket_bytes = int(real_number("bucket_cap_mb", bucket_cap_mb, LARGEST) * 2**20)
        compression = checked_compression(compression)
        self._kv = kv
        self._name = next_name(kv, "DataParallel")
        layout = Layout(kv, self._name, bucket_bytes, compression)
        self._reducer = (StepReducer if kv.elastic else Reducer)(kv, self._name, layout)
        if not kv.elastic:  # There, a worker's first step brings the leader's state.
            options = {"buckets": f"{bucket_bytes} bytes", "compression": compression}
            check_alike(kv, self._name, module, options)
            state = itertools.chain(module.parameters(), module.buffers())
            copy_from_rank_0(kv, f"{self._name}, start", state)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return self.module(*args, **kwargs)
        call = self._prepare((args, kwargs))
        return self._follow(call, self.module(*args, **kwargs))

    def set_weight(self, weight: SupportsFloat) -> None:
        """Says what the next `backward()`'s loss is a mean over: so many tokens, for example.

        With 0 it contributes nothing, whatever its gradients are.
        """
        self._reducer.given_weight = weight_of(weight)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of forward calls made in here wait for the next ordinary `backward()`.

        Divide each micro-batch's mean loss by the number of micro-batches, and the result is the
        gradient of the mean over all samples, however unequal the micro-batches are.
        """
        refuse_elastic(self._kv, "no_sync", "a step's micro-batches add up by themselves")
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def sync_buffers(self) -> None:
        """Gives every rank rank 0's buffers, such as batch statistics. All ranks call it."""
        refuse_elastic(self._kv, "sync_buffers", "every step's commit() does that")
        copy_from_rank_0(self._kv, f"{self._name}, buffers", self.module.buffers())

    def __getstate__(self) -> NoReturn:
        raise TypeError("DataParallel holds a connection: copy or save its .module instead")

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _prepare(self, inputs: object) -> Forward:
        self._reducer.watch(self.module)
        sizes = (tensor.size(self.dim) for tensor in tensors_in(inputs) if tensor.ndim > self.dim)
        return Forward(next(sizes, None), self.require_backward_grad_sync)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _follow(self, call: Forward, output: Any) -> Any:
        return self._reducer.follow(call, output) if isinstance(self._reducer, Reducer) else output


def _refuse_sparse(module: nn.Module) -> None:
    for name, part in module.named_modules():
        embeds = isinstance(part, nn.Embedding | nn.EmbeddingBag)
        if embeds and part.sparse and part.weight.requires_grad:
            raise sparse_refusal(f"{name}.weight".removeprefix("."))
