"""Makes one attempt at a step leave the same on all workers, or nothing."""

import itertools
from collections.abc import Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from gradkv import Client, Error, FailedPreconditionError, InvalidArgumentError
from gradkv.torch._buffers import Buffers
from gradkv.torch._data_parallel import DataParallel
from gradkv.torch._step_reducer import MicroBatch, StepReducer

T = TypeVar("T")


def of_kind(objects: Mapping[str, object], kind: type[T]) -> dict[str, T]:
    return {name: each for name, each in objects.items() if isinstance(each, kind)}


class Attempts:
    """Gradients and buffers are undone. Whatever else would change too early is refused."""

    def __init__(self, kv: Client, objects: Mapping[str, object]) -> None:
        modules = of_kind(objects, nn.Module)
        self._models: dict[StepReducer, nn.Module] = {
            part._reducer: part.module
            for module in modules.values()
            for part in module.modules()
            if isinstance(part, DataParallel) and isinstance(part._reducer, StepReducer)
        }
        self._buffers = Buffers(kv, modules)
        self._optimizers = of_kind(objects, Optimizer)
        self._schedulers = of_kind(objects, LRScheduler)
        self._scalers = {n: s for n, s in of_kind(objects, GradScaler).items() if s.is_enabled()}
        self._epochs: dict[str, object] = {}  # The schedulers', when the step opened.
        self._is_open = False
        self._is_uncommitted = False  # The loop's step is open, or has failed.
        self._require_wrapped()
        for name, optimizer in self._optimizers.items():
            optimizer.register_step_pre_hook(
                lambda *_, what=f"{name}.step()": self.require_committed(what)
            )

    def parameters(self) -> list[Tensor]:
        """Of the wrapped models."""
        return [parameter for module in self._models.values() for parameter in module.parameters()]

    def renew_buckets(self) -> None:
        for reducer in self._models:
            reducer.renew_buckets()

    def open(self) -> None:
        for reducer, module in self._models.items():
            reducer.open(module)
        self._buffers.open()
        self._epochs = self._scheduler_epochs()
        self._is_open = self._is_uncommitted = True

    def work_on(self, micro_batch: MicroBatch | None) -> None:
        for reducer in self._models:
            reducer.micro_batch = micro_batch

    def conclude(self, leads: bool) -> None:
        """Before the commit. All exchanges take their turns together, to share round trips."""
        self.work_on(None)
        self.require_untouched()
        exchanges = [reducer.conclude(module, leads) for reducer, module in self._models.items()]
        for _ in itertools.zip_longest(*exchanges, self._buffers.conclude(leads)):
            pass

    def committed(self) -> None:
        self._is_open = self._is_uncommitted = False
        self._buffers.committed()
        for reducer in self._models:
            reducer.committed()
        # A scaler works only once it has scaled something, and this worker may have had no samples.
        for parameter in itertools.islice(self.parameters(), 1):
            for scaler in self._scalers.values():
                if scaler._scale is None:
                    scaler.scale(torch.zeros((), device=parameter.device))

    def discard(self) -> None:
        self._is_open = False
        self._buffers.discard()
        for reducer in self._models:
            reducer.discard()

    def close(self) -> None:
        """When the loop leaves the step, whatever has become of it."""
        if self._is_open:
            self.discard()
        self._is_uncommitted = False

    def require_committed(self, what: str) -> None:
        if self._is_uncommitted:
            raise _too_early(what)

    def require_untouched(self) -> None:
        """Schedulers and scalers have no hooks, so this can only look at them afterwards."""
        for name, epoch in self._scheduler_epochs().items():
            if epoch != self._epochs[name]:
                self.require_committed(f"{name}.step()")
        for name, scaler in self._scalers.items():
            if scaler._per_optimizer_states:
                self.require_committed(f"{name}.unscale_()")

    def _scheduler_epochs(self) -> dict[str, object]:
        return {name: getattr(each, "last_epoch", None) for name, each in self._schedulers.items()}

    def _require_wrapped(self) -> None:
        wrapped = set(self.parameters())
        for name, optimizer in self._optimizers.items():
            trained = (p for group in optimizer.param_groups for p in group["params"])
            if any(p.requires_grad and p not in wrapped for p in trained):
                raise InvalidArgumentError(
                    f'"{name}" has parameters whose gradients nothing would reduce: wrap their '
                    "model in gradkv.torch.DataParallel, and give Elastic the wrapper"
                )


def _too_early(what: str) -> Error:
    return FailedPreconditionError(
        f"{what} belongs after a step.commit() that has returned True, or the workers would differ"
    )
