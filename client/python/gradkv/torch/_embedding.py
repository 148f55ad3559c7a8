"""An embedding whose rows are a table in the store."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NoReturn, SupportsFloat

import torch
from torch import Tensor, nn

from gradkv import Client, FailedPreconditionError, Future, InvalidArgumentError, Optimizer, RowInit
from gradkv._arguments import Key, describe, name_of, quote, weight_of, whole_number
from gradkv._rules import Mode
from gradkv._tables import id_array
from gradkv.torch._fixed import refuse_elastic
from gradkv.torch._options import AHEAD_OF_BUCKETS

_AS_IN_TORCH = RowInit("normal", scale=1)
_WITHOUT_KERNELS = (torch.uint16, torch.uint32, torch.uint64)  # `unique` fails on many of them.


@dataclasses.dataclass(eq=False)
class RowGradient:
    """Of one lookup in one backward pass."""

    ids: Tensor
    rows: Tensor
    scale: float = 1  # With 0 it is left out, for it may be NaN.


class Embedding(nn.Module):
    """Looks up 64-bit ids in a table, which the store's optimizer trains at each `step()`.

    It has no parameters, so torch's optimizers and `state_dict` leave it out.

    Args:
      kv: this worker's client, or a reader.
      key: the table. A worker creates it, or checks the one that exists.
      width: of a row.
      optimizer: with None, the module only reads a table that exists.
      dtype: of the stored rows, and of the output until the module is converted.
      mode: "sync" updates once for all workers' `step()`, and "async" at each.
      init: what a row holds before its first update.
    """

    _output: Tensor

    def __init__(
        self,
        kv: Client,
        key: Key,
        width: int,
        optimizer: Optimizer | None,
        *,
        dtype: torch.dtype = torch.float32,
        mode: Mode = "sync",
        init: RowInit = _AS_IN_TORCH,
    ) -> None:
        super().__init__()
        self.key = name_of("key", key)
        self.width = whole_number("width", width, 1)
        self._kv = kv
        self._dtype = dtype
        self._mode = mode
        self._trains = optimizer is not None and kv.rank >= 0
        self._gradients: list[RowGradient] = []
        # A DataParallel sets these: to hear of each gradient, and when a backward pass begins.
        self._weigh: Callable[[RowGradient], object] | None = None
        self._is_weighted = False
        if self._trains:
            kv.init_table(
                key, width, dtype, reduce="mean", optimizer=optimizer, mode=mode, init=init
            )
        # It follows `.to()`, and so tells the output's device and dtype.
        self.register_buffer("_output", torch.empty(0, dtype=dtype), persistent=False)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, ids: Any) -> Tensor:
        """The rows of `ids`, which may have any shape, with the width as one more dimension."""
        if not isinstance(ids, Tensor):
            ids = torch.from_numpy(id_array(describe("pull_rows", self.key), ids).copy())
        elif ids.dtype in _WITHOUT_KERNELS:
            ids = ids.long()
        distinct, places = ids.unique(return_inverse=True)
        distinct = distinct.cpu()
        rows = self._kv.pull_rows(self.key, distinct).to(self._output.device)
        if rows.size(1) != self.width:
            raise InvalidArgumentError(
                f"the rows of {quote(self.key)} have width {rows.size(1)}, not {self.width}"
            )
        if self._trains and torch.is_grad_enabled():
            rows.requires_grad_()
            rows.register_post_accumulate_grad_hook(functools.partial(self._take, distinct.long()))
        return nn.functional.embedding(places.to(rows.device), rows.to(self._output.dtype))

    def step(self, weight: SupportsFloat | None = None) -> Future[None]:
        """Pushes the gradients since the last step. It does not wait, but the next lookup does.

        For a synchronous table every worker calls it, also one that has looked up nothing.

        Args:
          weight: what this worker's loss is a mean over; by default 1. Inside a `DataParallel`,
            the wrapper's weights count instead.
        """
        if not self._trains:
            raise FailedPreconditionError(
                f"this Embedding only reads {quote(self.key)}: it has no optimizer, or no rank"
            )
        refuse_elastic(self._kv, "Embedding.step", "step.commit() pushes the rows")
        if self._is_weighted and weight is not None:
            raise InvalidArgumentError(
                f"DataParallel has weighted the gradients of {quote(self.key)} already: call "
                "step() with no weight"
            )
        return self._push(1 if weight is None else weight_of(weight))

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients since the last step. A parent's `zero_grad` does not call this."""
        self._gradients, self._is_weighted = [], False

    def extra_repr(self) -> str:
        return f"{self.key!r}, {self.width}"

    def __getstate__(self) -> NoReturn:
        raise TypeError("Embedding holds a connection: save its table with kv.save instead")

    def _push(self, weight: float) -> Future[None]:
        kept = [gradient for gradient in self._gradients if gradient.scale]
        ids = [torch.empty(0, dtype=torch.int64, device="cpu")]
        rows = [torch.empty(0, self.width, dtype=self._dtype, device="cpu")]
        pushed = self._kv.push_rows(
            self.key,
            torch.cat(ids + [gradient.ids for gradient in kept]),
            torch.cat(rows + [(gradient.rows * gradient.scale).cpu() for gradient in kept]),
            weight=weight,
            priority=AHEAD_OF_BUCKETS,
        )
        self.zero_grad()
        return pushed

    def _take(self, ids: Tensor, rows: Tensor) -> None:
        assert rows.grad is not None
        gradient, rows.grad = RowGradient(ids, rows.grad.detach()), None
        if self._weigh is not None:
            self._weigh(gradient)
        else:
            refuse_elastic(self._kv, "An Embedding that trains alone", "wrap it in a DataParallel")
        self._gradients.append(gradient)
