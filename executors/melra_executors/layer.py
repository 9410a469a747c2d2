"""Read an overlay's upper layer as a change set.

The layer was written by foreign code. It is read after that code has ended, through no link, and
only files, folders and links are taken from it.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from itertools import islice

from melra_executors.changes import (
    DIRECTORY,
    LINKED,
    OTHER,
    Change,
    ancestors,
    child,
    is_folder,
    parent,
    same_state,
)
from melra_executors.failure import Failure
from melra_executors.grafting import MERGE, REMOVE, REPLACE
from melra_executors.likeness import not_renamed
from melra_executors.repositories import folder_above
from melra_executors.scratch import Scratch
from melra_executors.tree import Tree, checked_length

# A removed scratch folder with no more names than this is journalled like any other.
_SMALL_SCRATCH = 1000
_SMALL_SCRATCH_BYTES = 32 << 20


class Layer:
    def __init__(
        self, lower: Tree, upper: Tree, started_ns: int, scratch: Scratch, hidden: Iterable[str]
    ) -> None:
        self._lower = lower
        self._upper = upper
        self._started_ns = started_ns
        self._scratch = scratch
        # Filled in by `changes`: the scratch folders that it left out, and what is to become of each.
        self.grafts: list[tuple[str, str]] = []
        self._split: set[str] = set()
        self._hidden = set(hidden)
        # Likewise: the hidden paths that the command removed or replaced. They are not even read.
        self.spared: set[str] = set()

    def changes(self) -> Iterator[Change]:
        # An opaque folder was removed and made again: nothing of the old one shows through it.
        waiting = [(".", False), *([(LINKED, False)] if self._upper.linked else [])]
        while waiting:
            folder, opaque = waiting.pop()
            names = self._upper.names(folder)
            if opaque and self._lower.is_folder(folder):
                remade = {name for name, _ in names}
                for name, _ in self._lower.names(folder):
                    if name not in remade:
                        yield from self._removal(child(folder, name))
            for name, kind in names:
                path = checked_length(child(folder, name))
                if path == LINKED and self._lower.linked:
                    raise Failure(
                        "path_reserved", f"No file here may be named {LINKED!r}.", "Choose another name."
                    )
                if self._spares(path):
                    continue
                if (
                    kind == DIRECTORY
                    and self._is_scratch(path, replaced=opaque)
                    and self._has_room_for_folder(path)
                ):
                    replaces = opaque or self._attribute(path, "opaque") == b"y"
                    self.grafts.append((path, REPLACE if replaces and self._lower.status(path) else MERGE))
                    continue
                if kind == OTHER:
                    # A whiteout. A new socket or FIFO ends with its sandbox, which comes to the same.
                    if not self._is_copied_up(path):
                        yield from self._removal(path)
                    continue
                before, after = self._lower.entry(path), self._upper.entry(path)
                if before != after:
                    yield Change(path, before, after)
                if kind == DIRECTORY:
                    waiting.append((path, opaque or self._attribute(path, "opaque") == b"y"))
                elif is_folder(before):
                    yield from self._emptying(path)

    def _is_scratch(self, folder: str, *, replaced: bool) -> bool:
        """A repository in a scratch folder is the user's work. Only the folders beside it stay scratch."""
        if not (parent(folder) in self._split or folder in self._scratch):
            return False
        if not self._reaches_repository(folder, replaced):
            return True
        if not self._lower.status(child(folder, ".git")):
            self._split.add(folder)
        return False

    def _reaches_repository(self, top: str, replaced: bool) -> bool:
        waiting = [(top, replaced)]
        while waiting:
            folder, whole = waiting.pop()
            if not self._lower.is_folder(folder):
                continue
            if self._lower.status(child(folder, ".git")):
                return True
            whole = whole or not self._upper.is_folder(folder) or self._attribute(folder, "opaque") == b"y"
            names = (self._lower if whole else self._upper).names(folder)
            waiting += [
                (child(folder, name), whole) for name, kind in names if kind == DIRECTORY or not whole
            ]
        return False

    def _spares(self, path: str) -> bool:
        if path in self._hidden and self._lower.status(path):
            self.spared.add(path)
        return path in self.spared

    def _is_copied_up(self, path: str) -> bool:
        """Whether a special file stands for one of its kind in the workspace, which was only touched."""
        copy, original = self._upper.status(path), self._lower.status(path)
        if copy is None or original is None or stat.S_ISCHR(copy.st_mode):
            return False
        return stat.S_IFMT(copy.st_mode) == stat.S_IFMT(original.st_mode)

    def _has_room_for_folder(self, path: str) -> bool:
        found = (self._lower.status(each) for each in (path, *ancestors(path)))
        return all(status is None or stat.S_ISDIR(status.st_mode) for status in found)

    def _goes_unrecorded(self, path: str) -> bool:
        if not (self._is_scratch(path, replaced=True) and self._lower.is_folder(path)):
            return False
        held = [self._lower.status(below) for below, _ in islice(self._lower.walk(path), _SMALL_SCRATCH + 1)]
        size = sum(status.st_size for status in held if status)
        if large := len(held) > _SMALL_SCRATCH or size > _SMALL_SCRATCH_BYTES:
            self.grafts.append((path, REMOVE))
        return large

    def _removal(self, path: str) -> Iterator[Change]:
        if not (self._spares(path) or self._goes_unrecorded(path)) and (before := self._lower.entry(path)):
            yield Change(path, before, None)
            if is_folder(before):
                yield from self._emptying(path)

    def _emptying(self, folder: str) -> Iterator[Change]:
        left_out = set()
        for path, kind in self._lower.walk(folder, lambda below: below not in left_out):
            if self._spares(path) or (kind == DIRECTORY and self._goes_unrecorded(path)):
                left_out.add(path)
            elif before := self._lower.entry(path):
                yield Change(path, before, None)

    def _attribute(self, path: str, name: str) -> bytes | None:
        with self._upper.open(path, os.O_RDONLY) as fd:
            try:
                return os.getxattr(fd, f"user.overlay.{name}")
            except OSError as error:
                if error.errno != errno.ENODATA:
                    raise
                return None

    def is_newer(self, path: str) -> bool:
        status = self._lower.status(path)
        return status is not None and status.st_ctime_ns >= self._started_ns

    def changed_meanwhile(self, changes: list[Change]) -> list[str]:
        """Paths where the command's view of the workspace was out of date."""
        real = [change for change in changes if not same_state(change.before, change.after)]
        stale = [c.path for c in real if c.before and self.is_newer(c.path)]
        orphans = [c for c in real if not c.before and self._lost_its_original(c.path)]
        # A file's rename in here leaves the same trace as its deletion outside. A folder's leaves none.
        stale += [c.path for c in orphans if is_folder(c.after)]
        if files := [c for c in orphans if not is_folder(c.after)]:
            stale += not_renamed(self._lower, self._upper, files, real)
        # Packing takes a branch's own file away, and with it the sign that the branch has moved.
        packs = {f"{git}/packed-refs" for change in real if (git := folder_above(change.path, "refs"))}
        stale += [path for path in sorted(packs) if self.is_newer(path)]
        folders = {folder for change in real if change.before for folder in ancestors(change.path)[:-1]}
        return stale + [folder for folder in sorted(folders) if self._swapped_meanwhile(folder)]

    def _lost_its_original(self, path: str) -> bool:
        copy = self._upper.status(path)
        return (
            copy is not None
            and not stat.S_ISLNK(copy.st_mode)
            and (stat.S_ISDIR(copy.st_mode) or copy.st_nlink == 1)
            and self.is_newer(parent(path))
            and self._attribute(path, "origin") is not None
        )

    def _swapped_meanwhile(self, folder: str) -> bool:
        # Renaming a folder moves its change time alone; adding a name to it moves both times.
        status = self._lower.status(folder)
        return status is not None and status.st_mtime_ns < self._started_ns <= status.st_ctime_ns
