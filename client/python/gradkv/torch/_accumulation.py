"""Adds up micro-batches of unequal weight in the parameters' own gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gradkv.torch._embedding import RowGradient


class Accumulation:
    """The backward passes since the last reduction. Parameters are named by their index.

    After k passes with gradients g and weights w, a parameter's `grad` is what it had before them
    plus k·Σ w·g / Σ w. With equal weights that is the plain sum, and nothing is rescaled. With
    `mean` the factor k is left out.
    """

    def __init__(self, parameters: Sequence[Tensor], *, mean: bool = False) -> None:
        self.weight = 0.0
        self._mean = mean
        self._parameters = parameters
        self._passes = 0  # That is k, so at most 1 for a mean.
        self._pass_weight = 0.0
        self._scale = 1.0  # Of this pass's gradients.
        self._before: dict[int, Tensor] = {}  # Nonzero gradients that the first pass found.
        self._versions: dict[int, int] = {}  # Of the gradients that the latest pass left.
        self._blank: set[int] = set()  # Only passes of weight 0 gave these a gradient.
        self._rows: dict[RowGradient, float] = {}  # With the weight of each one's pass.

    def was_discarded(self) -> bool:
        """Whether the user has zeroed gradients since the latest pass."""
        gradients = ((self._parameters[i].grad, version) for i, version in self._versions.items())
        return any(
            gradient is None or (gradient._version != version and not gradient.any())
            for gradient, version in gradients
        )

    def was_changed(self) -> bool:
        """Whether the user has written to gradients since the latest pass."""
        gradients = ((self._parameters[i].grad, version) for i, version in self._versions.items())
        return any(now is None or now._version != version for now, version in gradients)

    @torch.no_grad()
    def begin_pass(self, weight: float, last: bool) -> None:
        if self._passes == 0 and not last:
            self._before = {i: old.clone() for i, old in self._gradients().items() if old.any()}
        passes, total = 1 if self._mean else self._passes + 1, self.weight + weight
        if self.weight > 0:
            self._rescale(passes * self.weight / (self._passes * total))
        self._scale = passes * weight / total if weight > 0 else 0.0
        self._passes, self._pass_weight, self.weight = passes, weight, total

    def admit(self, index: int, gradient: Tensor) -> Tensor:
        """What to add to the parameter's `grad` in place of `gradient`."""
        if self._scale == 0:
            if self._parameters[index].grad is None:
                self._blank.add(index)
            return torch.zeros_like(gradient)  # It may be NaN.
        self._blank.discard(index)
        return gradient if self._scale == 1 else gradient * self._scale

    def admit_rows(self, gradient: RowGradient) -> None:
        self._rows[gradient] = self._pass_weight

    def weigh_rows(self, mean_weight: float) -> None:
        """After the last pass: makes the ranks' plain mean the gradient of the global batch."""
        for gradient, weight in self._rows.items():
            gradient.scale = self._passes * weight / mean_weight if weight > 0 else 0

    def discard_rows(self) -> None:
        for gradient in self._rows:
            gradient.scale = 0

    def end_pass(self) -> None:
        self._versions = {i: gradient._version for i, gradient in self._gradients().items()}

    def contributes(self, index: int) -> bool:
        return self._parameters[index].grad is not None and index not in self._blank

    def _gradients(self) -> dict[int, Tensor]:
        return {i: p.grad for i, p in enumerate(self._parameters) if p.grad is not None}

    def _rescale(self, factor: float) -> None:
        if factor == 1:
            return
        for index, gradient in self._gradients().items():
            if (before := self._before.get(index)) is None:
                gradient.mul_(factor)
            else:
                gradient.sub_(before).mul_(factor).add_(before)
