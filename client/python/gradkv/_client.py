"""The calls of one worker."""

from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType, TracebackType
from typing import Any, TypeVar

from gradkv._arguments import Folder, Key, seconds_of
from gradkv._batches import Batches
from gradkv._bookmark import Bookmark
from gradkv._checkpoints import Checkpoints
from gradkv._collectives import Collectives
from gradkv._connection import Connection
from gradkv._credentials import CredentialFiles, File
from gradkv._errors import FailedPreconditionError, InvalidArgumentError
from gradkv._future import Future, in_background
from gradkv._loop import Call, blocking, with_future
from gradkv._passes import Dealer
from gradkv._plan import Deal, Tail, make_plan, next_step_of, refuse_in_steps
from gradkv._rules import Codec, Compression, Reduce
from gradkv._settings import elastic_options, resolve
from gradkv._stepper import Stepper
from gradkv._steps import Loops, Step, Steps
from gradkv._store_calls import StoreCalls
from gradkv._tensors import Tensor
from gradkv._worker_state import Dump, Restore
from gradkv.v1 import gradkv_pb2 as pb

T = TypeVar("T")


def connect(
    address: str | None = None,
    *,
    job: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    local_rank: int | None = None,
    reader: bool = False,
    keep: bool = False,
    token_file: File | None = None,
    tls_ca: File | None = None,
    tls_cert: File | None = None,
    tls_key: File | None = None,
    tls_name: str | None = None,
    timeout: float | None = None,
    elastic: bool = False,
    min_workers: int = 1,
    checkpoint: Folder | None = None,
    every: int | None = None,
) -> "Client":
    """Waits for the daemon to answer and for all ranks to join, or an elastic job to take it in.

    Args:
      address: unix:PATH or HOST:PORT. Else GRADKV_ADDRESS, else this user's daemon on this host.
      job: else GRADKV_JOB, else "default".
      rank: else RANK or SLURM_PROCID. With no rank and no world size, the job has one worker.
      world_size: else WORLD_SIZE or SLURM_NTASKS.
      local_rank: else LOCAL_RANK or SLURM_LOCALID, through CUDA_VISIBLE_DEVICES.
      reader: have no rank. Nobody waits for a reader. It can read keys, and in a job with `keep`
        also create and change asynchronous ones.
      keep: keep the job's keys after its last worker closes, until `gradkv drop`.
      token_file: else GRADKV_TOKEN_FILE. Only for TCP, like the next four, which each turn on TLS.
      tls_ca: else GRADKV_TLS_CA. A PEM file of who signed the daemon's certificate.
      tls_cert: else GRADKV_TLS_CERT. A PEM file of this client's certificate, for mutual TLS.
      tls_key: else GRADKV_TLS_KEY. A PEM file of its private key.
      tls_name: else GRADKV_TLS_NAME, else the address's host. A name in the daemon's certificate.
      timeout: in seconds. Else GRADKV_CONNECT_TIMEOUT, else 60. An elastic worker has as long
        again each time that it has to rejoin.
      elastic: workers and daemons may come and go. The job must be named, and trains in `steps`.
        `rank` and `world_size` do not count.
      min_workers: an elastic job begins with this many, and pauses with fewer.
      checkpoint: a folder as for `save`, which an elastic job restores when it is created, and
        writes when a loop of steps is over.
      every: also write the checkpoint after every so many steps.
    """
    options = elastic_options(elastic, min_workers, checkpoint, every)
    credentials = CredentialFiles(token_file, tls_ca, tls_cert, tls_key, tls_name)
    settings = resolve(
        address, job, rank, world_size, local_rank, reader, keep, credentials, timeout, options
    )
    return Client(Connection(settings))


connect_async = in_background(connect)


