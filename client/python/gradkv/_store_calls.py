"""The calls of a `Client` on keys and tables."""

from collections.abc import Iterable, Iterator
from typing import Any

from gradkv._arguments import Key
from gradkv._catalog import Catalog
from gradkv._connection import Connection
from gradkv._errors import FailedPreconditionError
from gradkv._future import Future
from gradkv._keys import Keys
from gradkv._loop import Call, blocking, with_future
from gradkv._optimizers import Optimizer
from gradkv._reads import Reads, Snapshot
from gradkv._rules import (
    Codec,
    Compression,
    Group,
    KeyInfo,
    Mode,
    Reduce,
    RowInit,
    push_options,
    row_init_of,
    update_rule,
)
from gradkv._tables import Tables
from gradkv._tensors import Tensor


class StoreCalls:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        catalog = self._catalog = Catalog(connection)
        self._keys = Keys(connection, catalog)
        self._reads = Reads(connection, catalog)
        self._tables = Tables(connection, catalog)

    @blocking
    def init(
        self,
        key: Key | Iterable[Key],
        value: Tensor,
        *,
        reduce: Reduce = "sum",
        optimizer: Optimizer | None = None,
        mode: Mode = "sync",
        staleness: int | None = None,
        compression: Codec | Compression | None = None,
        group: Group | None = None,
        timeout: float | None = None,
    ) -> Call[None]:
        """Creates a key with rank 0's value, or checks an existing one.

        Args:
          optimizer: takes a round's result as the gradient of one update. Without one, the result
            replaces the value, or in the async mode is added to it.
          mode: "sync" has rounds of one push from every worker. "async" applies each on arrival.
          staleness: for "async": a pull waits while a worker is more pushes than this behind.
          compression: how pushes travel between hosts.
          group: keys that are clipped, or skip an update, together.
        """
        rule = update_rule(reduce, optimizer, mode, staleness, compression)
        return self._keys.init(key, value, rule, group, timeout)

    init_async = with_future(init)

    def push(
        self,
        key: Key | Iterable[Key],
        x: Tensor,
        *,
        weight: float = 1,
        priority: int = 0,
        retry_id: int | None = None,
        timeout: float | None = None,
    ) -> Future[None]:
        """Contributes to the key's next round, and does not wait for it.

        A failure that nobody reads from the future is raised by the key's next `pull`, or else by
        `close`.

        Args:
          weight: for a mean. With 0 the data is not read.
          priority: between hosts, the data overtakes that of a lower one.
          retry_id: an asynchronous key ignores a push whose id it has lately seen, from anyone.
        """
        return self._keys.push(key, x, push_options(weight, priority, retry_id), timeout).start()

    @blocking
    def pull(
        self, key: Key | Iterable[Key], out: Tensor = None, *, timeout: float | None = None
    ) -> Call[Tensor]:
        """Returns one whole version of the key, which includes this worker's latest push.

        That is `out`, or else a new tensor: of the kind that this client gave to `init`, or NumPy.
        """
        return self._reads.pull(key, out, timeout)

    pull_async = with_future(pull)

    @blocking
    def push_pull(
        self,
        key: Key | Iterable[Key],
        x: Tensor,
        out: Tensor = None,
        *,
        weight: float = 1,
        priority: int = 0,
        retry_id: int | None = None,
        timeout: float | None = None,
    ) -> Call[Tensor]:
        """Pushes, and returns the value after that round: in `out`, which may be `x`, or anew."""
        return self._keys.push_pull(key, x, out, push_options(weight, priority, retry_id), timeout)

    push_pull_async = with_future(push_pull)

    @blocking
    def set_optimizer(self, key: Key | Iterable[Key], optimizer: Optimizer) -> Call[None]:
        """Applies from this worker's next push, and keeps the state. Workers must agree.

        In an elastic job it applies from the next step that commits, and the lowest rank's counts.
        """
        return self._keys.set_optimizer(key, optimizer)

    set_optimizer_async = with_future(set_optimizer)

    @blocking
    def snapshot(
        self,
        keys: Key | Iterable[Key] | None = None,
        newer_than: int | None = None,
        *,
        timeout: float | None = None,
    ) -> Call[Snapshot]:
        """Returns synchronous dense keys, by default all, as they were after the same round.

        With `newer_than`, it waits for a round after that one.
        """
        return self._reads.snapshot(keys, newer_than, timeout)

    snapshot_async = with_future(snapshot)

    @blocking
    def delete(self, key: Key | Iterable[Key], *, timeout: float | None = None) -> Call[None]:
        """Removes a key or a table. Every worker calls it."""
        self._needs_fixed_job("delete", "its keys last as long as it does")
        return self._keys.delete(key, timeout)

    delete_async = with_future(delete)

    @blocking
    def keys(self) -> Call[list[KeyInfo]]:
        """The job's keys and tables, in order of name."""
        return self._catalog.describe()

    keys_async = with_future(keys)

    @blocking
    def init_table(
        self,
        key: Key,
        width: int,
        dtype: Any = "float32",
        *,
        reduce: Reduce = "sum",
        optimizer: Optimizer | None = None,
        mode: Mode = "sync",
        init: RowInit | None = None,
        timeout: float | None = None,
    ) -> Call[None]:
        """Creates a table of rows with 64-bit ids, or checks an existing one.

        A row is stored from its first push on. Until then it reads as `init` says, or as zeros.
        """
        rule = update_rule(reduce, optimizer, mode)
        return self._tables.init(key, width, dtype, rule, row_init_of(init), timeout)

    init_table_async = with_future(init_table)

    def push_rows(
        self,
        key: Key,
        ids: Any,
        rows: Tensor,
        *,
        weight: float = 1,
        priority: int = 0,
        retry_id: int | None = None,
        timeout: float | None = None,
    ) -> Future[None]:
        """Pushes one row for each id. Rows with the same id are summed, and no others change.

        `ids` are integers in a list, an array or a tensor of any shape, and `rows` has the width as
        one more dimension. In a synchronous table, a worker with nothing to give pushes no ids.
        """
        options = push_options(weight, priority, retry_id)
        return self._tables.push(key, ids, rows, options, timeout).start()

    @blocking
    def pull_rows(self, key: Key, ids: Any, *, timeout: float | None = None) -> Call[Tensor]:
        """Returns the ids' rows: as a torch tensor if the ids are one, or the table's dtype was."""
        return self._tables.pull(key, ids, timeout)

    pull_rows_async = with_future(pull_rows)

    @blocking
    def delete_rows(self, key: Key, ids: Any, *, timeout: float | None = None) -> Call[None]:
        """Makes rows unseen again. In a synchronous table, every worker calls it with its own."""
        return self._tables.delete(key, ids, timeout)

    delete_rows_async = with_future(delete_rows)

    def export_rows(
        self, key: Key, *, timeout: float | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields the stored rows in up to 256 parts, each as int64 ids and their rows."""
        return self._tables.export(key, timeout)

    def _needs_fixed_job(self, call: str, advice: str) -> None:
        if self._connection.settings.elastic:
            raise FailedPreconditionError(f"an elastic job has no {call}; {advice}")
