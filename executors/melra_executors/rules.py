"""A gate's lists of paths. Each line is a gitignore pattern, and the last one that matches decides."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from melra_executors.changes import ancestors
from melra_executors.patterns import Patterns, fixed_start


class Rules:
    """They are about the entries of a tree that are not folders. Unlike in Git, `!` reaches into a folder."""

    def __init__(self, lines: Iterable[str], *, ignore_case: bool = False) -> None:
        self._runs: list[tuple[bool, Patterns, set[str]]] = []
        for excepts, run in groupby(lines, key=lambda line: line.startswith("!")):
            bare = [line[excepts:] for line in run]
            starts = () if excepts else filter(None, map(fixed_start, bare))
            # A link or a submodule can stand for a folder on the way to what is named.
            on_the_way = {folder for start in starts for folder in (start, *ancestors(start))}
            patterns = Patterns(bare, ignore_case=ignore_case and not excepts)
            self._runs.insert(0, (not excepts, patterns, on_the_way))

    def verdict(self, path: str) -> bool | None:
        for sign, patterns, on_the_way in self._runs:
            # So it can for the folder that is named. An exception is taken at its word.
            if path in on_the_way or patterns.covers(path, folder=sign):
                return sign
        return None

    def among(self, paths: Iterable[str]) -> list[str]:
        return list(filter(self.verdict, paths))
