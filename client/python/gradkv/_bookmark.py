"""Where one name's batches stand, for checkpoints."""

import weakref
from collections.abc import Mapping
from typing import Any, Protocol

from gradkv._plan import position_of
from gradkv.v1 import gradkv_pb2 as pb


class Keeper(Protocol):
    """Takes batches ahead of training, and so alone knows which have been trained on."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class Follower(Protocol):
    def _restore(self, position: pb.BatchPosition) -> None: ...


class Bookmark:
    """It outlives the batches, which a loop may have made and dropped."""

    def __init__(self) -> None:
        self._latest: pb.BatchPosition | Keeper | None = None
        self._loaded: pb.BatchPosition | None = None  # Until a loop has gone on from there.
        self._followers: weakref.WeakSet[Follower] = weakref.WeakSet()

    def add(self, follower: Follower, start: pb.BatchPosition) -> None:
        if self._loaded is not None:
            follower._restore(self._loaded)
        elif self._latest is None:
            self._latest = start
        self._followers.add(follower)

    def remove(self, follower: Follower) -> bool:
        """Forgets the position, and says whether a load had put the follower where it stands."""
        self._followers.discard(follower)
        was_loaded, self._latest, self._loaded = self._loaded is not None, None, None
        return was_loaded

    def note_loop(self) -> None:
        self._loaded = None

    def note(self, latest: pb.BatchPosition | Keeper) -> None:
        self._latest = latest

    def position(self) -> pb.BatchPosition | None:
        latest = self._latest
        if latest is None or isinstance(latest, pb.BatchPosition):
            return latest
        return position_of(latest.state_dict())

    def restore(self, position: pb.BatchPosition) -> None:
        self._latest = self._loaded = position
        for follower in list(self._followers):
            follower._restore(position)
