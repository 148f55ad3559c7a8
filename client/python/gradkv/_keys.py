"""The calls on keys."""

import collections
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from gradkv._arguments import Key, describe, is_list, name_of, quote, seconds_of, weight_of
from gradkv._connection import Connection
from gradkv._errors import Error, InvalidArgumentError, NotFoundError, within
from gradkv._lanes import Lane, Lanes, Round, all_of
from gradkv._loop import Call
from gradkv._rules import KeyInfo, Reduce, Sgd, key_info, update_rule
from gradkv._stream import Answer
from gradkv._tensors import Operand, Spec, Tensor, blank, operand, output
from gradkv._transfer import Transfer, new_tensors
from gradkv.v1 import gradkv_pb2 as pb

type KeyOrList = Key | Iterable[Key]


class _Names:
    """One key or a list of them, and the tensors that go with each."""

    def __init__(self, verb: str, key: KeyOrList) -> None:
        self.verb = verb
        self._many = is_list(key)
        keys = cast(Iterable[Key], key) if self._many else [key]
        self.all = [name_of("a key", each) for each in keys]
        self.what = describe(verb, self.all[0]) if self.all else verb
        if len(set(self.all)) < len(self.all):
            [(twice, _)] = collections.Counter(self.all).most_common(1)
            raise InvalidArgumentError(f"{verb}: the key {quote(twice)} is in the list twice")

    def operands(
        self, tensors: Any, see: Callable[[str, Tensor], Operand] = operand
    ) -> list[Operand]:
        if not self._many:
            return [see(self.what, tensors)]
        # An array is iterable too, but its rows are hardly what was meant.
        listed = list(tensors) if is_list(tensors) and not hasattr(tensors, "dtype") else None
        if listed is None or len(listed) != len(self.all):
            raise InvalidArgumentError(
                f"{self.verb}: a list of {len(self.all)} keys needs a list of as many tensors"
            )
        return [see(describe(self.verb, name), x) for name, x in zip(self.all, listed, strict=True)]

    def result(self, results: list[Tensor]) -> Tensor:
        return results if self._many else results[0]


