"""What a change set is made of. The journal stores these tuples, so their order is a format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

FILE, DIRECTORY, SYMLINK, OTHER = "file", "directory", "symlink", "other"

# In a linked worktree, the top folder of the paths that lie in the repository's own Git folder.
LINKED = ":git"

MAX_CHANGES = 200_000
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 4000
# The kernel follows no more links than this.
MAX_HOPS = 40
# All the paths of one set together.
MAX_SET_PATH_CHARS = 64 << 20


class Entry(NamedTuple):
    """The state of one path. A link's content is its target; a folder has none."""

    type: str
    # Permission bits only: a change set never carries setuid or setgid.
    mode: int
    size: int = 0
    sha256: str = ""
    # Zero means the time at which it is applied.
    mtime_ns: int = 0


class Change(NamedTuple):
    path: str
    before: Entry | None
    after: Entry | None

    @classmethod
    def from_row(cls, row: list[object]) -> Change:
        path, *states = row
        return cls(path, *(state and Entry(*state) for state in states))  # type: ignore[arg-type,misc]

    @property
    def keeps_content(self) -> bool:
        return bool(self.before and self.after) and same_content(self.before, self.after)


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.type == DIRECTORY


def same_content(one: Entry | None, other: Entry | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.type == other.type and one.sha256 == other.sha256


def same_state(one: Entry | None, other: Entry | None) -> bool:
    return same_content(one, other) and (one is None or other is None or one.mode == other.mode)


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "."


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def child(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder}/{name}"


def ancestors(path: str) -> list[str]:
    """The folders above a path, nearest first, ending in `.`."""
    found = []
    while path != ".":
        path = parent(path)
        found.append(path)
    return found


def within(path: str, folder: str) -> bool:
    return folder == "." or path == folder or path.startswith(folder + "/")


def is_carried(path: str, rename: Sequence[str] | None) -> bool:
    """Whether a path lies at either end of a move, and so changes by that one rename alone."""
    return any(within(path, end) for end in rename or ())
