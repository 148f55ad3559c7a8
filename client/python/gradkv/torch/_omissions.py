"""Notices an optimizer or a scheduler that `Elastic` was not given, and so no newcomer gets.

It only warns, since one with no state of its own does no harm.
"""

import warnings
from collections.abc import Iterable, Mapping

from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


class Omissions:
    def __init__(self, objects: Mapping[str, object], parameters: Iterable[Tensor]) -> None:
        given = objects.values()
        known = nn.Module | Optimizer | LRScheduler | GradScaler
        self._watches = all(isinstance(each, known) for each in given)  # Any other may hold them.
        self._optimizers = [each for each in given if isinstance(each, Optimizer)]
        self._has_scheduler = any(isinstance(each, LRScheduler) for each in given)
        self._parameters = list(parameters)
        self._versions: dict[Tensor, int] = {}  # Of the parameters that no optimizer has.

    def open(self) -> None:
        if not self._watches:
            return
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        if not self._has_scheduler and any("initial_lr" in group for group in groups):
            self._warn("an optimizer has a scheduler")
        trained = {p for group in groups for p in group["params"]}
        self._versions = {p: p._version for p in self._parameters if p not in trained}

    def check(self) -> None:
        """When the loop goes on from a step."""
        if any(p.requires_grad and p._version != old for p, old in self._versions.items()):
            self._warn("parameters are changed by an optimizer")

    def _warn(self, what: str) -> None:
        self._watches, self._versions = False, {}
        warnings.warn(
            f"gradkv: {what} that Elastic was not given. If it has a state, a worker that joins "
            "will lack it, and its model will drift away from the others'",
            RuntimeWarning,
            stacklevel=1,
        )
