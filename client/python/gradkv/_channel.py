"""Finds the daemon, and learns whether it still answers."""

import contextlib
import os
import threading
import time
import urllib.parse
from typing import Any

import grpc

from gradkv._errors import Error, UnauthenticatedError, UnavailableError, from_status
from gradkv._settings import Settings, check_private, default_socket_path
from gradkv.v1 import gradkv_pb2 as pb

_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.25
_LONGEST_ATTEMPT = 3600.0  # gRPC takes a deadline that overflows for one in the past.
_ABSENT = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED


def open_channel(settings: Settings, liveness: float | None = None) -> Any:
    """A channel with a connection of its own. Given `liveness`, it drops a silent one."""
    options = {
        "grpc.use_local_subchannel_pool": 1,
        "grpc.enable_http_proxy": 0,
        "grpc.enable_retries": 0,  # Or gRPC would keep what was written until the daemon answers.
        "grpc.max_receive_message_length": -1,
    }
    if liveness is not None:
        quarter = int(min(liveness, _LONGEST_ATTEMPT) * 250)
        options |= {
            "grpc.keepalive_time_ms": quarter,
            "grpc.keepalive_timeout_ms": 3 * quarter,
            "grpc.http2.max_pings_without_data": 0,
        }
    path = settings.socket_path
    target = (
        f"unix:{urllib.parse.quote(os.fsencode(path))}" if path else f"dns:///{settings.address}"
    )
    return grpc.insecure_channel(target, list(options.items()))


def metadata(settings: Settings) -> list[tuple[str, str]]:
    return [("authorization", f"Bearer {settings.token}")] if settings.token else []


def hello(channel: Any) -> Any:
    return channel.unary_unary(
        "/gradkv.v1.Store/Hello", response_deserializer=pb.HelloReply.FromString
    )


def await_daemon(settings: Settings, deadline: float, stop: threading.Event) -> tuple[Any, float]:
    """Returns a connected channel, and the daemon's liveness timeout. `stop` ends the wait."""
    pause, cause = _FIRST_PAUSE, ""
    while True:
        channel = open_channel(settings)  # A new one tries at once, where a used one backs off.
        try:
            reply = _greet(channel, settings, deadline, stop)
        except grpc.RpcError as error:
            channel.close()
            if error.code() not in _ABSENT:
                raise _refused(settings, error) from None
            if error.code() == grpc.StatusCode.UNAVAILABLE or not cause:
                cause = error.details()
        else:
            return channel, reply.liveness_seconds
        finally:
            if settings.socket_path == default_socket_path():
                check_private(os.path.dirname(default_socket_path()))
        stop.wait(max(0, min(pause, deadline - time.monotonic())))
        pause = min(2 * pause, _LONGEST_PAUSE)
        if time.monotonic() >= deadline or stop.is_set():
            raise _no_daemon(settings, cause)


def _greet(channel: Any, settings: Settings, deadline: float, stop: threading.Event) -> Any:
    timeout = min(deadline - time.monotonic(), _LONGEST_ATTEMPT)
    greeting = hello(channel).future(b"", timeout=timeout, metadata=metadata(settings))
    while True:
        with contextlib.suppress(grpc.FutureTimeoutError):
            return greeting.result(_LONGEST_PAUSE)
        if stop.is_set():
            channel.close()  # Which fails the greeting.


def _refused(settings: Settings, error: Any) -> Error:
    daemon = f"the daemon at {settings.address}"
    if error.code() != grpc.StatusCode.UNAUTHENTICATED:
        return from_status(error.code().value[0], f"{daemon} refused: {error.details()}")
    return UnauthenticatedError(
        f"{daemon} {'refused the token' if settings.token else 'needs a token'}; set "
        "GRADKV_TOKEN_FILE or token_file to a copy of the daemon's --token-file"
    )


def _no_daemon(settings: Settings, cause: str) -> Error:
    flags = ""
    if settings.socket_path is None:
        flags = f" --listen {settings.address} --token-file FILE"
    elif settings.socket_path != default_socket_path():
        flags = f" --socket {settings.socket_path}"
    return UnavailableError(
        f"no daemon answered at {settings.address} in {settings.timeout:g} s ({cause}); start one "
        f"with `gradkv serve{flags}`, or run this program under `gradkv launch`"
    )
