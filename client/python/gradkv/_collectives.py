"""The calls that store nothing."""

from collections.abc import Callable
from typing import Any, TypeVar

from gradkv._answers import Answer
from gradkv._arguments import Key, describe, name_of, seconds_of, weight_of, whole_number
from gradkv._connection import Connection
from gradkv._lanes import Lanes, Round
from gradkv._loop import Call
from gradkv._operands import Operand, kind_of, operand
from gradkv._rules import Codec, Compression, Reduce, compression_of, priority_of, reduction
from gradkv._tensors import Tensor, as_numpy
from gradkv._transfer import Transfer, new_tensors
from gradkv.v1 import gradkv_pb2 as pb

T = TypeVar("T")


class Collectives:
    """Checks arguments on the caller's thread, and leaves all else to the loop's."""

    def __init__(self, connection: Connection) -> None:
        self._loop = connection.loop
        self._settings = connection.settings
        self._lanes = Lanes(connection)

    def all_reduce(
        self,
        key: Key,
        x: T,
        reduce: Reduce,
        weight: float,
        priority: int,
        compression: Codec | Compression | None,
        timeout: float | None,
    ) -> Call[T]:
        name, weight = name_of("name", key), weight_of(weight)
        source = operand(describe("all_reduce", name), x)
        request = pb.Request(
            all_reduce=pb.AllReduce(
                name=name,
                reduce=reduction(reduce),
                weight=weight,
                priority=priority_of(priority),
                compression=compression_of(compression),
            )
        )
        return self._call(name, request, timeout, source if weight else None, source.as_output())

    def barrier(self, key: Key, timeout: float | None) -> Call[None]:
        name = name_of("name", key)
        return self._call(name, pb.Request(barrier={"name": name}), timeout)

    def broadcast(self, key: Key, x: Tensor, root: int, timeout: float | None) -> Call[Tensor]:
        name, root = name_of("name", key), self.check_root(root)
        what = describe("broadcast", name)
        source = operand(what, x) if root == self._settings.rank else None
        kind = source.kind if source else as_numpy if x is None else kind_of(what, x)
        request = pb.Request(broadcast=pb.Broadcast(name=name, root=root))
        return self._call(
            name, request, timeout, source, read=lambda answer: new_tensors(answer, kind)[0]
        )

    def gather(self, key: Key, x: Tensor, root: int, timeout: float | None) -> Call[list[Tensor]]:
        name = name_of("name", key)
        source = operand(describe("gather", name), x)
        request = pb.Request(gather=pb.Gather(name=name, root=self.check_root(root)))
        return self._call(
            name, request, timeout, source, read=lambda answer: new_tensors(answer, source.kind)
        )

    def check_root(self, root: int) -> int:
        return whole_number("root", root, 0, max(self._settings.world_size - 1, 0))

    def _call(
        self,
        name: str,
        request: pb.Request,
        timeout: float | None,
        source: Operand | None = None,
        target: Operand | None = None,
        read: Callable[[Answer], Any] = lambda _: None,
    ) -> Call[Any]:
        """The result is `target`, or else what `read` makes of the answer."""
        request.timeout_seconds = seconds_of(timeout)
        verb = str(request.WhichOneof("call"))

        async def work(call: Call[Any]) -> Any:
            tensor = source or target
            transfer = Transfer(tensor.spec, source, target) if tensor else None

            def finish(_: Round, answer: Answer) -> Any:
                with call.using_tensors():
                    return transfer.unload(answer) if transfer and target else read(answer)

            # A broadcast or gather is often large and done once, so its slot is not kept.
            round = Round(self._lanes[name], verb, request, transfer, keeps_slot=bool(target))
            [result] = await self._lanes.run(call, [round], finish)
            return result

        return Call(self._loop, describe(verb, name), work)
