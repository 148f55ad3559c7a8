"""Keeps a model's tensors as keys, each under the name that it has in the bare model."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gradkv._arguments import Key, name_of
from gradkv.torch._data_parallel import DataParallel
from gradkv.torch._replicas import require_shapes

_STORED_AS_THEY_ARE = {torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int64}


def tensors_by_key(name: Key, module: nn.Module) -> dict[str, Tensor]:
    """The parameters and persistent buffers. One that is tied comes under its first name."""
    require_shapes(module)
    prefix, found = name_of("name", name), dict[int, tuple[str, Tensor]]()
    wrapped = set(_wrapped_paths(module))
    for path, tensor in module.state_dict(keep_vars=True).items():
        if isinstance(tensor, Tensor) and not path.endswith("_extra_state"):
            parts = path.split(".")
            bare = [part for i, part in enumerate(parts, 1) if ".".join(parts[:i]) not in wrapped]
            found.setdefault(id(tensor), (f"{prefix}/{'.'.join(bare)}", tensor))
    return dict(found.values())


def _wrapped_paths(module: nn.Module) -> Iterator[str]:
    for path, child in module.named_modules(remove_duplicate=False):
        if isinstance(child, DataParallel | DistributedDataParallel):
            yield f"{path}.module".removeprefix(".")
        elif hasattr(child, "_orig_mod"):  # From torch.compile.
            yield f"{path}._orig_mod".removeprefix(".")


def stored_form(tensor: Tensor) -> Tensor:
    """In a dtype of the store's that holds every value."""
    tensor = tensor.detach()
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    if tensor.dtype in _STORED_AS_THEY_ARE:
        return tensor
    if tensor.is_floating_point():
        return tensor.float()
    return tensor.long() if tensor.itemsize > 4 else tensor.int()


@torch.no_grad()
def assign(tensor: Tensor, stored: Tensor) -> None:
    tensor.copy_(torch.view_as_complex(stored) if tensor.is_complex() else stored)
