"""Names that agree over the ranks, for objects that all ranks make in the same order."""

import collections
import weakref

from gradkv import Client

_made: weakref.WeakKeyDictionary[Client, collections.Counter[str]] = weakref.WeakKeyDictionary()


def next_name(kv: Client, kind: str) -> str:
    counts = _made.setdefault(kv, collections.Counter())
    counts[kind] += 1
    return f"{kind} {counts[kind]}"
