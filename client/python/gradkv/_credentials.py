"""What lets a client in on TCP, and whom it trusts. No error and no repr quotes a secret."""

import dataclasses
import os
import re
import ssl
from typing import NoReturn, TypeAlias

from gradkv._arguments import refusal
from gradkv._errors import InvalidArgumentError

File: TypeAlias = str | os.PathLike[str]

_LONGEST_TOKEN = 1024
_LONGEST_PEM_FILE = 4 << 20


@dataclasses.dataclass(frozen=True)
class Tls:
    """PEM text. Without `ca`, the daemon's certificate is checked against gRPC's default roots."""

    ca: bytes | None = dataclasses.field(default=None, repr=False)
    cert: bytes | None = dataclasses.field(default=None, repr=False)
    key: bytes | None = dataclasses.field(default=None, repr=False)
    name: str | None = None  # That the daemon's certificate must have. By default, its host.


@dataclasses.dataclass(frozen=True)
class Credentials:
    token: str | None = dataclasses.field(default=None, repr=False)
    tls: Tls | None = None


@dataclasses.dataclass(frozen=True, repr=False)
class CredentialFiles:
    """As they were given to `connect`. What is left out comes from the environment."""

    token_file: File | None
    tls_ca: File | None
    tls_cert: File | None
    tls_key: File | None
    tls_name: str | None

    def read(self) -> Credentials:
        token_file = _path("token_file", self.token_file)
        ca, cert = _path("tls_ca", self.tls_ca), _path("tls_cert", self.tls_cert)
        key = _path("tls_key", self.tls_key)
        name = self.tls_name or os.environ.get("GRADKV_TLS_NAME") or None
        return Credentials(
            _read_token(token_file) if token_file else None,
            _read_tls(ca, cert, key, name) if ca or cert or key or name else None,
        )


def _path(option: str, given: File | None) -> str | None:
    variable = f"GRADKV_{option.upper()}"
    source, path = (option, given) if given else (variable, os.environ.get(variable))
    if not path:
        return None
    if not isinstance(path, str | os.PathLike) or "-----BEGIN" in str(path):
        raise InvalidArgumentError(f"{source} must be the path of a file, not what is in it")
    return os.fspath(path)


def _read_token(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            token = file.read(2 * _LONGEST_TOKEN).strip()
    except OSError as error:
        like_a_token = re.fullmatch("[^./]{16,}", path)
        name = "(give its path, not the token itself)" if like_a_token else path
        raise InvalidArgumentError(f"cannot read the token file {name}: {error.strerror}") from None
    if not (0 < len(token) <= _LONGEST_TOKEN and token.isascii() and token.isprintable()):
        raise InvalidArgumentError(
            f"the token file {path} must hold one line of 1 to {_LONGEST_TOKEN} ASCII characters"
        )
    return token


def _read_tls(ca: str | None, cert: str | None, key: str | None, name: str | None) -> Tls:
    """Has the ssl module try the files, since gRPC would only log what is wrong with them."""
    if name is not None and not (isinstance(name, str) and re.fullmatch("[!-~]+", name)):
        raise refusal("tls_name", name, "a host's name or IP address")
    if bool(cert) != bool(key):
        raise InvalidArgumentError(
            "a TLS certificate needs its key; set GRADKV_TLS_KEY or tls_key"
            if cert
            else "a TLS key needs its certificate; set GRADKV_TLS_CERT or tls_cert"
        )
    tls = Tls(
        _read_certificates(ca) if ca else None,
        _read_certificates(cert) if cert else None,
        _read_pem(key, "PRIVATE KEY").encode() if key else None,
        name,
    )
    if cert and key:
        _check_pair(cert, key)
    return tls


def _read_pem(path: str, kind: str) -> str:
    """`kind` is how the name in a block's first and last line ends."""
    try:
        # Only comments and byte-order marks are not ASCII, and PyPI's gRPC refuses such a mark.
        with open(path, encoding="ascii", errors="ignore") as file:
            text = file.read(_LONGEST_PEM_FILE + 1)
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > _LONGEST_PEM_FILE:
        raise InvalidArgumentError(
            f"{path} has over {_LONGEST_PEM_FILE >> 20} MiB, too much for a PEM file"
        )
    if text.count(f" {kind}-----") < 2:
        raise InvalidArgumentError(f"{path} has no whole {kind.lower()} in PEM format")
    return text


def _read_certificates(path: str) -> bytes:
    text = _read_pem(path, "CERTIFICATE")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except ssl.SSLError:
        raise InvalidArgumentError(f"a TLS certificate in {path} is damaged") from None
    return text.encode()


def _check_pair(cert: str, key: str) -> None:
    def password() -> NoReturn:
        raise InvalidArgumentError(f"{key} is encrypted; `openssl pkey` writes a copy that is not")

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(cert, key, password)
    except ssl.SSLError as error:
        raise InvalidArgumentError(
            f"the TLS key in {key} is damaged, or is not that of the certificate in {cert} "
            f"({error.strerror})"
        ) from None
