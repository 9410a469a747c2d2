"""Tell which new files of a change set are old ones under another name. As for Git, content decides."""

from __future__ import annotations

from collections import Counter
from functools import cache

from melra_executors.changes import FILE, Change
from melra_executors.tree import Tree

_MAX_COMPARED_BYTES = 1 << 20
_MAX_COMPARED_FILES = 200


def not_renamed(lower: Tree, upper: Tree, arrivals: list[Change], changes: list[Change]) -> list[str]:
    """The arrivals that no departure among the changes accounts for. Each accounts for one at most."""
    departures: dict[str, list[Change]] = {}
    for change in changes:
        if change.before and change.before.type == FILE and not change.keeps_content:
            departures.setdefault(change.before.sha256, []).append(change)
    edited = []
    for path, _, after in arrivals:
        if after and departures.get(after.sha256):
            departures[after.sha256].pop()
        else:
            edited.append(path)
    deleted = [c.path for same in departures.values() for c in same if c.after is None][:_MAX_COMPARED_FILES]

    @cache
    def lines(tree: Tree, path: str) -> Counter[bytes]:
        return Counter((tree.read(path, _MAX_COMPARED_BYTES) or b"").splitlines(keepends=True))

    left = edited[_MAX_COMPARED_FILES:]
    for path in edited[:_MAX_COMPARED_FILES]:
        upper.pulse()
        if source := next(
            (old for old in deleted if _are_alike(lines(lower, old), lines(upper, path))), None
        ):
            deleted.remove(source)
        else:
            left.append(path)
    return left


def _are_alike(old: Counter[bytes], new: Counter[bytes]) -> bool:
    return 2 * _size(old & new) >= max(_size(old), _size(new), 1)


def _size(lines: Counter[bytes]) -> int:
    return sum(len(line) * count for line, count in lines.items())
