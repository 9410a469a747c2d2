"""Keep Git from taking a hidden file for a deleted one.

A command is shown a copy of the index in which hidden files are marked skip-worktree. If it writes
an index of its own, the marks are taken off again before that lands.
"""

from __future__ import annotations

from melra_executors import gitindex
from melra_executors.changes import LINKED, within
from melra_executors.failure import Failure
from melra_executors.repositories import as_tracked, index_content
from melra_executors.tree import Linked, Tree


def is_under(path: bytes, tops: set[bytes]) -> bool:
    while path:
        if path in tops:
            return True
        path = path.rpartition(b"/")[0]
    return False


def _tracked_names(top: str, hidden: list[str]) -> set[bytes]:
    return {as_tracked(top, path) for path in hidden if within(path, top)}


def refuse_unshieldable(indexes: list[list[str]], direct: list[str]) -> None:
    """An index that is written directly is the real one, to which a hidden file would look deleted."""
    for top, index in indexes:
        if any(within(index, path) and not within(top, path) for path in direct):
            raise Failure(
                "writes_hold_git_index",
                f"`writes` holds {index!r}, through which Git would commit hidden files as deleted.",
                "Take the Git folder out of `writes`: a command can commit without that.",
            )


def shielded_indexes(
    root: str, linked: list[str] | None, indexes: list[list[str]], hidden: list[str]
) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """The copies to show: those in the workspace, and those in a linked worktree's Git folder."""
    tree = Tree(root, linked=Linked(*linked) if linked else None)
    copies = {
        path: _shielded(data, top, hidden) for top, path in indexes if (data := index_content(tree, path))
    }
    tree.close()
    outside = {path[len(LINKED) + 1 :]: copies.pop(path) for path in list(copies) if tree.is_linked(path)}
    return copies, outside


def _shielded(index: bytes, top: str, hidden: list[str]) -> bytes:
    parsed, names = gitindex.parse(index), _tracked_names(top, hidden)
    if parsed is None or parsed.is_split:
        return index
    return parsed.skipping(lambda path: is_under(path, names) or None)


def unshielded(old: bytes, new: bytes, top: str, hidden: list[str]) -> bytes:
    """The new index, in which a hidden file is marked only if the user had marked it."""
    before, after, names = gitindex.parse(old), gitindex.parse(new), _tracked_names(top, hidden)
    if before is None or after is None or before.is_split or after.is_split:
        return new
    users_own = before.skipped()
    # `git mv` carries a mark to a new name, where only the content tells that it is ours.
    contents = {row[1] for row in before.staged() if is_under(row[0], names) and row[0] not in users_own}
    tracked = {entry.path for entry in before.entries}
    moved = {row[0] for row in after.staged() if row[1] in contents and row[0] not in tracked}
    return after.skipping(lambda path: path in users_own if is_under(path, names) or path in moved else None)


def tracks_the_same(old: bytes, new: bytes, top: str, hidden: list[str]) -> bool:
    """Whether the new index is sure to track every hidden file as the old one did."""
    before, after, names = gitindex.parse(old), gitindex.parse(new), _tracked_names(top, hidden)
    if before is None or after is None or before.is_split or after.is_split:
        return False
    was, now = ([row[:2] for row in index.staged() if is_under(row[0], names)] for index in (before, after))
    return was == now
