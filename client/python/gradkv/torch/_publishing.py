"""Hands whole versions of a model to evaluators, through the store."""

import torch
from torch import Tensor, nn

from gradkv import Client, Future, InvalidArgumentError
from gradkv._arguments import Key, quote, whole_number
from gradkv._tensors import as_torch
from gradkv.torch._options import BEHIND_TRAINING
from gradkv.torch._stored import assign, stored_form, tensors_by_key


class Publisher:
    """Keeps a model's parameters and buffers in the keys `name`/..., for `load_published`.

    All ranks make one, and rank 0's model as it is then becomes version 0.
    """

    def __init__(self, module: nn.Module, kv: Client, *, name: Key = "model") -> None:
        self._module = module
        self._kv = kv
        self._name = name
        for key, tensor in _state(name, module).items():
            kv.init(key, stored_form(tensor).cpu())

    def publish(self, root: int = 0) -> Future[None]:
        """Makes the root's model the next version. All ranks call it, and only the root sends.

        It waits for nothing but the version before, and training may change the model at once.
        """
        root = whole_number("root", root, 0, self._kv.world_size - 1)
        state = _state(self._name, self._module)
        return self._kv.push(
            list(state),
            list(map(stored_form, state.values())),
            weight=int(self._kv.rank == root),
            priority=BEHIND_TRAINING,
        )


def load_published(
    module: nn.Module,
    kv: Client,
    *,
    name: Key = "model",
    newer_than: int | None = None,
    timeout: float | None = None,
) -> int:
    """Fills `module` with the latest published version, and returns that version's number.

    With `newer_than`, it waits for a version after that one. If it raises, `module` is unchanged.
    """
    state = _state(name, module)
    snapshot = kv.snapshot(list(state), newer_than, timeout=timeout)
    values = {k: v if torch.is_tensor(v) else as_torch(v) for k, v in snapshot.items()}
    for key, tensor in state.items():
        found, wanted = values[key].shape, stored_form(tensor).shape
        if found != wanted:
            raise InvalidArgumentError(
                f"{quote(key)} was published with the shape {list(found)}, but this model needs "
                f"{list(wanted)}"
            )
    for key, tensor in state.items():
        assign(tensor, values[key])
    return snapshot.round


def _state(name: Key, module: nn.Module) -> dict[str, Tensor]:
    if not (state := tensors_by_key(name, module)):
        raise InvalidArgumentError("the model has no parameters or buffers to publish")
    return state
