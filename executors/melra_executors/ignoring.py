"""Files in gitignore syntax, each of which speaks for its own folder and all below it."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from melra_executors import text
from melra_executors.changes import ancestors, child
from melra_executors.failure import Failure
from melra_executors.patterns import Patterns
from melra_executors.tree import Tree

MAX_FILE_BYTES = 1 << 20
_LINE_END = re.compile(r"\r\n|\n|\r")


def lines_of(data: bytes) -> list[str]:
    return _LINE_END.split(text.decode(data)[0].removeprefix("\ufeff"))


class FolderRules:
    def __init__(self, load: Callable[[str], Patterns | None]) -> None:
        self._load = load
        self._above: dict[str, list[tuple[int, Patterns]]] = {}

    def for_folder(self, folder: str) -> list[tuple[int, Patterns]]:
        """The rules for a folder's names, nearest first, each with the length of its own folder's path."""
        if folder not in self._above:
            rules: list[tuple[int, Patterns]] = []
            for each in [*reversed(ancestors(folder)), folder]:
                if each not in self._above:
                    own = self._load(each)
                    self._above[each] = [(0 if each == "." else len(each) + 1, own), *rules] if own else rules
                rules = self._above[each]
        return self._above[folder]

    def forget(self, folder: str) -> None:
        self._above.pop(folder, None)

    def match(self, folder: str, path: str, *, is_folder: bool) -> bool:
        """For a path in `folder`, whatever holds for the folders above it."""
        for cut, patterns in self.for_folder(folder):
            if (verdict := patterns.verdict(path[cut:], folder=is_folder)) is not None:
                return verdict
        return False


def git_ignores(tree: Tree) -> FolderRules:
    def load(folder: str) -> Patterns | None:
        data = b""
        for name in (".git/info/exclude", ".gitignore"):
            with suppress(OSError, Failure):
                data += (tree.read(child(folder, name), MAX_FILE_BYTES) or b"").removeprefix(b"\xef\xbb\xbf")
                data += b"\n"
        return _compiled(data) if data else None

    return FolderRules(load)


@lru_cache(maxsize=256)
def _compiled(data: bytes) -> Patterns:
    return Patterns(data.decode(errors="surrogateescape").split("\n"))
