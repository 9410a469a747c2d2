"""What a command has staged or unstaged outside a lane's scopes, which its next commit would hold."""

from __future__ import annotations

import os

from melra_executors import gitindex
from melra_executors.changes import LINKED, Change, child, parent
from melra_executors.repositories import index_content, read_or_nothing
from melra_executors.shielding import is_under
from melra_executors.tree import Tree


def staged_outside(lower: Tree, upper: Tree, changes: list[Change], scopes: list[str]) -> list[str]:
    """An index that cannot be read counts as one that tracks nothing."""
    if lower.linked is None:
        return []
    index = f"{LINKED}/worktrees/{lower.linked.name}/index"
    named = {change.path: change for change in changes}
    if not any(path == index or path.startswith(child(parent(index), "sharedindex.")) for path in named):
        return []

    def as_left(path: str) -> bytes:
        return read_or_nothing(upper if path in named else lower, path, gitindex.MAX_BYTES)

    new = gitindex.parse(as_left(index))
    if new and new.is_split:
        shared = gitindex.parse(as_left(child(parent(index), new.shared_name)))
        new = shared and new.joined(shared.entries)
    differing = _staged(gitindex.parse(index_content(lower, index))) ^ _staged(new)
    tops = set(map(os.fsencode, scopes))
    return sorted({os.fsdecode(path) for path, _, _ in differing if not is_under(path, tops)})


def _staged(index: gitindex.Index | None) -> set[tuple[bytes, bytes, int]]:
    rows = index.staged() if index else []
    return {(path, content, flags & gitindex.STAGE) for path, content, flags, _ in rows}
