"""Reduces the buckets of PyTorch's own DistributedDataParallel through gradkv."""

import collections

import torch
from torch import Tensor
from torch.distributed import GradBucket  # type: ignore[attr-defined]

from gradkv import Client, Compression, Future, InvalidArgumentError
from gradkv._rules import Codec
from gradkv.torch._fixed import refuse_elastic
from gradkv.torch._names import next_name
from gradkv.torch._options import checked_compression
from gradkv.torch._streams import current_stream_of


class HookState:
    """The state of `all_reduce_hook` for one model. All ranks make theirs in the same order.

    `weight` is what this rank's loss is a mean over, and may be changed between steps.
    `compression` is how the buckets travel between hosts.
    """

    def __init__(
        self, kv: Client, weight: float = 1, *, compression: Codec | Compression | None = None
    ) -> None:
        refuse_elastic(kv, "HookState", "use gradkv.torch.DataParallel, which has no process group")
        self.weight = weight
        self._kv = kv
        self._compression = checked_compression(compression)
        self._name = next_name(kv, "all_reduce_hook")
        self._rounds: list[Future[Tensor]] = []
        self._layouts: dict[int, dict[tuple[int, ...], int]] = collections.defaultdict(dict)

    def _name_of(self, bucket: GradBucket) -> str:
        """DDP reorders its buckets after the first step, and a residual must not outlast that."""
        name = f"{self._name}, bucket {bucket.index()}"
        if self._compression is None:
            return name
        layouts = self._layouts[bucket.index()]
        layout = layouts.setdefault(tuple(map(id, bucket.parameters())), len(layouts))
        return f"{name}, layout {layout}"


def all_reduce_hook(state: HookState, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """For `ddp.register_comm_hook(HookState(kv), all_reduce_hook)`."""
    buffer = bucket.buffer()
    if buffer.is_sparse:
        raise InvalidArgumentError(f"{state._name} cannot reduce sparse gradients")
    reduced = state._kv.all_reduce_async(
        state._name_of(bucket),
        buffer,
        reduce="mean",
        weight=state.weight,
        priority=bucket.index() + 1,
        compression=state._compression,
    )
    result: torch.futures.Future[Tensor] = torch.futures.Future(
        devices=None if buffer.is_cpu else [buffer.device]
    )
    stream_of_call = current_stream_of(buffer.device)

    def deliver(_: object) -> None:
        try:
            with stream_of_call():  # DDP waits for the stream that is current in `set_result`.
                result.set_result(reduced.result())
        except Exception as error:
            result.set_exception(error)  # type: ignore[arg-type]

    reduced.add_done_callback(deliver)
    state._rounds.append(reduced)
    if bucket.is_last():
        # DDP's own wait would lose a failure's type, ignore Ctrl-C and count in this rank's pace.
        rounds, state._rounds = state._rounds, []
        for future in rounds:
            future.result()
    return result
