"""Read text from the pixels, for what no program describes."""

from __future__ import annotations

import subprocess
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from melra_executors.desktop.elements import Element
from melra_executors.desktop.screen import Box, Screen
from melra_executors.failure import Failure

ROLE = "ocr"
MIN_CONFIDENCE = 0.6
# Tesseract is made for print. The letters of a screen are too small for it, unless that is very dense.
_MAX_ENLARGED_PIXELS = 2560 * 1600
_SPARSE_TEXT = "11"
_MAX_SPACE_LETTERS = 2


class Word(NamedTuple):
    text: str
    box: Box
    confidence: float


def read_phrases(program: str, screen: Screen) -> list[Element]:
    boxes = [box for window in screen.windows() if (box := window.box.within(screen.box))]
    if not boxes:
        return []
    area = _around(boxes)
    scale = 2 if area.width * area.height <= _MAX_ENLARGED_PIXELS else 1
    done = subprocess.run(
        [program, "stdin", "stdout", "--dpi", str(96 * scale), "--psm", _SPARSE_TEXT, "tsv"],
        input=_grey(screen.pixels(area), area, scale),
        capture_output=True,
        # Its threads wait by spinning, which on a busy machine takes many times as long as having none.
        env={"OMP_THREAD_LIMIT": "1"},
    )
    if done.returncode:
        raise Failure("computer_ocr_unavailable", "Tesseract failed.", "Install its data for English.")
    lines = defaultdict(list)
    for row in (line.split("\t") for line in done.stdout.decode(errors="replace").split("\n")[1:]):
        # The rest are mostly borders and icons.
        if len(row) == 12 and any(map(str.isalnum, row[11])):
            x, y, width, height = (int(number) // scale for number in row[6:10])
            box = Box(area.x + x, area.y + y, max(1, width), max(1, height))
            lines[tuple(row[2:5])].append(Word(row[11].strip(), box, round(float(row[10]) / 100, 2)))
    return [_phrase(words) for line in lines.values() for words in _apart(line)]


def _grey(rgb: bytes, area: Box, scale: int) -> bytes:
    """As a PGM. Green stands for brightness."""
    width = area.width * scale
    wide = bytearray(width * area.height)
    for offset in range(scale):
        wide[offset::scale] = rgb[1::3]
    rows = (wide[at : at + width] * scale for at in range(0, len(wide), width))
    return b"P5 %d %d 255\n" % (width, area.height * scale) + b"".join(rows)


def _apart(line: list[Word]) -> list[list[Word]]:
    """Split at gaps wider than a space. Only a whole part is a target, so `Delete` is not `Delete all`."""
    parts, letter = [line[:1]], sum(word.box.width for word in line) / sum(len(word.text) for word in line)
    for before, word in pairwise(line):
        if word.box.x - before.box.x - before.box.width > _MAX_SPACE_LETTERS * letter:
            parts.append([])
        parts[-1].append(word)
    return parts


def _phrase(words: Sequence[Word]) -> Element:
    """It is as sure as its least sure word."""
    return Element(
        ("", ""),
        role=ROLE,
        name=" ".join(word.text for word in words),
        box=_around([word.box for word in words]),
        confidence=min(word.confidence for word in words),
    )


def _around(boxes: Sequence[Box]) -> Box:
    x, y = min(box.x for box in boxes), min(box.y for box in boxes)
    return Box(
        x, y, max(box.x + box.width for box in boxes) - x, max(box.y + box.height for box in boxes) - y
    )
