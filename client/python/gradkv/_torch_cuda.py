"""All that this package asks of torch.cuda."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

from gradkv._arguments import refusal
from gradkv._errors import InvalidArgumentError
from gradkv._tensors import Spec, Tensor, copy_into, is_torch


def is_cuda(x: Tensor) -> bool:
    return is_torch(x) and x.is_cuda and x.layout == sys.modules["torch"].strided


@dataclasses.dataclass(frozen=True)
class Stream:
    """The stream that was current when a call was made. Any thread can queue work on it."""

    gpu: int  # As both torch and the driver number them in this process.
    handle: int  # A CUstream.
    _stream: Any = dataclasses.field(compare=False)

    @staticmethod
    def current(device: Any) -> "Stream":
        stream = sys.modules["torch"].cuda.current_stream(device)
        return Stream(stream.device.index, stream.cuda_stream, stream)

    def copy(self, target: Tensor, source: Tensor) -> None:
        """Waits for the stream only if one of the two is on the host."""
        with self._selected():
            copy_into(target, source.detach())

    def empty(self, spec: Spec) -> Tensor:
        with self._selected() as torch:
            return torch.empty(spec.shape, dtype=spec.torch_dtype, device=self._stream.device)

    def zeros(self, spec: Spec) -> Tensor:
        with self._selected() as torch:
            return torch.zeros(spec.shape, dtype=spec.torch_dtype, device=self._stream.device)

    def adopt(self, memory: object) -> Tensor:
        """A tensor over an object's __cuda_array_interface__. It keeps that object alive."""
        with self._selected() as torch:
            return torch.as_tensor(memory, device=self._stream.device)

    def empty_cache(self) -> None:
        """Hands back the memory that torch keeps in reserve, which the daemon cannot use."""
        with self._selected() as torch:
            torch.cuda.empty_cache()

    @contextlib.contextmanager
    def _selected(self) -> Iterator[Any]:
        # Alone, `stream` would end by selecting a new thread's GPU 0, and so make a context there.
        torch = sys.modules["torch"]
        with torch.cuda.device(self.gpu), torch.cuda.stream(self._stream):
            yield torch


def stream_for(device: Any) -> Stream | None:
    """The current stream of the device that a caller names, or None for the host."""
    if device is None or device == "cpu":
        return None
    if (torch := sys.modules.get("torch")) is None:
        raise InvalidArgumentError(f"device={device!r} gives a torch tensor, so import torch first")
    try:
        named = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except (TypeError, RuntimeError):
        named = None
    if named is None or named.type not in ("cpu", "cuda"):
        raise refusal("device", device, '"cpu" or a CUDA device')
    if named.type == "cpu":
        return None
    if (named.index or 0) >= (count := torch.cuda.device_count()):
        raise InvalidArgumentError(f"device is {named}, but torch sees {count} GPUs")
    return Stream.current(named)
