"""The socket that brings shared memory, and whose end tells the daemon that this process died."""

import ctypes
import mmap
import os
import socket
import weakref

from gradkv import _fork
from gradkv._errors import Error, ResourceExhaustedError, UnavailableError
from gradkv._socket_owner import check_peer

_TICKET_BYTES = 16
_ID_BYTES = 8
_DIRECT_SOCKET_ID = 0
_MREMAP_MAYMOVE_FIXED = 3

# The mmap module keeps a descriptor open for each mapping, and so allows only about a thousand.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mremap.restype = ctypes.c_ssize_t
_libc.mremap.argtypes = [ctypes.c_void_p, *[ctypes.c_size_t] * 2, ctypes.c_int, ctypes.c_void_p]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class Mapping:
    """Shared memory that NumPy sees as bytes. It is unmapped with its last reference."""

    def __init__(self, descriptor: int, size: int) -> None:
        access = mmap.PROT_READ | mmap.PROT_WRITE
        self.address: int = _libc.mmap(None, size, access, mmap.MAP_SHARED, descriptor, 0)
        if self.address == -1:
            cause = os.strerror(ctypes.get_errno())
            raise ResourceExhaustedError(f"cannot map {size} bytes of shared memory: {cause}")
        self.size = size
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (self.address, False),
        }
        weakref.finalize(self, _libc.munmap, self.address, size).atexit = False  # type: ignore[misc]


def unshare(address: int, size: int) -> None:
    """Puts a private copy in the place of a mapping's pages, out of the daemon's reach."""
    page = mmap.PAGESIZE
    start = address - address % page
    size = -(-(address + size - start) // page) * page
    access, private = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    copy = _libc.mmap(None, size, access, private, -1, 0)
    if copy != -1:
        # Other threads may be writing beside the range, so the pages at its ends are copied last.
        for offset, length in [(page, max(size - 2 * page, 0)), (0, page), (size - page, page)]:
            ctypes.memmove(copy + offset, start + offset, length)
    if copy == -1 or _libc.mremap(copy, size, size, _MREMAP_MAYMOVE_FIXED, start) == -1:
        cause = os.strerror(ctypes.get_errno())
        raise ResourceExhaustedError(f"cannot take back {size} bytes of shared memory: {cause}")


class _Hold:
    """Keeps a socket open."""


class DescriptorSocket:
    def __init__(self, socket_path: str, patience: float) -> None:
        self._socket = _fork.uninherited(
            lambda: socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        )
        self._socket.settimeout(patience)
        self.hold: _Hold | None = _Hold()
        weakref.finalize(self.hold, self._socket.close).atexit = False  # type: ignore[misc]
        try:
            self._socket.connect(f"{socket_path}.fd")
            check_peer(self._socket, f"{socket_path}.fd")
            self.ticket = self._socket.recv(_TICKET_BYTES)
            if len(self.ticket) != _TICKET_BYTES:
                raise ConnectionError("the daemon sent no ticket")
        except OSError as error:
            self.close()
            raise UnavailableError(f"cannot connect to {socket_path}.fd: {error}") from None
        except Error:
            self.close()
            raise

    def receive(self, segment: int, size: int) -> Mapping:
        """Maps the segment that a reply has just announced."""
        descriptor = self._receive("shared memory", segment)
        try:
            return Mapping(descriptor, size)
        finally:
            os.close(descriptor)

    def receive_direct_socket(self) -> socket.socket:
        """Likewise, for the reply to Join."""
        return _fork.uninherited(
            lambda: socket.socket(fileno=self._receive("direct socket", _DIRECT_SOCKET_ID))
        )

    def close(self) -> None:
        """Takes effect once nobody else has the `hold`."""
        self.hold = None

    def _receive(self, what: str, number: int) -> int:
        try:
            packet, descriptors, _, _ = socket.recv_fds(self._socket, _ID_BYTES, 1)
        except OSError:
            packet, descriptors = b"", []
        if not packet:
            raise UnavailableError(f"the daemon did not send the {what} that it announced")
        if not descriptors:
            raise ResourceExhaustedError(
                f"cannot receive {what}; this process has too many open files (ulimit -n)"
            )
        if int.from_bytes(packet, "little") != number:
            os.close(descriptors[0])
            raise Error(f"the daemon sent something else for {what} {number}")
        os.set_inheritable(descriptors[0], False)
        return descriptors[0]
