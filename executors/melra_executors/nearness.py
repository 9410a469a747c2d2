"""Find the part of a text that comes nearest to what an edit looked for."""

from __future__ import annotations

import difflib
import heapq
import re
from collections.abc import Callable

MAX_SHOWN_CHARS = 2000
_SCORED_LINES = 500_000
_CANDIDATES = 20
_COMPARED_LINES = 200
_COMPARED_CHARS = 300
_FRAGMENT_CHARS = 8


def nearest(text: str, old: str, line_end: str, pulse: Callable[[], None]) -> tuple[int, str] | None:
    """The number of its first line, and the text, with plain line ends."""
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").split(line_end, _SCORED_LINES)[:_SCORED_LINES]
    wanted = old.replace("\r\n", "\n").replace(line_end, "\n").strip("\n").split("\n")
    sought = [squeezed(line)[:_COMPARED_CHARS] for line in wanted[:_COMPARED_LINES]]
    bare = list(map(squeezed, lines))
    # Counting shared triples is linear, and leaves the quadratic comparison a few candidates.
    # The second line tells apart the places of a first that comes many times.
    anchors = heapq.nlargest(2, range(len(sought)), key=lambda index: len(sought[index]))
    triples = {index: re.findall("...", sought[index][:60]) for index in anchors}

    def promise(start: int) -> int:
        pulse()
        shared = 0
        for index, some in triples.items():
            line = bare[start + index] if start + index < len(bare) else ""
            shared += sum(map(line.__contains__, some)) + (line == sought[index])
        return shared

    def likeness(start: int) -> tuple[float, int]:
        total = 0.0
        for one, line in zip(sought, bare[start : start + len(sought)], strict=False):
            pulse()
            other = _part_like(line, one, 2)
            total += len(one) * (1 if one in line else difflib.SequenceMatcher(None, one, other).ratio())
        return total / (sum(map(len, sought)) or 1), -start

    best, start = max(map(likeness, heapq.nlargest(_CANDIDATES, range(len(bare)), key=promise)))
    if best < 0.5:
        return None
    found = lines[-start : -start + len(wanted)]
    if len(found[0]) > MAX_SHOWN_CHARS:
        found[0] = _part_like(found[0], wanted[0], 40)
    return 1 - start, "\n".join(found)


def _part_like(line: str, wanted: str, margin: int) -> str:
    """Of a long line, such as a minified file has, the stretch that shares most fragments with `wanted`."""
    offsets = range(0, min(len(wanted), _COMPARED_CHARS), _FRAGMENT_CHARS // 2)
    places = ((line.find(wanted[at : at + _FRAGMENT_CHARS]), at) for at in offsets)
    starts = {max(0, found - at - margin) for found, at in places if found >= 0} or {0}
    parts = [line[start : start + len(wanted) + 2 * margin] for start in sorted(starts)]
    return max(parts, key=lambda part: sum(wanted[at : at + _FRAGMENT_CHARS] in part for at in offsets))


def squeezed(text: str) -> str:
    return "".join(text.split())
