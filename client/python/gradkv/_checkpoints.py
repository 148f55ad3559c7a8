"""Saves and loads the store, together with the positions of the batches."""

from collections.abc import Mapping
from typing import TypeAlias

from gradkv._arguments import Folder, describe, path_of, quote, seconds_of
from gradkv._bookmark import Bookmark
from gradkv._catalog import Catalog
from gradkv._connection import Connection
from gradkv._errors import Error, InvalidArgumentError, within
from gradkv._loop import Call
from gradkv.v1 import gradkv_pb2 as pb

_Positions: TypeAlias = Mapping[str, pb.BatchPosition]


class Checkpoints:
    def __init__(self, connection: Connection, catalog: Catalog) -> None:
        self._loop = connection.loop
        self._line = connection.line
        self._loading = connection.loading
        self._catalog = catalog
        self._bookmarks: dict[str, Bookmark] = {}

    def bookmark(self, name: str) -> Bookmark:
        return self._bookmarks.setdefault(name, Bookmark())

    def save(self, folder: Folder, timeout: float | None) -> Call[None]:
        request = pb.Request(
            timeout_seconds=seconds_of(timeout), save={"folder": path_of("folder", folder)}
        )

        async def work(call: Call[None]) -> None:
            async with self._loading:
                self._add_positions(call.what, request.save)
            await self._line.ask(call, request)

        return Call(self._loop, describe("save", request.save.folder), work)

    def load(self, folder: Folder, timeout: float | None) -> Call[None]:
        request = pb.Request(
            timeout_seconds=seconds_of(timeout), load={"folder": path_of("folder", folder)}
        )

        async def work(call: Call[None]) -> None:
            async with self._loading:
                answer = await self._line.ask(call, request)
                self._catalog.lanes.forget_rounds()
                # Moving batches makes blocking calls.
                await self._loop.elsewhere(lambda: self._restore(answer.reply.positions))

        return Call(self._loop, describe("load", request.load.folder), work)

    def _add_positions(self, what: str, save: pb.Save) -> None:
        for name, bookmark in self._bookmarks.copy().items():
            try:
                if (position := bookmark.position()) is not None:
                    save.positions[name].CopyFrom(position)
            except Error as error:
                raise type(error)(
                    f"{what}: {quote(name)}: {error}, or leave it out with resumable=False"
                ) from None

    def _restore(self, positions: _Positions) -> None:
        refusals = []
        for name, position in sorted(positions.items()):
            try:
                self.bookmark(name).restore(position)
            except InvalidArgumentError as error:
                refusals.append(error)
        if refusals:
            raise within("load restored the keys, but not all batches", refusals[0])
