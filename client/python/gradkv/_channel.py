"""Finds the daemon, and learns whether it still answers."""

import contextlib
import dataclasses
import os
import threading
import time
import urllib.parse
from typing import Any

import grpc

from gradkv import _refusals
from gradkv._credentials import Credentials, Tls
from gradkv._settings import Settings, default_socket_path
from gradkv._socket_owner import check_listener, check_private
from gradkv._version import OLDEST_PROTOCOL, PROTOCOL
from gradkv.v1 import gradkv_pb2 as pb

_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.25
_LONGEST_ATTEMPT = 3600.0  # gRPC takes a deadline that overflows for one in the past.
_ABSENT = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED


def open_channel(settings: Settings, liveness: float | None = None) -> Any:
    """A channel with a connection of its own. Given `liveness`, it drops a silent one."""
    options: dict[str, int | str] = {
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
    if (tls := settings.credentials.tls) is None:
        return grpc.insecure_channel(target, list(options.items()))
    if tls.name:  # The authority is the name that the daemon's certificate is checked against.
        options["grpc.default_authority"] = tls.name
    trust = grpc.ssl_channel_credentials(tls.ca, tls.key, tls.cert)
    return grpc.secure_channel(target, trust, list(options.items()))


def metadata(settings: Settings) -> list[tuple[str, str]]:
    headers = [("gradkv-protocol", f"{OLDEST_PROTOCOL}-{PROTOCOL}")]
    if token := settings.credentials.token:
        headers.append(("authorization", f"Bearer {token}"))
    return headers


def hello(channel: Any) -> Any:
    return channel.unary_unary(
        "/gradkv.v1.Store/Hello", response_deserializer=pb.HelloReply.FromString
    )


def await_daemon(settings: Settings, deadline: float, stop: threading.Event) -> tuple[Any, float]:
    """Returns a connected channel, and the daemon's liveness timeout. `stop` ends the wait."""
    pause, cause = _FIRST_PAUSE, ""
    while True:
        # A proxy hangs up too, until the daemon behind it starts. So this comes before the attempt.
        uses_tls = _refusals.is_hang_up(cause) and _uses_tls(settings, deadline, stop)
        with contextlib.ExitStack() as failure:
            # A new channel tries at once, where a used one backs off.
            channel = failure.enter_context(open_channel(settings))
            greeting = _greet(channel, settings, deadline, stop)
            if path := settings.socket_path:
                _check_owner(path, answered=greeting.code not in _ABSENT)
            if greeting.code == grpc.StatusCode.OK:
                failure.pop_all()
                return channel, greeting.liveness
        if greeting.code not in _ABSENT:
            raise _refusals.refused(settings, greeting.code, greeting.details)
        if uses_tls and _refusals.is_hang_up(greeting.details):
            raise _refusals.hung_up(settings, greeting.details)
        if greeting.code == grpc.StatusCode.UNAVAILABLE or not cause:
            cause = greeting.details
        if error := _refusals.failed_handshake(settings, cause):
            raise error
        stop.wait(max(0, min(pause, deadline - time.monotonic())))
        pause = min(2 * pause, _LONGEST_PAUSE)
        if time.monotonic() >= deadline or stop.is_set():
            raise _refusals.no_daemon(settings, cause)


@dataclasses.dataclass(frozen=True)
class _Greeting:
    """What came of a Hello. A traceback that held the call itself would keep it until the exit."""

    code: Any
    details: str
    liveness: float


def _greet(channel: Any, settings: Settings, deadline: float, stop: threading.Event) -> _Greeting:
    timeout = min(deadline - time.monotonic(), _LONGEST_ATTEMPT)
    call = hello(channel).future(b"", timeout=timeout, metadata=metadata(settings))
    while True:
        with contextlib.suppress(grpc.FutureTimeoutError):
            liveness = 0 if call.exception(_LONGEST_PAUSE) else call.result().liveness_seconds
            return _Greeting(call.code(), call.details() or "", liveness)
        if stop.is_set():
            channel.close()  # Which fails the call.


def _uses_tls(settings: Settings, deadline: float, stop: threading.Event) -> bool:
    """Tries TLS with no credentials, and sees whether a certificate comes back."""
    if settings.socket_path:
        return False
    tls = Tls(name=(settings.credentials.tls or Tls()).name)
    stranger = dataclasses.replace(settings, credentials=Credentials(tls=tls))
    with open_channel(stranger) as channel:
        greeting = _greet(channel, stranger, deadline, stop)
    return greeting.code not in _ABSENT or _refusals.saw_certificate(greeting.details)


def _check_owner(path: str, answered: bool) -> None:
    """Comes after an attempt, since the socket may have appeared during it."""
    if path == default_socket_path():
        check_private(os.path.dirname(path))
    check_listener(path, answered)
