"""Reduces the buckets of PyTorch's own DistributedDataParallel through gradkv."""

import torch
from torch import Tensor
from torch.distributed import GradBucket  # type: ignore[attr-defined]

from gradkv import Client, Future, InvalidArgumentError
from gradkv.torch._names import next_name


class HookState:
    """The state of `all_reduce_hook` for one model. All ranks make theirs in the same order.

    `weight` is what this rank's loss is a mean over, and may be changed between steps.
    """

    def __init__(self, kv: Client, weight: float = 1) -> None:
        self.weight = weight
        self._kv = kv
        self._name = next_name(kv, "all_reduce_hook")
        self._rounds: list[Future[Tensor]] = []


def all_reduce_hook(state: HookState, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """For `ddp.register_comm_hook(HookState(kv), all_reduce_hook)`."""
    buffer = bucket.buffer()
    if buffer.is_sparse:
        raise InvalidArgumentError(f"{state._name} cannot reduce sparse gradients")
    host = buffer.cpu()
    name = f"{state._name}, bucket {bucket.index()}"
    reduced = state._kv.all_reduce_async(name, host, reduce="mean", weight=state.weight)
    result: torch.futures.Future[Tensor] = torch.futures.Future(
        devices=None if buffer.is_cpu else [buffer.device]
    )

    def deliver(_: object) -> None:
        try:
            result.set_result(buffer.copy_(reduced.result()))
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
