"""What this client knows of the job's keys and tables."""

from collections.abc import Callable, Iterable, Sequence

from gradkv._arguments import describe
from gradkv._connection import Connection
from gradkv._errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    within,
)
from gradkv._lanes import Lane, Lanes, Round, until_none
from gradkv._loop import Call
from gradkv._operands import GpuKind
from gradkv._rules import KeyInfo, key_info
from gradkv._tensors import Kind, Spec
from gradkv._torch_cuda import Stream
from gradkv.v1 import gradkv_pb2 as pb

_ON_TABLES = ("push_rows", "delete_rows")
_ON_EITHER = ("delete", "set_optimizer")


class Catalog:
    def __init__(self, connection: Connection) -> None:
        self.lanes = Lanes(connection)
        # A delete needs every member, so only an outsider's keys can change behind its back.
        self.is_outsider = connection.settings.rank < 0
        self._is_elastic = connection.settings.elastic is not None
        self._loop = connection.loop
        self._line = connection.line
        self._gpus: set[int] = set()  # That keys were given values on.

    def note_kinds(self, kinds: Iterable[Kind]) -> None:
        self._gpus.update(kind.stream.gpu for kind in kinds if isinstance(kind, GpuKind))

    def kinds_now(self) -> Callable[[Lane], Kind]:
        """Gives a key's kind of tensor, on the stream that is current on the calling thread."""
        now = {gpu: GpuKind(Stream.current(gpu)) for gpu in self._gpus.copy()}

        def kind_of(lane: Lane) -> Kind:
            kind = lane.kind
            return now.get(kind.stream.gpu, kind) if isinstance(kind, GpuKind) else kind

        return kind_of

    def describe(self) -> Call[list[KeyInfo]]:
        async def work(call: Call[list[KeyInfo]]) -> list[KeyInfo]:
            self._line.check_open("keys")
            call.mark_sent()
            return [key_info(info) for info in await self.refresh()]

        return Call(self._loop, "keys", work)

    def leave(self) -> Call[None]:
        async def work(call: Call[None]) -> None:
            answer = self._line.send("leave", pb.Request(leave={}))
            self.is_outsider = True
            call.mark_sent()
            await answer

        return Call(self._loop, "leave", work)

    # The rest is for the loop's thread.

    async def settled(self, names: Iterable[str]) -> list[Lane]:
        """For calls that take no turn, which the daemon would run ahead of an init or a delete."""
        lanes = [self.lanes[name] for name in names]
        await until_none(lanes, Lane.is_changing)
        return lanes

    async def check(self, rounds: Sequence[Round]) -> None:
        """Refuses here what the daemon would, so that no list is sent in part."""
        await self._check_fit(rounds)
        if self._is_elastic:
            for round in rounds:
                self._line.check_open(round.what)
                _check_timing(round, self._line.in_step)

    async def _check_fit(self, rounds: Sequence[Round]) -> None:
        if not (doubtful := next(filter(_misfit, rounds), None)):
            return
        try:
            await self.refresh()  # Another rank, a reader or a load may have made the key.
        except Error as error:
            raise within(describe(doubtful.verb, doubtful.lane.name), error) from None
        for refusal in filter(None, map(_misfit, rounds)):
            raise refusal

    async def refresh(self) -> Sequence[pb.KeyInfo]:
        answer = await self._line.send("keys", pb.Request(list_keys={}))
        for info in answer.reply.keys:
            lane = self.lanes[info.key]
            lane.spec, lane.is_table = Spec.from_wire(info.tensor), info.HasField("table")
            lane.learn_rule(info.rule)
            lane.round = max(lane.round, info.round)
        return answer.reply.keys


def _check_timing(round: Round, in_step: bool) -> None:
    """A push is not waited for, so the daemon's refusal would come long after the mistake."""
    if round.lane.is_async and in_step and round.verb in ("push", "push_pull", "push_rows"):
        cause = "a step that is redone would repeat an asynchronous push; make it after commit()"
    elif not round.lane.is_async and not in_step and round.verb in ("push", "push_rows"):
        cause = "no step is open; in an elastic job, push in a loop over steps(), before commit()"
    else:
        return
    raise FailedPreconditionError(f"{describe(round.verb, round.lane.name)}: {cause}")


def _misfit(round: Round) -> Error | None:
    lane, verb = round.lane, round.verb
    on_table = verb in _ON_TABLES
    if lane.spec is None:
        missing = "table; init_table" if on_table else "key; init"
        return NotFoundError(f"{describe(verb, lane.name)}: there is no such {missing} it first")
    given = round.transfer.spec if round.transfer else None
    if verb not in _ON_EITHER and on_table != lane.is_table:
        cause = "it is a table; use push_rows" if lane.is_table else "the key is not a table"
    elif verb == "set_optimizer" and lane.spec.dtype.kind == "i":
        cause = f"an optimizer needs a floating-point dtype, but the key is {lane.spec}"
    elif verb == "push_rows" and given and (row := Spec(given.dtype, given.shape[1:])) != lane.spec:
        cause = f"the table's rows are {lane.spec}, but these are {row}"
    elif not on_table and given and given != lane.spec:
        cause = f"the key is {lane.spec}, but the tensor is {given}"
    else:
        return None
    return InvalidArgumentError(f"{round.what}: {cause}")
