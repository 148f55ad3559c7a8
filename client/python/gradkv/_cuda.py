"""The few calls of CUDA's driver API that sharing memory with the daemon takes."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_uint64, c_void_p
from typing import Any

from gradkv import _fork
from gradkv._errors import Error

_LAZY_ENABLE_PEER_ACCESS = 1  # The only flags that cuIpcOpenMemHandle takes.
_DISABLE_TIMING = 2


class CudaError(Error):
    """The driver is missing, or one of its calls failed."""


class _Handle(ctypes.Structure):
    """A CUipcMemHandle or a CUipcEventHandle. Both are passed by value."""

    _fields_ = [("reserved", ctypes.c_ubyte * 64)]


# cuda.h renames some calls to these versions. The plain symbols are older, with other contracts.
_PARAMETERS: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetUuid_v2": [c_void_p, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuDevicePrimaryCtxRelease_v2": [c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuCtxSynchronize": [],
    "cuIpcOpenMemHandle_v2": [POINTER(c_uint64), _Handle, c_uint],
    "cuIpcCloseMemHandle": [c_uint64],
    "cuIpcOpenEventHandle": [POINTER(c_void_p), _Handle],
    "cuEventCreate": [POINTER(c_void_p), c_uint],
    "cuEventRecord": [c_void_p, c_void_p],
    "cuEventDestroy_v2": [c_void_p],
    "cuStreamWaitEvent": [c_void_p, c_void_p, c_uint],
}


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libcuda.so.1")
        for name, parameters in _PARAMETERS.items():
            getattr(library, name).argtypes = parameters
    except (OSError, AttributeError) as error:
        raise CudaError(f"cannot load the CUDA driver: {error}") from None
    return library


def _call(name: str, *arguments: object) -> None:
    if _fork.in_child():
        raise CudaError(f"{name}: CUDA does not survive a fork")
    if code := getattr(_driver(), name)(*arguments):
        text = c_char_p()
        _driver().cuGetErrorName(code, byref(text))
        raise CudaError(f"{name} failed with {text.value.decode() if text.value else code}")


def _tidy(name: str, *arguments: object) -> None:
    """For giving things back, which nobody waits for and a context that has failed refuses."""
    with contextlib.suppress(CudaError):
        _call(name, *arguments)


class Context:
    """A GPU's primary context, which is also torch's. Safe from any thread."""

    def __init__(self, ordinal: int, tied: object) -> None:
        """`tied` lives as long as this object does."""
        self._tied = tied
        device, uuid = c_int(), ctypes.create_string_buffer(16)
        self._context = c_void_p()
        _call("cuInit", 0)
        _call("cuDeviceGet", byref(device), ordinal)
        _call("cuDeviceGetUuid_v2", uuid, device)
        _call("cuDevicePrimaryCtxRetain", byref(self._context), device)
        release = weakref.finalize(self, _tidy, "cuDevicePrimaryCtxRelease_v2", device)
        release.atexit = False  # type: ignore[misc]
        self.uuid = uuid.raw

    def open_memory(self, handle: bytes) -> int:
        address, copy = c_uint64(), _Handle.from_buffer_copy(handle)
        with self._current():
            _call("cuIpcOpenMemHandle_v2", byref(address), copy, _LAZY_ENABLE_PEER_ACCESS)
        return address.value

    def close_memory(self, address: int) -> None:
        """Waits first, as cudaFree does: any stream may have work on this memory in its queue."""
        with contextlib.suppress(CudaError), self._current():
            _tidy("cuCtxSynchronize")
            _call("cuIpcCloseMemHandle", address)

    def open_event(self, handle: bytes) -> c_void_p:
        event = c_void_p()
        with self._current():
            _call("cuIpcOpenEventHandle", byref(event), _Handle.from_buffer_copy(handle))
        return event

    def close_event(self, event: c_void_p) -> None:
        with contextlib.suppress(CudaError), self._current():
            _call("cuEventDestroy_v2", event)

    def record(self, event: c_void_p, stream: int) -> None:
        with self._current():
            _call("cuEventRecord", event, stream)

    def order(self, earlier: int, later: int) -> None:
        """Makes one stream's coming work wait for what another has been given so far."""
        event = c_void_p()
        with self._current():
            _call("cuEventCreate", byref(event), _DISABLE_TIMING)
            try:
                _call("cuEventRecord", event, earlier)
                _call("cuStreamWaitEvent", later, event, 0)
            finally:
                _tidy("cuEventDestroy_v2", event)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            _tidy("cuCtxPopCurrent_v2", byref(c_void_p()))