class Client(StoreCalls):
    """One worker of a job, made by `connect`. Safe from several threads.

    A tensor is a NumPy array or scalar, a Python number or a torch tensor, and results are of the
    kind that was given. In place of a key and a tensor, a call takes a list of each, and then
    returns a list. A `timeout` is how many seconds the call may wait for other workers; by default
    it is the daemon's progress timeout.

    Pushes and the `_async` forms wait only for this worker's previous round of the same key or
    name, and raise at once what they find wrong before sending. When they return they have copied
    an ordinary input. Outputs and `empty()` memory are lent until the future is done.

    A call on a CUDA tensor comes after the work on torch's current stream, and once its future is
    done, its output is safe to use on that stream.
    """

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._checkpoints = Checkpoints(connection, self._catalog)
        self._collectives = Collectives(connection)
        self._dealer = Dealer(connection, self._collectives)
        self._stepper = Stepper(connection, self._catalog.lanes)
        self._loops = Loops(self._stepper)

    @property
    def rank(self) -> int:
        """From 0. A reader has -1. In an elastic job it is that of the latest step, or else 0."""
        return self._stepper.place.rank

    @property
    def world_size(self) -> int:
        """A reader has 0. In an elastic job it is that of the latest step, or else 1."""
        return self._stepper.place.world_size

    @property
    def is_leader(self) -> bool:
        """Whether this is rank 0. An elastic job says so with each step, and at a loop's end."""
        return self._stepper.place.is_leader

    @property
    def elastic(self) -> bool:
        return self._connection.settings.elastic is not None

    @property
    def seconds_waited(self) -> float:
        """How long calls on this client, and `result()` of its futures, have blocked so far."""
        return self._connection.loop.waits.seconds

    @blocking
    def all_reduce(
        self,
        name: Key,
        x: T,
        *,
        reduce: Reduce = "sum",
        weight: float = 1,
        priority: int = 0,
        compression: Codec | Compression | None = None,
        timeout: float | None = None,
    ) -> Call[T]:
        """Reduces all workers' `x` in place, and returns it. Needs no `init` and stores nothing.

        For a scalar or a read-only array it returns a new one. A total weight of 0 gives zeros.
        """
        return self._collectives.all_reduce(name, x, reduce, weight, priority, compression, timeout)

    all_reduce_async = with_future(all_reduce)

    @blocking
    def barrier(self, *, name: Key = "barrier", timeout: float | None = None) -> Call[None]:
        """Waits until every worker has called it."""
        return self._collectives.barrier(name, timeout)

    barrier_async = with_future(barrier)

    @blocking
    def broadcast(
        self,
        x: Tensor = None,
        root: int = 0,
        *,
        name: Key = "broadcast",
        timeout: float | None = None,
    ) -> Call[Tensor]:
        """Returns a copy of the root's `x`. Another rank's `x` only chooses the kind of result."""
        self._needs_fixed_job("broadcast", "use share_state, or all_reduce in a step")
        return self._collectives.broadcast(name, x, root, timeout)

    broadcast_async = with_future(broadcast)

    @blocking
    def gather(
        self, x: Tensor, root: int = 0, *, name: Key = "gather", timeout: float | None = None
    ) -> Call[list[Tensor]]:
        """Returns every rank's `x` to the root, and [] to the others. Shapes may differ."""
        self._needs_fixed_job("gather", "use all_reduce in a step")
        return self._collectives.gather(name, x, root, timeout)

    gather_async = with_future(gather)

    @blocking
    def empty(
        self, shape: int | Sequence[int], dtype: Any = "float32", device: Any = None
    ) -> Call[Tensor]:
        """Returns zeros in memory that the daemon maps too, so its contiguous parts need no copy.

        A torch dtype or a CUDA device gives a torch tensor, and anything else a NumPy array. The
        memory is freed with its last view, and stays valid after `close`.
        """
        return self._connection.empty(shape, dtype, device)

    empty_async = with_future(empty)

    def batches(
        self,
        name: Key,
        *,
        size: int | None = None,
        global_batch: int | None = None,
        batch_sizes: Sequence[int] | None = None,
        seed: int = 0,
        epochs: int | EllipsisType | None = ...,
        shuffle: bool = True,
        tail: Tail = "pad",
        deal: Deal = "strided",
        balance: bool = False,
        max_batch_sizes: int | Sequence[int] | None = None,
        root: int | None = None,
        order: Callable[[int], Any] | None = None,
        load: Callable[[Any], Any] | None = None,
        timeout: float | None = None,
        resumable: bool = True,
        max_batch_size: int | Sequence[int] | None = None,
    ) -> Batches:
        """Returns this rank's part of each global batch. All ranks give the same options.

        Args:
          name: tells this series of batches from the job's others.
          size: samples in an epoch.
          global_batch: samples in a step, over all ranks.
          batch_sizes: one per rank, in place of an even split of the global batch.
          seed: with the epoch, it fixes the order.
          epochs: how many a loop runs through, which a restored position counts towards. None is
            endless. By default a loop runs to the end of whichever epoch it starts in.
          shuffle: False deals the samples in sequence.
          tail: what becomes of an epoch's last batch if it is short.
          deal: which samples of the order go to which rank.
          balance: split each global batch in proportion to the ranks' paces.
          max_batch_sizes: for `balance`: one cap for all, or one per rank.
          root: makes the call collective. Only this rank's `size`, `order` and `load` count.
          order: given an epoch, returns its `size` indices.
          load: given a global batch's indices, returns an array, or a tuple or dict of arrays, with
            one row per index. Each rank gets its own rows as `batch.arrays`.
          timeout: for the root to come.
          resumable: False keeps the position out of `save` and `load`, as for an evaluation.
          max_batch_size: another name for `max_batch_sizes`.
        """
        self._needs_fixed_job("batches", "use steps")
        if max_batch_size is not None and max_batch_sizes is not None:
            raise InvalidArgumentError("max_batch_size is another name for max_batch_sizes")
        caps = max_batch_size if max_batch_sizes is None else max_batch_sizes
        plan = make_plan(global_batch, batch_sizes, seed, shuffle, tail, deal, balance, caps)
        series = self._dealer.open(name, plan, size, root, order, load, timeout)
        bookmark = self._checkpoints.bookmark(series.name) if resumable else Bookmark()
        return Batches(series, epochs, bookmark)

    batches_async = in_background(batches)

    def steps(
        self,
        name: Key,
        *,
        size: int | None = None,
        global_batch: int | None = None,
        seed: int = 0,
        epochs: int | None = None,
        first_epoch: int = 0,
        shuffle: bool = True,
        max_batch: int | None = None,
        ahead: int = 0,
        timeout: float | None = None,
        **options_of_batches: object,
    ) -> Iterable[Step]:
        """Gives this worker's part of an elastic job's steps. Commit each before the next.

        The job keeps one position for each name, and a loop goes on from there. Leaving a loop
        before the commit fails that step for all workers.

        Args:
          size: samples in an epoch.
          global_batch: samples in a step, over all workers.
          seed: with the epoch, it fixes the order.
          epochs: the first epoch that is not dealt. None is endless.
          first_epoch: a position before this epoch moves up to it.
          shuffle: False deals the samples in sequence.
          max_batch: the most samples in one of this worker's micro-batches.
          ahead: how many of the following steps' indices each step tells, up to 16.
          timeout: for each step to be dealt, as when the job has too few workers.
          options_of_batches: are refused, since they depend on the number of workers.
        """
        self._needs_elastic_job("steps", "batches")
        refuse_in_steps(options_of_batches)
        next_step = next_step_of(
            name, size, global_batch, seed, epochs, first_epoch, shuffle, max_batch, ahead
        )
        request = pb.Request(timeout_seconds=seconds_of(timeout), next_step=next_step)
        return Steps(self._loops, request)

    def share_state(self, dump: Dump, restore: Restore) -> None:
        """Declares state that is the same on all workers of an elastic job, before the first step.

        Between two steps, a loop calls the leader's `dump` when a newcomer or a checkpoint needs
        the bytes, and a newcomer's `restore` with them. Calling this again replaces both.
        """
        self._needs_elastic_job("share_state", "broadcast")
        self._loops.share_state(dump, restore)

    @blocking
    def save(self, folder: Folder, *, timeout: float | None = None) -> Call[None]:
        """Writes a checkpoint of all keys and tables. Every worker calls it.

        It holds the position after the last batch that each name's `batches` gave. The folder is
        relative to the daemon's --data-dir, or an absolute path in it.
        """
        self._needs_fixed_job("save", "give connect a checkpoint")
        return self._checkpoints.save(folder, timeout)

    save_async = with_future(save)

    @blocking
    def load(self, folder: Folder, *, timeout: float | None = None) -> Call[None]:
        """Restores a checkpoint, and creates the keys that are missing. Every worker calls it.

        Each name's `batches` go on from the saved position, whether they exist or are made next.
        Leave them alone until the load is done.
        """
        self._needs_fixed_job("load", "give connect a checkpoint")
        return self._checkpoints.load(folder, timeout)

    load_async = with_future(load)

    @blocking
    def leave(self) -> Call[None]:
        """Lets the job go on without this worker, which can still pull and must still close."""
        return self._catalog.leave()

    leave_async = with_future(leave)

    def close(self) -> None:
        """Waits for calls and callbacks. Raises the job's failure, or the first that nobody saw.

        Closing again, or in a forked child, does nothing.
        """
        self._connection.close()

    def close_async(self) -> Future[None]:
        return self._connection.close_async()

    def __enter__(self) -> "Client":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Closes. After an exception it drops the connection instead, so this worker is lost."""
        succeeded = isinstance(error, SystemExit) and error.code in (None, 0)
        try:
            if error is None or succeeded or isinstance(error, GeneratorExit):
                self.close()
        finally:
            self._connection.drop()

    def _needs_elastic_job(self, call: str, other: str) -> None:
        if not self.elastic:
            raise FailedPreconditionError(
                f"{call} is for the workers of an elastic job; connect with elastic=True, or use "
                f"{other}"
            )
