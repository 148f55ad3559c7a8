"""Gives a torch that was built without CUDA the few CUDA calls that gradkv makes.

They run on the simulated driver. A tensor here is a real one whose address is on a simulated GPU,
so views and strides are torch's own, and any access by the CPU is a segmentation fault.
"""

import contextlib
import ctypes
import os
import threading
from ctypes import byref, c_size_t, c_void_p

import numpy as np
import torch

# Loaded under its own name, it is what the client finds too.
_driver = ctypes.CDLL(os.path.abspath("tests/doubles/libcuda.so.1"))
_driver.gradkv_double_count.restype = ctypes.c_int64
_libc = ctypes.CDLL(None)
_GPUS = 2
_NON_BLOCKING = 1
_DEVICE_ORDINAL = 9


def count(name):
    return _driver.gradkv_double_count(name.encode())


def _call(name, *arguments):
    assert getattr(_driver, name)(*arguments) == 0, name


def _context(gpu):
    _call("cuInit", 0)
    context = c_void_p()
    _call("cuDevicePrimaryCtxRetain", byref(context), gpu)
    return context


_contexts = [_context(gpu) for gpu in range(_GPUS)]


class Stream:
    def __init__(self, gpu, default=False):
        self.device = torch.device("cuda", gpu)
        self._handle = c_void_p()
        if not default:
            self.call("cuStreamCreate", byref(self._handle), _NON_BLOCKING)
        self.cuda_stream = self._handle.value or 0

    def call(self, name, *arguments):
        _call("cuCtxPushCurrent_v2", _contexts[self.device.index])
        _call(name, *arguments)
        _call("cuCtxPopCurrent_v2", None)

    def queue(self, name, *arguments):
        self.call(name, *arguments, self._handle)

    def synchronize(self):
        self.queue("cuStreamSynchronize")

    @contextlib.contextmanager
    def held(self):
        """What is queued inside the block runs only after it."""
        semaphore = ctypes.create_string_buffer(64)
        _libc.sem_init(semaphore, 0, 0)
        self.call("cuLaunchHostFunc", self._handle, _libc.sem_wait, semaphore)
        try:
            yield
        finally:
            _libc.sem_post(semaphore)
            self.synchronize()


class _Current(threading.local):
    def __init__(self):
        self.gpu = 0
        self.streams = [Stream(gpu, default=True) for gpu in range(_GPUS)]


_current = _Current()


def _current_stream(device):
    index = device if isinstance(device, int) else torch.device(device).index
    return _current.streams[_current.gpu if index is None else index]


@contextlib.contextmanager
def _select_device(gpu):
    before, _current.gpu = _current.gpu, gpu
    try:
        yield
    finally:
        _current.gpu = before


@contextlib.contextmanager
def _select_stream(stream):
    gpu = stream.device.index
    before, _current.streams[gpu] = _current.streams[gpu], stream
    try:
        with _select_device(gpu):
            yield
    finally:
        _current.streams[gpu] = before


class Tensor(torch.Tensor):
    is_cuda, is_cpu = True, False

    @property
    def device(self):
        gpu = ctypes.c_int()
        start = c_void_p(self.untyped_storage().data_ptr())
        _call("cuPointerGetAttribute", byref(gpu), _DEVICE_ORDINAL, start)
        return torch.device("cuda", gpu.value)

    def cpu(self):
        return torch.empty(self.shape, dtype=self.dtype).copy_(self)

    def numpy(self, *, force):
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"{self.dtype}{list(self.shape)} on {self.device}"

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.Tensor.copy_:
            return _copy(*args)
        return super().__torch_function__(function, types, args, kwargs)


def _addresses(x):
    offsets = sum(i * stride for i, stride in zip(np.indices(x.shape), x.stride(), strict=True))
    return (x.data_ptr() + np.ravel(offsets) * x.itemsize).tolist()


def _copy(target, source):
    """As in torch: on the current stream, which it waits for if one side is on the host."""
    assert (target.dtype, target.shape) == (source.dtype, source.shape)
    stream = _current_stream((target if target.is_cuda else source).device)
    name = f"cuMemcpy{'HD'[source.is_cuda]}to{'HD'[target.is_cuda]}Async_v2"
    if target.is_contiguous() and source.is_contiguous():
        pairs, size = [(target.data_ptr(), source.data_ptr())], target.nbytes
    else:
        pairs, size = zip(_addresses(target), _addresses(source), strict=True), target.itemsize
    for to, start in pairs if target.numel() else []:
        stream.queue(name, c_void_p(to), c_void_p(start), c_size_t(size))
    if not (target.is_cuda and source.is_cuda):
        stream.synchronize()
    return target


def _over(address, size, owner=None):
    memory = (ctypes.c_ubyte * size).from_address(address)
    memory.owner = owner
    return torch.frombuffer(memory, dtype=torch.uint8).as_subclass(Tensor)


def _empty(shape, *, dtype, device):
    """The memory is never freed."""
    address, size = c_void_p(), torch.Size(shape).numel() * dtype.itemsize
    _current_stream(device).call("cuMemAlloc_v2", byref(address), c_size_t(size + 8))
    return _over(address.value, size + 8)[:size].view(dtype).view(shape)


def _zeros(shape, *, dtype, device):
    return upload(torch.zeros(shape, dtype=dtype), device)


def _as_tensor(memory, *, device):
    interface = memory.__cuda_array_interface__
    assert (interface["typestr"], interface["data"][1]) == ("|u1", False)
    tensor = _over(interface["data"][0], *interface["shape"], owner=memory)
    assert tensor.device == device
    return tensor


def upload(x, device):
    return _empty(x.shape, dtype=x.dtype, device=device).copy_(x)


def _on_cuda(simulated, real):
    def either(*arguments, **options):
        on_cuda = torch.device(options.get("device") or "cpu").type == "cuda"
        return (simulated if on_cuda else real)(*arguments, **options)

    return either


def install(monkeypatch):
    for name, simulated in {"empty": _empty, "zeros": _zeros, "as_tensor": _as_tensor}.items():
        monkeypatch.setattr(torch, name, _on_cuda(simulated, getattr(torch, name)))
    monkeypatch.setattr(torch.cuda, "current_stream", _current_stream)
    monkeypatch.setattr(torch.cuda, "device", _select_device)
    monkeypatch.setattr(torch.cuda, "stream", _select_stream)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: _GPUS)
