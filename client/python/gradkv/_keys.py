"""The calls that create, change and delete keys."""

import itertools
from typing import Any

from gradkv._answers import Answer, all_of
from gradkv._arguments import describe, seconds_of
from gradkv._catalog import Catalog
from gradkv._connection import Connection
from gradkv._errors import InvalidArgumentError
from gradkv._lanes import Round
from gradkv._loop import Call
from gradkv._names import KeyOrList, Names
from gradkv._operands import Operand, blank, output
from gradkv._optimizers import Optimizer, optimizer_fields
from gradkv._rules import Group, group_of
from gradkv._tensors import Tensor
from gradkv._transfer import Transfer
from gradkv.v1 import gradkv_pb2 as pb


class Keys:
    """Checks arguments on the caller's thread, and leaves all else to the loop's."""

    def __init__(self, connection: Connection, catalog: Catalog) -> None:
        self._loop = connection.loop
        self._line = connection.line
        self._catalog = catalog
        self._lanes = catalog.lanes

    def init(
        self,
        key: KeyOrList,
        value: Tensor,
        rule: pb.UpdateRule,
        group: Group | None,
        timeout: float | None,
    ) -> Call[None]:
        names, seconds = Names("init", key), seconds_of(timeout)
        values = dict(zip(names.all, names.operands(value), strict=True))
        if group is not None:
            rule.group.CopyFrom(group_of(group, len(values)))
        self._catalog.note_kinds(x.kind for x in values.values())

        def plan(name: str, x: Operand) -> Round:
            request = pb.Request(timeout_seconds=seconds, init=pb.Init(key=name, rule=rule))
            return Round(self._lanes[name], "init", request, Transfer(x.spec, x, None))

        def learn(round: Round, _: Answer) -> None:
            x = values[round.lane.name]
            round.lane.learn(x.spec, x.kind, is_table=False)
            round.lane.learn_rule(rule)

        async def work(call: Call[None]) -> None:
            await self._lanes.run(call, list(itertools.starmap(plan, values.items())), learn)

        return Call(self._loop, names.what, work)

    def push(
        self, key: KeyOrList, x: Tensor, options: pb.Push, timeout: float | None
    ) -> Call[None]:
        names = Names("push", key)
        return self._contribute(names, names.operands(x), None, options, timeout)

    def push_pull(
        self, key: KeyOrList, x: Tensor, out: Tensor, options: pb.Push, timeout: float | None
    ) -> Call[Tensor]:
        names = Names("push_pull", key)
        if out is x:
            xs = names.operands(x, output)
            return self._contribute(names, xs, xs, options, timeout)
        xs = names.operands(x)
        outs = [blank(x.spec, x.kind) for x in xs] if out is None else names.operands(out, output)
        for name, source, target in zip(names.all, xs, outs, strict=True):
            if source.spec != target.spec:
                raise InvalidArgumentError(
                    f"{describe('push_pull', name)}: out is {target.spec}, but x is {source.spec}"
                )
        return self._contribute(names, xs, outs, options, timeout)

    def _contribute(
        self,
        names: Names,
        xs: list[Operand],
        outs: list[Operand] | None,
        options: pb.Push,
        timeout: float | None,
    ) -> Call[Any]:
        seconds = seconds_of(timeout)

        def plan(name: str, x: Operand, out: Operand | None) -> Round:
            request = pb.Request(timeout_seconds=seconds)
            options.key = name
            (request.push_pull if out else request.push).CopyFrom(options)
            transfer = Transfer(x.spec, x if options.weight else None, out)
            return Round(self._lanes[name], names.verb, request, transfer)

        async def work(call: Call[Any]) -> Tensor:
            def unload(round: Round, answer: Answer) -> Tensor:
                with call.using_tensors():
                    return round.transfer.unload(answer) if round.transfer else None

            rounds = list(map(plan, names.all, xs, outs or itertools.repeat(None)))
            results = await self._lanes.run(call, rounds, unload, self._catalog.check)
            return None if outs is None else names.result(results)

        return Call(self._loop, names.what, work)

    def set_optimizer(self, key: KeyOrList, optimizer: Optimizer) -> Call[None]:
        """Takes no turn: a push that it waited for might itself wait for the rest of its group."""
        names = Names("set_optimizer", key)
        message = pb.Optimizer(**optimizer_fields(optimizer))

        async def work(call: Call[None]) -> None:
            rounds = [
                Round(
                    lane,
                    names.verb,
                    pb.Request(set_optimizer=pb.SetOptimizer(key=lane.name, optimizer=message)),
                )
                for lane in await self._catalog.settled(names.all)
            ]
            await self._catalog.check(rounds)
            with call.using_tensors(), self._line.together():
                answers = [
                    self._line.send(r.what, r.request, awaits_commit=not r.lane.is_async)
                    for r in rounds
                ]
            call.mark_sent()
            await all_of(rounds, answers, lambda _, answer: answer.result())

        return Call(self._loop, names.what, work)

    def delete(self, key: KeyOrList, timeout: float | None) -> Call[None]:
        names, seconds = Names("delete", key), seconds_of(timeout)

        def plan(name: str) -> Round:
            request = pb.Request(timeout_seconds=seconds, delete_key={"key": name})
            return Round(self._lanes[name], "delete", request)

        async def work(call: Call[None]) -> None:
            rounds = list(map(plan, names.all))
            await self._lanes.run(
                call, rounds, lambda round, _: round.lane.forget(), self._catalog.check
            )

        return Call(self._loop, names.what, work)