class Keys:
    """Checks arguments on the caller's thread, and leaves all else to the loop's."""

    def __init__(self, connection: Connection) -> None:
        self._loop = connection.loop
        self._session = connection.session
        self._memory = connection.memory
        self._lanes = Lanes(connection.session, connection.memory)
        self._left = False

    def init(
        self,
        key: KeyOrList,
        value: Tensor,
        reduce: Reduce,
        optimizer: Sgd | None,
        timeout: float | None,
    ) -> Call[None]:
        names = _Names("init", key)
        values = dict(zip(names.all, names.operands(value), strict=True))
        rule, seconds = update_rule(reduce, optimizer), seconds_of(timeout)

        def learn(round: Round, _: Answer) -> None:
            x = values[round.lane.name]
            round.lane.spec, round.lane.kind = x.spec, x.kind

        async def work(call: Call[None]) -> None:
            rounds = [
                Round(
                    self._lanes[name],
                    "init",
                    pb.Request(timeout_seconds=seconds, init=pb.Init(key=name, rule=rule)),
                    Transfer(self._memory, x.spec, x, None),
                )
                for name, x in values.items()
            ]
            await self._lanes.run(call, rounds, learn)

        return Call(self._loop, names.what, work)

    def push(self, key: KeyOrList, x: Tensor, weight: float, timeout: float | None) -> Call[None]:
        names = _Names("push", key)
        return self._contribute(names, names.operands(x), None, weight, timeout)

    def push_pull(
        self, key: KeyOrList, x: Tensor, out: Tensor, weight: float, timeout: float | None
    ) -> Call[Tensor]:
        names = _Names("push_pull", key)
        xs = names.operands(x)
        outs = [blank(x.spec, x.kind) for x in xs] if out is None else names.operands(out, output)
        for name, source, target in zip(names.all, xs, outs, strict=True):
            if source.spec != target.spec:
                raise InvalidArgumentError(
                    f"{describe('push_pull', name)}: out is {target.spec}, but x is {source.spec}"
                )
        return self._contribute(names, xs, outs, weight, timeout)

    def _contribute(
        self,
        names: _Names,
        xs: list[Operand],
        outs: list[Operand] | None,
        weight: float,
        timeout: float | None,
    ) -> Call[Any]:
        weight, seconds = weight_of(weight), seconds_of(timeout)

        def plan(name: str, x: Operand, out: Operand | None) -> Round:
            request = pb.Request(timeout_seconds=seconds)
            (request.push_pull if out else request.push).CopyFrom(pb.Push(key=name, weight=weight))
            transfer = Transfer(self._memory, x.spec, x if weight else None, out)
            return Round(self._lanes[name], names.verb, request, transfer)

        async def work(call: Call[Any]) -> Tensor:
            def unload(round: Round, answer: Answer) -> Tensor:
                with call.using_tensors():
                    return round.transfer.unload(answer) if round.transfer else None

            rounds = list(map(plan, names.all, xs, outs or itertools.repeat(None)))
            results = await self._lanes.run(call, rounds, unload, lambda: self._check(rounds))
            return None if outs is None else names.result(results)

        return Call(self._loop, names.what, work)

    def delete(self, key: KeyOrList, timeout: float | None) -> Call[None]:
        names, seconds = _Names("delete", key), seconds_of(timeout)

        def plan(name: str) -> Round:
            request = pb.Request(timeout_seconds=seconds, delete_key={"key": name})
            return Round(self._lanes[name], "delete", request)

        async def work(call: Call[None]) -> None:
            rounds = list(map(plan, names.all))
            await self._lanes.run(
                call, rounds, lambda round, _: round.lane.forget(), lambda: self._check(rounds)
            )

        return Call(self._loop, names.what, work)

    async def _check(self, rounds: Sequence[Round]) -> None:
        """Refuses here what the daemon would, so that no list is sent in part."""
        # Another rank may have made the key. Once known it stays: its delete needs this worker too.
        if unknown := next((round for round in rounds if round.lane.spec is None), None):
            try:
                await self._list()
            except Error as error:
                raise within(describe(unknown.verb, unknown.lane.name), error) from None
        for round in rounds:
            spec = round.lane.spec
            if spec is None:
                what = describe(round.verb, round.lane.name)
                raise NotFoundError(f"{what}: there is no such key; init it first")
            if round.transfer and round.transfer.spec != spec:
                raise InvalidArgumentError(
                    f"{round.what}: the key is {spec}, but the tensor is {round.transfer.spec}"
                )

    def pull(self, key: KeyOrList, out: Tensor, timeout: float | None) -> Call[Tensor]:
        names, seconds = _Names("pull", key), seconds_of(timeout)
        outs = [None] * len(names.all) if out is None else names.operands(out, output)

        async def work(call: Call[Tensor]) -> Tensor:
            lanes = [self._lanes[name] for name in names.all]
            # The daemon would answer a pull at once while an init or a delete still waits.
            while busy := next((lane for lane in lanes if lane.is_changing()), None):
                await busy.freed.wait()
            pulls = [
                self._pull(call, lane, out, seconds) for lane, out in zip(lanes, outs, strict=True)
            ]
            call.mark_sent()
            return names.result(await all_of(pulls))

        return Call(self._loop, names.what, work)

    def _pull(self, call: Call[Tensor], lane: Lane, out: Operand | None, seconds: float) -> Any:
        """Sends the pull, and returns the coroutine that completes it."""
        what = describe("pull", lane.name)
        self._session.check_open(what)
        request = pb.Request(timeout_seconds=seconds, pull={"key": lane.name})
        # After this worker has left, the others may replace the key by one of another shape.
        slot = None if self._left else lane.slot_for_pull()
        if out is None and slot is not None and lane.spec:
            out = blank(lane.spec, lane.kind)
        transfer = Transfer(self._memory, out.spec, None, out) if out else None
        if transfer:
            if transfer.wants_slot and slot is not None and transfer.spec == lane.spec:
                transfer.slot, lane.slot_lent = slot, True
            transfer.load(request)
        pending = self._session.send(what, request)

        async def complete() -> Tensor:
            try:
                answer = await pending
                lane.raise_unseen_refusal(what)
                with call.using_tensors():
                    return (
                        transfer.unload(answer) if transfer else new_tensors(answer, lane.kind)[0]
                    )
            finally:
                if transfer and transfer.slot is not None:
                    transfer.slot, lane.slot_lent = None, False
                    lane.notify()

        return complete()

    def describe(self) -> Call[list[KeyInfo]]:
        async def work(call: Call[list[KeyInfo]]) -> list[KeyInfo]:
            self._session.check_open("keys")
            call.mark_sent()
            return [key_info(info) for info in await self._list()]

        return Call(self._loop, "keys", work)

    async def _list(self) -> Sequence[pb.KeyInfo]:
        answer = await self._session.send("keys", pb.Request(list_keys={}))
        for info in answer.reply.keys:
            lane = self._lanes[info.key]
            lane.spec, lane.round = Spec.from_wire(info.tensor), max(lane.round, info.round)
        return answer.reply.keys

    def leave(self) -> Call[None]:
        async def work(call: Call[None]) -> None:
            answer = self._session.send("leave", pb.Request(leave={}))
            self._left = True
            call.mark_sent()
            await answer

        return Call(self._loop, "leave", work)
