"""The calls that read dense keys. They take no turn."""

import contextlib

from gradkv._answers import Pending, all_of
from gradkv._arguments import describe, seconds_of, whole_number
from gradkv._catalog import Catalog
from gradkv._connection import Connection
from gradkv._errors import InvalidArgumentError
from gradkv._lanes import Lane
from gradkv._line import Line
from gradkv._loop import Call
from gradkv._names import KeyOrList, Names
from gradkv._operands import GpuKind, Operand, blank, output
from gradkv._tensors import Kind, Tensor
from gradkv._transfer import Shipment, Transfer, new_arrays, new_tensors
from gradkv.v1 import gradkv_pb2 as pb


class Snapshot(dict[str, Tensor]):
    """Keys and their values, as they all were after one round."""

    def __init__(self, round: int) -> None:
        super().__init__()
        self.round = round


class _Pull:
    """One key's. With no `out`, the value comes with the reply."""

    def __init__(self, lane: Lane, kind: Kind, out: Operand | None) -> None:
        self.what = describe("pull", lane.name)
        self._lane = lane
        self._kind = kind
        self._transfer = Transfer(out.spec, None, out) if out else None
        self._borrowed = False

    async def prepare(self, shipment: Shipment) -> None:
        if not (transfer := self._transfer):
            return
        self.close()  # What an earlier attempt took.
        await shipment.add(self.what, transfer)
        if not transfer.wants_slot:
            return
        slot = self._lane.slot_for_pull(transfer.memory)
        if slot and slot.size >= transfer.nbytes:
            transfer.slot, self._lane.lent, self._borrowed = slot, slot, True
        elif transfer.on_gpu:
            await shipment.new_gpu_slot(self.what, transfer)

    def send(self, line: Line, seconds: float) -> Pending:
        request = pb.Request(timeout_seconds=seconds, pull={"key": self._lane.name})
        if self._transfer:
            self._transfer.load(request)
        return line.send(self.what, request, loan=self._transfer)

    def complete(self, call: Call[Tensor], pending: Pending) -> Tensor:
        transfer = self._transfer
        with contextlib.closing(self):
            answer = pending.result()
            self._lane.raise_unseen_refusal(self.what)
            if transfer and (slot := transfer.slot_to_keep):
                self._lane.slots.setdefault(transfer.memory, slot)
            with call.using_tensors():
                return transfer.unload(answer) if transfer else new_tensors(answer, self._kind)[0]

    def close(self) -> None:
        if self._transfer:
            self._transfer.slot = None
        if self._borrowed:
            self._lane.lent, self._borrowed = None, False
            self._lane.notify()


class Reads:
    def __init__(self, connection: Connection, catalog: Catalog) -> None:
        self._connection = connection
        self._line = connection.line
        self._catalog = catalog

    def pull(self, key: KeyOrList, out: Tensor, timeout: float | None) -> Call[Tensor]:
        names, seconds = Names("pull", key), seconds_of(timeout)
        outs = [None] * len(names.all) if out is None else names.operands(out, output)
        kind_of = self._catalog.kinds_now()

        async def work(call: Call[Tensor]) -> Tensor:
            lanes = await self._catalog.settled(names.all)
            self._line.check_open(names.what)
            pulls = list(map(self._plan, lanes, map(kind_of, lanes), outs))

            async def prepare(shipment: Shipment) -> None:
                for pull in pulls:
                    await pull.prepare(shipment)

            try:
                with contextlib.closing(await self._line.shipment(prepare)) as shipment:
                    shipment.queue_on_gpus()
                    with call.using_tensors(), self._line.together():
                        sent = [pull.send(self._line, seconds) for pull in pulls]
                    call.mark_sent()
                    values = await all_of(pulls, sent, lambda pull, to: pull.complete(call, to))
            finally:
                for pull in pulls:
                    pull.close()
            return names.result(values)

        return Call(self._connection.loop, names.what, work)

    def _plan(self, lane: Lane, kind: Kind, out: Operand | None) -> _Pull:
        has_place = bool(lane.slots) or isinstance(kind, GpuKind)
        if out is None and has_place and lane.spec and not self._catalog.is_outsider:
            out = blank(lane.spec, kind)
        return _Pull(lane, kind, out)

    def snapshot(
        self, keys: KeyOrList | None, newer_than: int | None, timeout: float | None
    ) -> Call[Snapshot]:
        names = [] if keys is None else Names("snapshot", keys).all
        if keys is not None and not names:
            raise InvalidArgumentError("snapshot: the list of keys is empty; None means all")
        if newer_than is not None:
            newer_than = whole_number("newer_than", newer_than)
        request = pb.Request(
            timeout_seconds=seconds_of(timeout),
            snapshot=pb.Snapshot(keys=names, newer_than=newer_than),
        )
        kind_of = self._catalog.kinds_now()

        async def work(call: Call[Snapshot]) -> Snapshot:
            await self._catalog.settled(names or self._catalog.lanes.names())
            answer = await self._line.ask(call, request)
            infos, snapshot = answer.reply.keys, Snapshot(answer.reply.round)
            arrays = new_arrays(answer, (info.tensor for info in infos))
            for info, array in zip(infos, arrays, strict=True):
                lane = self._catalog.lanes[info.key]
                lane.raise_unseen_refusal(describe("snapshot", info.key))
                snapshot[info.key] = kind_of(lane)(array)
            return snapshot

        return Call(self._connection.loop, "snapshot", work)
