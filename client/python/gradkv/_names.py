"""The keys that a call names."""

import collections
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, cast

from gradkv._arguments import Key, describe, is_list, name_of, quote
from gradkv._errors import InvalidArgumentError
from gradkv._operands import Operand, operand
from gradkv._tensors import Tensor

KeyOrList: TypeAlias = Key | Iterable[Key]


class Names:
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
