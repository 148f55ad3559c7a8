"""The arguments of `connect`, completed from the environment."""

import dataclasses
import os
import re

from gradkv._arguments import Folder, name_of, path_of, refusal, seconds_of, whole_number
from gradkv._credentials import CredentialFiles, Credentials
from gradkv._errors import InvalidArgumentError
from gradkv.v1 import gradkv_pb2 as pb

_DEFAULT_SOCKET = "/tmp/gradkv-{user}/daemon.sock"
_DEFAULT_TIMEOUT = 60.0
_LARGEST_WORLD = 65536
_LONGEST_PATH = 104  # With ".fd" and a zero, it fills sockaddr_un.


@dataclasses.dataclass(frozen=True)
class Settings:
    address: str
    socket_path: str | None
    credentials: Credentials  # None of them on a Unix socket.
    job: str
    rank: int  # -1 for a reader. An elastic worker is rank 0 of 1 until its first step.
    world_size: int
    local_rank: int | None
    keep: bool
    timeout: float
    elastic: pb.Elastic | None


def resolve(
    address: str | None,
    job: str | None,
    rank: int | None,
    world_size: int | None,
    local_rank: int | None,
    reader: bool,
    keep: bool,
    credentials: CredentialFiles,
    timeout: float | None,
    elastic: pb.Elastic | None,
) -> Settings:
    address = address or os.environ.get("GRADKV_ADDRESS") or f"unix:{default_socket_path()}"
    socket_path = _socket_path(address)
    if reader and (rank, world_size, local_rank) != (None, None, None):
        raise InvalidArgumentError("a reader has no rank and no world size")
    if elastic:
        _check_elastic(job, reader, keep)
        ranks = 0, 1, _local_rank(local_rank)
    else:
        ranks = (-1, 0, None) if reader else _ranks(rank, world_size, local_rank)
    if job is None:
        job = os.environ.get("GRADKV_JOB") or "default"
    return Settings(
        address,
        socket_path,
        Credentials() if socket_path else credentials.read(),
        name_of("job", job),
        *ranks,
        bool(keep),
        seconds_of(timeout) or _timeout_from_environment(),
        elastic,
    )


def elastic_options(
    elastic: bool, min_workers: int, checkpoint: Folder | None, every: int | None
) -> pb.Elastic | None:
    if not elastic:
        if (min_workers, checkpoint, every) != (1, None, None):
            raise InvalidArgumentError("min_workers, checkpoint and every need elastic=True")
        return None
    options = pb.Elastic(min_workers=whole_number("min_workers", min_workers, 1, _LARGEST_WORLD))
    if checkpoint is not None:
        options.checkpoint = path_of("checkpoint", checkpoint)
        if not options.checkpoint:
            raise refusal("checkpoint", checkpoint, "a folder or None")
    if every is not None:
        if checkpoint is None:
            raise InvalidArgumentError("every needs checkpoint, the folder to write to")
        options.every = whole_number("every", every, 1)
    return options


def _check_elastic(job: str | None, reader: bool, keep: bool) -> None:
    if job is None and not os.environ.get("GRADKV_JOB"):
        raise InvalidArgumentError(
            "an elastic job needs a name, so that no stranger joins it; set job or GRADKV_JOB"
        )
    if reader:
        raise InvalidArgumentError("a reader is no worker; it reads an elastic job without elastic")
    if keep:
        raise InvalidArgumentError("an elastic job cannot have keep; give it a checkpoint instead")


def default_socket_path() -> str:
    return _DEFAULT_SOCKET.format(user=os.geteuid())


def _socket_path(address: object) -> str | None:
    text = address if isinstance(address, str) else ""
    if unix := re.fullmatch(r"unix:(?://(?=/))?(.+)", text):
        if len(os.fsencode(unix[1])) > _LONGEST_PATH:
            raise refusal("address", address, f"a path of at most {_LONGEST_PATH} bytes")
        return unix[1]
    tcp = re.fullmatch(r"(?:\[[^/ ]+\]|[^/ :\[\]]+):([0-9]{1,5})", text)
    if not tcp or int(tcp[1]) > 65535:
        raise InvalidArgumentError(f"the address {address!r} is neither HOST:PORT nor unix:PATH")
    return None


def _number(value: object, least: int, source: str, *variables: str) -> tuple[int | None, str]:
    """Returns the number, if there is one, and SOURCE=NUMBER for errors."""
    for variable in variables:
        if value is None and (text := os.environ.get(variable, "").strip()):
            value, source = int(text) if text.isdecimal() else text, variable
    number = None if value is None else whole_number(source, value, least, _LARGEST_WORLD)
    return number, f"{source}={number}"


def _local_rank(given: int | None) -> int | None:
    """A launcher counts the GPUs that the process sees, and the daemon counts the host's."""
    local_rank, _ = _number(given, 0, "local_rank", "LOCAL_RANK", "SLURM_LOCALID")
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
    if given is None and gpus and all(re.fullmatch("[0-9]{1,9}", gpu) for gpu in gpus):
        return int(gpus[(local_rank or 0) % len(gpus)])
    return local_rank


def _ranks(
    rank: int | None, world_size: int | None, local_rank: int | None
) -> tuple[int, int, int | None]:
    rank, rank_source = _number(rank, 0, "rank", "RANK", "SLURM_PROCID")
    world_size, world_source = _number(world_size, 1, "world_size", "WORLD_SIZE", "SLURM_NTASKS")
    local_rank = _local_rank(local_rank)
    if rank is None:
        if world_size not in (None, 1):
            raise InvalidArgumentError(f"{world_source} needs a rank; set RANK or rank")
        return 0, 1, local_rank
    if world_size is None:
        raise InvalidArgumentError(
            f"{rank_source} needs a world size; set WORLD_SIZE or world_size"
        )
    if rank >= world_size:
        raise InvalidArgumentError(f"{rank_source} must be below {world_source}; ranks start at 0")
    return rank, world_size, local_rank


def _timeout_from_environment() -> float:
    variable = "GRADKV_CONNECT_TIMEOUT"
    text = os.environ.get(variable)
    try:
        return seconds_of(float(text)) if text else _DEFAULT_TIMEOUT
    except ValueError:
        raise refusal(variable, text, "a number of seconds above 0") from None
