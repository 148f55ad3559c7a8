"""The Python client of gradkv, a parameter server for data-parallel training.

Start with `connect`. Importing this package does not import torch.
"""

from gradkv import _fork  # noqa: F401 (It must run before grpc is imported.)
from gradkv._batches import Batch, Batches
from gradkv._client import Client, connect, connect_async
from gradkv._errors import (
    AbortedError,
    AlreadyExistsError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from gradkv._future import Future
from gradkv._optimizers import Adagrad, Adam, AdamW, Optimizer, Sgd
from gradkv._reads import Snapshot
from gradkv._rules import Compression, Group, KeyInfo, RowInit
from gradkv._steps import GroupUpdate, Step
from gradkv._tensors import bfloat16
from gradkv._version import __version__

__all__ = [
    "AbortedError",
    "Adagrad",
    "Adam",
    "AdamW",
    "AlreadyExistsError",
    "Batch",
    "Batches",
    "Client",
    "Compression",
    "DataLossError",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "Future",
    "Group",
    "GroupUpdate",
    "InvalidArgumentError",
    "KeyInfo",
    "NotFoundError",
    "Optimizer",
    "OutOfRangeError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "RowInit",
    "Sgd",
    "Snapshot",
    "Step",
    "UnauthenticatedError",
    "UnavailableError",
    "__version__",
    "bfloat16",
    "connect",
    "connect_async",
]
