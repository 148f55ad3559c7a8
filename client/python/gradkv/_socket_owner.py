"""Makes sure that the daemon behind a Unix socket is this user's. Anyone can listen in /tmp."""

import os
import socket
import stat
import struct

from gradkv._errors import PermissionDeniedError

_UCRED = struct.Struct("iII")


def check_private(folder: str) -> None:
    try:
        info = os.lstat(folder)
    except FileNotFoundError:
        return
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.geteuid() or info.st_mode & 0o022:
        raise PermissionDeniedError(
            f"{folder} is not a private folder of this user, so its daemon may be someone else's; "
            "remove the folder, or set GRADKV_ADDRESS to a socket elsewhere"
        )


def check_peer(connection: socket.socket, path: str, answered: bool = True) -> None:
    """Root may use any daemon. Root's own is trusted, if it has `answered` this user."""
    _, uid, _ = _UCRED.unpack(
        connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
    )
    if os.geteuid() not in (0, uid) and (uid != 0 or not answered):
        raise _not_ours(path, f"it belongs to uid {uid}")


def check_listener(path: str, answered: bool) -> None:
    """gRPC does not say whom it has reached, so this connects once more. Nobody may be there."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as connection:
        try:
            connection.connect(path)
        except PermissionError as error:
            raise _not_ours(path, str(error.strerror)) from None
        except OSError:
            return
        check_peer(connection, path, answered)


def _not_ours(path: str, cause: str) -> PermissionDeniedError:
    return PermissionDeniedError(
        f"uid {os.geteuid()} cannot use the socket {path} ({cause}); run as the daemon's user, "
        "or connect over TCP"
    )
