"""Why a client did not get to its daemon, and what to change.

gRPC calls every failed connection UNAVAILABLE, and tells the causes apart only in words. These
are the same with OpenSSL and BoringSSL, but for case and underscores.
"""

import re
from typing import Any

import grpc

from gradkv._errors import Error, UnauthenticatedError, UnavailableError, from_status
from gradkv._settings import Settings, default_socket_path

_SET_CERTIFICATE = "set GRADKV_TLS_CERT and GRADKV_TLS_KEY, or tls_cert and tls_key"
_UNTRUSTED = re.compile("certificate.verify.failed(?:: ([^:]+))?", re.IGNORECASE)
_WRONG_NAME = re.compile("hostname verification|is not in peer certificate", re.IGNORECASE)
_NO_TLS = re.compile("wrong.version.number", re.IGNORECASE)


def refused(settings: Settings, code: Any, details: str) -> Error:
    """For an RPC that the daemon itself has ended."""
    if code != grpc.StatusCode.UNAUTHENTICATED:
        message = f"the daemon at {settings.address} refused this client: {details}"
        return from_status(code.value[0], message)
    if "certificate" in details:
        return _the_daemon(settings, f"needs a client certificate ({details}); {_SET_CERTIFICATE}")
    return _the_daemon(
        settings,
        f"{'refused the token' if settings.credentials.token else 'needs a token'}; set "
        "GRADKV_TOKEN_FILE or token_file to a copy of the daemon's --token-file",
    )


def failed_handshake(settings: Settings, cause: str) -> Error | None:
    """None unless this client has broken off a TLS handshake, as it would again."""
    tls = settings.credentials.tls
    if tls is None:
        return None
    if untrusted := _UNTRUSTED.search(cause):
        return _the_daemon(
            settings,
            f"has a certificate that is not trusted ({untrusted[1] or untrusted[0]}); it must be "
            "valid today, and signed by the authority in GRADKV_TLS_CA or tls_ca",
        )
    if _WRONG_NAME.search(cause):
        return _the_daemon(
            settings,
            f"has a certificate that is not for {tls.name or settings.address.rpartition(':')[0]}; "
            "set GRADKV_TLS_NAME or tls_name to a name in it",
        )
    if _NO_TLS.search(cause):
        return _the_daemon(
            settings,
            "does not use TLS; start it with --tls-cert and --tls-key, or leave out this client's "
            "GRADKV_TLS_* and tls_* settings",
        )
    return None


def saw_certificate(cause: str) -> bool:
    return bool(_UNTRUSTED.search(cause) or _WRONG_NAME.search(cause))


def is_hang_up(cause: str) -> bool:
    """Whether something took the connection, and closed it before any RPC."""
    return "failed to connect to all addresses" in cause and "to remote host" not in cause


def hung_up(settings: Settings, cause: str) -> Error:
    """For a daemon that is known to use TLS, and hangs up on this client."""
    if settings.credentials.tls is None:
        return _the_daemon(
            settings,
            "uses TLS; set GRADKV_TLS_CA or tls_ca to the authority that signed its certificate",
        )
    if settings.credentials.tls.cert is None:
        return _the_daemon(settings, f"needs a client certificate ({cause}); {_SET_CERTIFICATE}")
    return _the_daemon(
        settings,
        f"refused the certificate in GRADKV_TLS_CERT or tls_cert ({cause}); it must be valid "
        "today, allow client authentication, and be signed by the daemon's --tls-ca",
    )


def no_daemon(settings: Settings, cause: str) -> Error:
    flags = ""
    if settings.socket_path is None:
        flags = f" --listen {settings.address} --token-file FILE"
    elif settings.socket_path != default_socket_path():
        flags = f" --socket {settings.socket_path}"
    return UnavailableError(
        f"no daemon answered at {settings.address} in {settings.timeout:g} s ({cause}); start one "
        f"with `gradkv serve{flags}`, or run this program under `gradkv launch`"
    )


def _the_daemon(settings: Settings, trouble: str) -> Error:
    return UnauthenticatedError(f"the daemon at {settings.address} {trouble}")
