"""The calls on tables of rows."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from gradkv._answers import Answer
from gradkv._arguments import Key, describe, is_list, name_of, seconds_of, whole_number
from gradkv._catalog import Catalog
from gradkv._connection import Connection
from gradkv._errors import InvalidArgumentError
from gradkv._lanes import Lane, Round
from gradkv._loop import Call
from gradkv._operands import Operand, Source, kind_of, operand
from gradkv._tensors import Array, Spec, Tensor, as_array, dtype_and_kind, is_torch
from gradkv._transfer import Transfer, new_tensors
from gradkv.v1 import gradkv_pb2 as pb

T = TypeVar("T")

_PARTS = 256


class _IdsAndRows(Source):
    def __init__(self, ids: Operand, rows: Operand) -> None:
        self._ids = ids
        self._rows = rows
        self.nbytes = ids.nbytes + rows.nbytes

    def copy_to(self, memory: Array) -> None:
        self._ids.copy_to(memory)
        self._rows.copy_to(memory[self._ids.nbytes :])


class Tables:
    """Checks arguments on the caller's thread, and leaves all else to the loop's."""

    def __init__(self, connection: Connection, catalog: Catalog) -> None:
        self._loop = connection.loop
        self._line = connection.line
        self._catalog = catalog

    def init(
        self,
        key: Key,
        width: int,
        dtype: Any,
        rule: pb.UpdateRule,
        init: pb.RowInit,
        timeout: float | None,
    ) -> Call[None]:
        name = name_of("a key", key)
        element, kind = dtype_and_kind(describe("init_table", name), dtype)
        row = Spec(element, (whole_number("width", width, 1),))
        request = pb.Request(
            timeout_seconds=seconds_of(timeout),
            tensor=row.wire,
            init_table=pb.InitTable(key=name, rule=rule, init=init),
        )

        def learn(round: Round, _: Answer) -> None:
            round.lane.learn(row, kind, is_table=True)
            round.lane.learn_rule(rule)

        async def work(call: Call[None]) -> None:
            lanes = self._catalog.lanes
            await lanes.run(call, [Round(lanes[name], "init_table", request)], learn)

        return Call(self._loop, describe("init_table", name), work)

    def push(
        self, key: Key, ids: Any, rows: Tensor, options: pb.Push, timeout: float | None
    ) -> Call[None]:
        options.key = name_of("a key", key)
        what = describe("push_rows", options.key)
        given = _ids(what, ids)
        if not given.nbytes and _is_empty(rows):
            return self._change(options.key, pb.Request(push_rows=options), None, timeout)
        values = operand(what, rows)
        shape = values.spec.shape
        if not shape or shape[:-1] != given.spec.shape:
            raise InvalidArgumentError(
                f"{what}: rows must have the shape of ids, {list(given.spec.shape)}, with the "
                f"width as one more dimension, but are {values.spec}"
            )
        flat = Spec(values.spec.dtype, (given.nbytes // 8, shape[-1]))
        transfer = Transfer(flat, _IdsAndRows(given, values) if options.weight else None, None)
        return self._change(options.key, pb.Request(push_rows=options), transfer, timeout)

    def delete(self, key: Key, ids: Any, timeout: float | None) -> Call[None]:
        name = name_of("a key", key)
        given = _ids(describe("delete_rows", name), ids)
        request = pb.Request(delete_rows={"key": name})
        return self._change(name, request, Transfer(given.spec, given, None), timeout)

    def pull(self, key: Key, ids: Any, timeout: float | None) -> Call[Tensor]:
        name = name_of("a key", key)
        what = describe("pull_rows", name)
        given, kind = _ids(what, ids), kind_of(what, ids) if is_torch(ids) else None
        request = pb.Request(tensor=given.spec.wire, pull_rows={"key": name})

        def read(answer: Answer, lane: Lane) -> Tensor:
            return new_tensors(answer, kind or lane.kind)[0]

        return self._read(name, request, given.tobytes(), timeout, read)

    def export(self, key: Key, timeout: float | None) -> Iterator[tuple[Tensor, Tensor]]:
        """Asks for the first part at once, so that a wrong key fails where it is named."""
        name = name_of("a key", key)

        def fetch(part: int) -> list[Tensor]:
            request = pb.Request(export_rows={"key": name, "part": part})
            return self._read(
                name, request, b"", timeout, lambda answer, lane: new_tensors(answer, lane.kind)
            ).wait()

        def parts(first: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
            for part in range(_PARTS):
                ids, rows = fetch(part) if part else first
                first = []
                if len(ids):
                    yield ids, rows

        return parts(fetch(0))

    def _change(
        self, name: str, request: pb.Request, transfer: Transfer | None, timeout: float | None
    ) -> Call[None]:
        """With no transfer, it sends no rows, in the table's own dtype and width."""
        request.timeout_seconds = seconds_of(timeout)
        verb = str(request.WhichOneof("call"))

        async def check(rounds: Sequence[Round]) -> None:
            await self._catalog.check(rounds)
            if transfer is None and (row := rounds[0].lane.spec):
                request.tensor.CopyFrom(Spec(row.dtype, (0, *row.shape)).wire)

        async def work(call: Call[None]) -> None:
            lanes = self._catalog.lanes
            round = Round(lanes[name], verb, request, transfer)
            await lanes.run(call, [round], lambda *_: None, check)

        return Call(self._loop, describe(verb, name), work)

    def _read(
        self,
        name: str,
        request: pb.Request,
        data: bytes,
        timeout: float | None,
        read: Callable[[Answer, Lane], T],
    ) -> Call[T]:
        request.timeout_seconds = seconds_of(timeout)
        what = describe(str(request.WhichOneof("call")), name)

        async def work(call: Call[T]) -> T:
            [lane] = await self._catalog.settled([name])
            answer = await self._line.ask(call, request, data)
            lane.raise_unseen_refusal(what)
            return read(answer, lane)

        return Call(self._loop, what, work)


def _is_empty(rows: Tensor) -> bool:
    return not rows if isinstance(rows, list | tuple) else 0 in getattr(rows, "shape", ())


def _ids(what: str, ids: Any) -> Operand:
    return operand(what, id_array(what, ids))


def id_array(what: str, ids: Any) -> Array:
    """As int64. Unsigned ids keep their bits, so any 64-bit hash is an id."""
    if isinstance(ids, np.ndarray | np.generic) or is_torch(ids):
        array = as_array(what, ids)[0]
    else:
        array = _from_python(what, list(ids) if is_list(ids) else ids)
    if array.size and array.dtype.kind not in "iu":
        raise InvalidArgumentError(f"{what}: ids must be integers, but are {array.dtype}")
    return array.astype(np.int64, copy=False)


def _from_python(what: str, ids: Any) -> Array:
    try:
        array = np.array(ids)
        if array.dtype.kind in "iub":
            return array
        # NumPy makes floats of an empty list, and of signed integers beside unsigned ones.
        numbers = list(map(operator.index, np.array(ids, object).flat))
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{what}: ids must be an array of integers: {error}") from None
    if not all(-(2**63) <= number < 2**64 for number in numbers):
        raise InvalidArgumentError(f"{what}: each id must fit in 64 bits")
    return np.array([number % 2**64 for number in numbers], np.uint64).reshape(array.shape)
