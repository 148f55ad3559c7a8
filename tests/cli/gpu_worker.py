"""A stock client with tensors on a simulated GPU."""

import ctypes
import os
import socket

import numpy as np

from tests.cli.stock_client import Session, tensor

DOUBLES = os.path.abspath("tests/doubles")
DRIVER = ctypes.CDLL(f"{DOUBLES}/libcuda.so.1")
LIBC = ctypes.CDLL(None)
LIBC.calloc.restype = ctypes.c_void_p


class Handle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


def cuda(name, *arguments):
    assert getattr(DRIVER, name)(*arguments) == 0, name


def made_by(name, *arguments):
    made = ctypes.c_void_p()
    cuda(name, ctypes.byref(made), *arguments)
    return made


def uuid_of(gpu):
    cuda("cuInit", 0)
    uuid = ctypes.create_string_buffer(16)
    cuda("cuDeviceGetUuid_v2", uuid, gpu)
    return uuid.raw


class GpuWorker(Session):
    """Has one segment of device memory, one event and one stream, once it is open."""

    def __init__(self, daemon):
        super().__init__(daemon.address)
        self.lifeline = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.lifeline.connect(f"{daemon.socket}.fd")
        self.ticket = self.lifeline.recv(16)
        self._semaphore = ctypes.c_void_p(LIBC.calloc(1, 64))  # A stream may wait on it for ever.
        LIBC.sem_init(self._semaphore, 0, 0)
        self._stream = None

    def __exit__(self, *exception):
        if self._stream:
            self.resume()
            self._call("cuStreamSynchronize", self._stream)
        self.lifeline.close()
        super().__exit__(*exception)

    def open(self, gpu, size=1 << 20):
        self.segment = self.call(allocate={"size": size, "gpu": uuid_of(gpu)}).segment
        self.event = self.call(create_event={"gpu": uuid_of(gpu)}).event
        self._context = made_by("cuDevicePrimaryCtxRetain", gpu)
        cuda("cuCtxSetCurrent", self._context)
        self._stream = made_by("cuStreamCreate", 1)
        self._memory = made_by(
            "cuIpcOpenMemHandle_v2", Handle.from_buffer_copy(self.segment.ipc_handle), 1
        )
        self._event = made_by(
            "cuIpcOpenEventHandle", Handle.from_buffer_copy(self.event.ipc_handle)
        )
        return self

    def _call(self, name, *arguments):
        cuda("cuCtxSetCurrent", self._context)
        cuda(name, *arguments)

    def kill(self):
        """Ends as a process does, whose stream never gets further."""
        self._stream = None
        self.lifeline.close()

    def stall(self):
        self._call("cuLaunchHostFunc", self._stream, LIBC.sem_wait, self._semaphore)

    def resume(self):
        LIBC.sem_post(self._semaphore)

    def write(self, array):
        """Queues a copy to the segment. Returns the fields of a call that takes it from there."""
        self._source = array
        size = ctypes.c_size_t(array.nbytes)
        self._call("cuMemcpyHtoDAsync_v2", self._memory, array.ctypes, size, self._stream)
        self._call("cuEventRecord", self._event, self._stream)
        spec = tensor(array)["tensor"]
        return {"tensor": spec, "input": self.place(), "after_event": self.event.id}

    def place(self):
        return {"segment": self.segment.id}

    def read(self, like):
        array = np.empty_like(like)
        size = ctypes.c_size_t(array.nbytes)
        self._call("cuMemcpyDtoHAsync_v2", array.ctypes, self._memory, size, self._stream)
        self._call("cuStreamSynchronize", self._stream)
        return array
