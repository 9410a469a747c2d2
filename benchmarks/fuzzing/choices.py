"""A fuzzer's bytes, read as choices, so that most inputs get past a parser's first checks."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

T = TypeVar("T")

ODD_TEXTS = (
    *("", ".", "..", "/", "a/../..", "/a", "a//b", "a\0b", "\n", " ", "*", "é", "😀", "\x1b[2J", "\u202e"),
    *("\ud800", "caf\udce9", "\udcc3\udca9", "0" * 64, "x" * 5000),
)
ODD_VALUES = (
    *(None, True, False, 0, 1, -1, 0.5, 1.0, 2**31, 2**53, 2**63, -(10**30), 10**400, 1e308),
    *(float("nan"), float("inf"), [], {}, [[]], [None], {"": None}, *ODD_TEXTS),
)


class Choices:
    """Once the bytes run out, each choice is the first, which is always the plainest."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def take(self, count: int) -> bytes:
        self._at += count
        return self._data[self._at - count : self._at]

    def rest(self) -> bytes:
        return self.take(len(self._data))

    def below(self, limit: int) -> int:
        return int.from_bytes(self.take(1 if limit <= 256 else 2), "big") % limit

    def one_in(self, count: int) -> bool:
        return self.below(count) == count - 1

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def some_bytes(self, most: int) -> bytes:
        return self.take(self.below(most + 1))

    def damaged(self, data: bytes) -> bytes:
        at = self.below(len(data) + 1)
        return data[:at] if self.one_in(8) else data[:at] + self.some_bytes(3) + data[at + self.below(4) :]

    def changed(self, document: Any, values: Sequence[Any] = ODD_VALUES) -> Any:
        """A copy of some JSON, with one value anywhere in it replaced, removed, doubled or renamed."""
        document = copy.deepcopy(document)
        if not (places := _places(document)):
            return document
        holder, key = self.pick(places)
        match self.below(8):
            case 4:
                del holder[key]
            case 5:
                other, other_key = self.pick(places)
                holder[key] = copy.deepcopy(other[other_key])
            case 6 if isinstance(holder, list):
                holder.insert(self.below(len(holder)), copy.deepcopy(holder[key]))
            case 6:
                holder[self.pick(ODD_TEXTS)] = holder.pop(key)
            case 7 if isinstance(holder[key], str):
                holder[key] += self.pick(ODD_TEXTS)
            case _:
                holder[key] = copy.deepcopy(self.pick(values))
        return document


def _places(value: Any) -> list[tuple[Any, Any]]:
    keys = value if isinstance(value, dict) else range(len(value) if isinstance(value, list) else 0)
    return [place for key in keys for place in ((value, key), *_places(value[key]))]
