"""Which folders are scratch: dependencies and build output, which are neither journalled nor undone."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import lru_cache

from melra_executors import gitindex
from melra_executors.changes import ancestors, child, name_of, parent, within
from melra_executors.ignoring import git_ignores
from melra_executors.patterns import Patterns
from melra_executors.protection import Protection
from melra_executors.repositories import as_tracked, in_git_folder, index_content, repository_of
from melra_executors.tree import Tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message


@lru_cache(maxsize=4)
def _compiled(lines: tuple[str, ...]) -> Patterns:
    return Patterns(lines)


def named_as_scratch(setup: Message, folder: str) -> bool:
    """By name alone. Such a folder holds what tools fetched or made, and is not searched."""
    return bool(_compiled(tuple(setup["scratch"])).verdict(folder, folder=True))


def may_be_scratch(setup: Message, folder: str) -> bool:
    verdict = _compiled(tuple(setup["scratch"])).verdict(folder, folder=True)
    return name_of(folder) in setup["scratchIfIgnored"] if verdict is None else verdict


class Scratch:
    def __init__(self, tree: Tree, setup: Message, hidden: list[str]) -> None:
        self._tree = tree
        self._setup = setup
        self._kept = [*hidden, *setup["reserved"]]
        self._ignores = git_ignores(tree)
        self._protection = Protection(tree, setup["protected"])
        self._learnt: set[str] = set()
        self._indexes: dict[str, bytes] = {}
        self._tracked: dict[str, list[bytes] | None] = {}

    def __contains__(self, folder: str) -> bool:
        if not may_be_scratch(self._setup, folder) or in_git_folder(folder):
            return False
        if any(within(path, folder) or within(folder, path) for path in self._kept):
            return False
        if not (named_as_scratch(self._setup, folder) or self._is_ignored(folder)):
            return False
        return not (self._guards_something(folder) or self._is_tracked(folder))

    def _is_ignored(self, folder: str) -> bool:
        if any(
            self._ignores.match(parent(each), each, is_folder=True)
            for each in [folder, *ancestors(folder)[:-1]]
        ):
            return True
        # `venv` and Meson ignore their own output, with a `*` inside it.
        return self._ignores.match(folder, f"{folder}/any name", is_folder=False)

    def expect(self, folders: Iterable[str]) -> None:
        """Learning of many at once is far quicker than of each in turn."""
        if unknown := {above for folder in folders for above in ancestors(folder)} - self._learnt:
            self._protection.learn(unknown)
            self._learnt |= unknown

    def _guards_something(self, folder: str) -> bool:
        self.expect([folder])
        return self._protection.covers(folder, folder=True) or self._protection.reaches_into(folder)

    def _is_tracked(self, folder: str) -> bool:
        # A repository of its own, such as a worktree of published pages, tracks what it holds.
        if self._tree.status(child(folder, ".git")):
            return True
        if (repository := repository_of(self._tree, folder)) is None:
            return False
        top, index = repository
        if index not in self._indexes:
            self._indexes[index] = index_content(self._tree, index) + self._shared_indexes(index)
        name = as_tracked(top, folder)
        # A submodule is tracked under the folder's own name.
        if not any(gitindex.may_track(self._indexes[index], name + end) for end in (b"/", b"\0")):
            return False
        if index not in self._tracked:
            parsed = gitindex.parse(self._indexes[index])
            self._tracked[index] = parsed and [entry.path for entry in parsed.entries]
        tracked = self._tracked[index]
        return tracked is None or any(path == name or path.startswith(name + b"/") for path in tracked)

    def _shared_indexes(self, index: str) -> bytes:
        # With these after it a split index no longer parses, so any mention counts as tracked.
        folder = parent(index)
        names = self._tree.names(folder) if self._tree.is_folder(folder) else []
        shared = (os.path.join(folder, name) for name, _ in names if name.startswith("sharedindex."))
        return b"".join(index_content(self._tree, path) for path in shared)
