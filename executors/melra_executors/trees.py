"""Questions about a Git tree."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator

import pygit2
from pygit2.enums import AttrCheck, FileMode

from melra_executors.changes import MAX_HOPS, child, parent
from melra_executors.failure import Failure
from melra_executors.tree import checked_length

MAX_PATHS = 2_000_000
FILES = (FileMode.BLOB, FileMode.BLOB_EXECUTABLE)
_LARGE_FILE = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize \d+\n"
)


def entries_of(tree: pygit2.Tree | None) -> dict[str, pygit2.Object]:
    return {os.fsdecode(entry.raw_name or b""): entry for entry in tree or ()}


def require_sound(top: pygit2.Tree, pulse: Callable[[], None]) -> None:
    """Git can store a tree that it would never check out, or a small one that unfolds without end."""
    waiting, count = [(".", top)], 0
    while waiting:
        folder, tree = waiting.pop()
        pulse()
        entries = entries_of(tree)
        if len(entries) < len(tree) or any(n.lower() in ("", ".", "..", ".git") or "/" in n for n in entries):
            cause = f"The tree has a name in {folder!r} that no checkout may have."
            raise Failure("gate_tree_invalid", cause, "`git fsck` says which.")
        if (count := count + len(entries)) > MAX_PATHS:
            cause = f"The tree has over {MAX_PATHS:,} paths."
            raise Failure("gate_tree_too_large", cause, "The gate takes no more.")
        for name, entry in entries.items():
            if isinstance(entry, pygit2.Tree):
                waiting.append((checked_length(child(folder, name)), entry))


def detours(top: pygit2.Tree, path: str) -> Iterator[str]:
    """Each link that is met on following a path, and then where they have led."""
    here, rest, hops = ".", path.split("/"), 0
    while rest:
        name = rest.pop(0)
        if name == ".." and here == ".":
            return
        if name in ("", ".", ".."):
            here = parent(here) if name == ".." else here
            continue
        here = child(here, name)
        if here in top and top[here].filemode == FileMode.LINK:
            yield here
            target, hops = os.fsdecode(top[here].read_raw()), hops + 1
            if target.startswith("/") or hops > MAX_HOPS:
                return
            here, rest = parent(here), target.split("/") + rest
    if hops and here != ".":
        yield here


def large_file_digest(repository: pygit2.Repository, path: str, blob: bytes) -> str | None:
    """Of the content that a Git LFS pointer stands for. The index's attributes must say that it is one."""
    if not (found := _LARGE_FILE.fullmatch(blob)):
        return None
    flags = AttrCheck.INDEX_ONLY | AttrCheck.NO_SYSTEM
    return found[1].decode() if repository.get_attr(os.fsencode(path), "filter", flags) == "lfs" else None
