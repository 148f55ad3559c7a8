"""One exception class for each status that a call can fail with."""


class Error(Exception):
    """The base of all of gradkv's failures."""


class InvalidArgumentError(Error, ValueError):
    """The call is malformed, or does not fit its key. It changed nothing."""


class DeadlineExceededError(Error):
    """A live worker did not come in time."""


class NotFoundError(Error, LookupError):
    """There is no such key, table or checkpoint."""


class AlreadyExistsError(Error):
    """Another worker has this rank."""


class PermissionDeniedError(Error):
    """The token is the read-only one, or the daemon's socket is another user's."""


class ResourceExhaustedError(Error):
    """One of the daemon's limits, its disk, or a limit of this process is used up."""


class FailedPreconditionError(Error):
    """The call does not suit the job or the step, or the client is a reader, closed or forked."""


class AbortedError(Error):
    """The workers' calls differ, or a worker that was needed closed or failed."""


class OutOfRangeError(Error):
    """The job has ended, so the newer snapshot that was asked for will never come."""


class UnavailableError(Error):
    """A worker or a daemon was lost, or no daemon answered."""


class SessionLostError(UnavailableError):
    """An elastic worker has to join again. This one stays inside the client."""


class DataLossError(Error):
    """The job failed while the key was being updated, or a checkpoint is damaged."""


class UnauthenticatedError(Error):
    """The client's token or TLS settings do not fit the daemon's."""


_BY_GRPC_CODE: dict[int, type[Error]] = {
    3: InvalidArgumentError,
    4: DeadlineExceededError,
    5: NotFoundError,
    6: AlreadyExistsError,
    7: PermissionDeniedError,
    8: ResourceExhaustedError,
    9: FailedPreconditionError,
    10: AbortedError,
    11: OutOfRangeError,
    14: UnavailableError,
    15: DataLossError,
    16: UnauthenticatedError,
}


def from_status(code: int, message: str) -> Error:
    return _BY_GRPC_CODE.get(code, Error)(message)


def within(what: str, error: Error) -> Error:
    """The same kind of error, saying which call it befell."""
    return type(error)(f"{what}: {error}")
