"""Local SGD, with the outer optimizer in the store."""

import itertools
from typing import SupportsFloat

from torch import Tensor, nn

from gradkv import (
    Client,
    Compression,
    FailedPreconditionError,
    InvalidArgumentError,
    Optimizer,
    Sgd,
)
from gradkv._arguments import Key, quote, refusal, weight_of
from gradkv._rules import Codec
from gradkv.torch._fixed import refuse_elastic
from gradkv.torch._names import next_name
from gradkv.torch._options import checked_compression
from gradkv.torch._replicas import check_alike, copy_from_rank_0
from gradkv.torch._stored import assign, stored_form, tensors_by_key

_DILOCO = Sgd(lr=0.7, momentum=0.9, nesterov=True)


class LocalSgd:
    """Lets each rank train its own copy of a model, and merges the copies at each `sync()`.

    The store holds the shared parameters, which start as rank 0's. All ranks make theirs in the
    same order.

    Args:
      module: the model, not wrapped in a `DataParallel`.
      kv: this worker's client.
      optimizer: the outer one, by default DiLoCo's. `Sgd(lr=1)` averages the copies.
      name: the keys are `name`/PARAMETER.
      compression: how the copies' changes travel between hosts.

    Attributes:
      keys: of the trainable parameters, for `kv.set_optimizer`.
    """

    def __init__(
        self,
        module: nn.Module,
        kv: Client,
        optimizer: Optimizer = _DILOCO,
        *,
        name: Key | None = None,
        compression: Codec | Compression | None = None,
    ) -> None:
        refuse_elastic(kv, "LocalSgd", "a lost worker would take its own copy's training with it")
        if optimizer is None:
            raise refusal("optimizer", optimizer, "one of gradkv's; Sgd(lr=1) averages")
        compression = checked_compression(compression)
        self._module = module
        self._kv = kv
        self._name = next_name(kv, "LocalSgd") if name is None else name
        state = tensors_by_key(self._name, module)
        check_alike(kv, str(self._name), module, {"compression": compression})
        self.keys = _trainable(state)
        if not self.keys:
            raise InvalidArgumentError(f"{self._name}: the model has no trainable parameter")
        frozen = (parameter for parameter in module.parameters() if not parameter.requires_grad)
        copy_from_rank_0(kv, f"{self._name}, start", itertools.chain(frozen, module.buffers()))
        for key in self.keys:
            value = stored_form(state[key]).cpu()
            kv.init(key, value, reduce="mean", optimizer=optimizer, compression=compression)
        self.pull()

    def sync(self, weight: SupportsFloat = 1) -> None:
        """Takes one outer step, and gives the model its result. All ranks call it.

        The step's gradient is the weighted mean of the shared parameters minus each rank's own.

        Args:
          weight: such as the samples that this rank has trained on since the last time.
        """
        weight, parameters = weight_of(weight), self._parameters()
        changes = self._kv.pull(self.keys)
        for change, parameter in zip(changes, parameters, strict=True):
            change.sub_(stored_form(parameter).cpu())
        self._set(self._kv.push_pull(self.keys, changes, changes, weight=weight))

    def pull(self) -> None:
        """Gives the model the shared parameters, as is needed after `kv.load`."""
        self._set(self._kv.pull(self.keys))

    def _set(self, values: list[Tensor]) -> None:
        for parameter, value in zip(self._parameters(), values, strict=True):
            assign(parameter, value)

    def _parameters(self) -> list[Tensor]:
        state = tensors_by_key(self._name, self._module)
        for key in sorted((set(_trainable(state)) - set(self.keys)) | (self.keys - state.keys())):
            raise FailedPreconditionError(
                f"{quote(key)} was added, unfrozen or removed after LocalSgd was made"
            )
        return [state[key] for key in self.keys]


def _trainable(state: dict[str, Tensor]) -> list[str]:
    return [key for key, x in state.items() if isinstance(x, nn.Parameter) and x.requires_grad]
