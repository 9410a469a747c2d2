"""What a target is, and the oracles that all of them share."""

import importlib
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from melra.contract.errors import Explained

# Each is the TARGET of the module of that name.
NAMES = (
    *("replies", "change_sets", "layers", "requests", "hellos", "responses", "fetches"),
    *("configs", "receipts", "settings"),
)


class Finding(Exception):
    """A promise was broken. Any other exception that leaves a target is a finding too."""


@dataclass(frozen=True)
class Target:
    # Says in a word what the product made of the input, such as the code that it was refused with.
    check: Callable[[bytes], str]
    seeds: Sequence[bytes]
    # The modules that guide the fuzzer, and whose lines are counted.
    modules: Sequence[str]
    runs: int
    # What the fuzzer may put into a text.
    words: Sequence[bytes] = ()


def load(name: str) -> Target:
    return importlib.import_module(f"benchmarks.fuzzing.{name}").TARGET


def noise(count: int, size: int) -> list[bytes]:
    """Seeds for a target that reads its input as choices. The short ones end plainly."""
    return [random.Random(number).randbytes(size)[: size * (1 + number % 4) // 4] for number in range(count)]


def require(holds: object, promise: str) -> None:
    if not holds:
        raise Finding(promise)


def refused(error: Explained) -> str:
    for text in (error.code, error.cause, error.fix):
        require(text, "a refusal has a code, a cause and a fix")
        require(not any("\ud800" <= each <= "\udfff" for each in text), "a refusal can be printed")
    return error.code.partition(":")[0]
