"""Orders work on tensors that several threads touch, each with CUDA streams of its own."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import torch


class StreamOrder:
    """Autograd runs a parameter's hooks on that parameter's stream, where other GPUs have their
    default streams, and the end of a pass on the streams of `backward`'s caller. Not thread-safe.
    """

    def __init__(self) -> None:
        self._latest: dict[torch.device, torch.cuda.Stream] = {}

    def continue_on(self, devices: Iterable[torch.device]) -> None:
        """Makes each GPU's current stream wait for the one that was current the last time."""
        for device in devices:
            if device.type == "cuda":
                stream = torch.cuda.current_stream(device)
                latest = self._latest.get(device, stream)
                if latest.cuda_stream != stream.cuda_stream:
                    stream.wait_stream(latest)
                self._latest[device] = stream


def current_stream_of(
    device: torch.device,
) -> Callable[[], contextlib.AbstractContextManager[None]]:
    """A context in which any thread has the stream that this one has now."""
    if device.type != "cuda":
        return contextlib.nullcontext
    stream = torch.cuda.current_stream(device)

    @contextlib.contextmanager
    def selected() -> Iterator[None]:
        # Alone, `stream` would end by selecting a new thread's GPU 0, and so make a context there.
        with torch.cuda.device(device.index), torch.cuda.stream(stream):
            yield

    return selected
