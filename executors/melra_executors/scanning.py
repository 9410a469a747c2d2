"""Search without ripgrep, and find what it would."""

from __future__ import annotations

import codecs
import re
import warnings
from collections.abc import Callable, Iterator
from itertools import islice

from melra_executors import text
from melra_executors.failure import Failure
from melra_executors.patterns import POSIX_CLASSES
from melra_executors.ripgrep import MAX_FILE_BYTES, Match
from melra_executors.tree import Tree

_MARKS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[\^?+\]?+(?>(?:\[:[a-z]+:\]|\\.|[^\]])*)\]")
_NAMED_CLASS = re.compile(r"\[:([a-z]+):\]")
_NAMED = POSIX_CLASSES | {"ascii": r"\x00-\x7f", "word": "0-9A-Za-z_"}


def invalid_pattern(why: str) -> Failure:
    return Failure(
        "file_search_pattern_invalid",
        f"The pattern is not one that can be searched for ({why[:100]}).",
        "A match lies within one line. Leave out `regex` to search for the text as it is.",
    )


def require_one_line(source: str, *, regex: bool) -> None:
    if "\n" in source or "\0" in source or (regex and "\\n" in _ESCAPE_OR_CLASS.findall(source)):
        raise invalid_pattern("it holds a line break or a NUL")


class Scanner:
    def __init__(self, tree: Tree, source: str, *, regex: bool) -> None:
        self._tree = tree
        self._literal = "" if regex else source
        self._fits: Callable[[str], object] = (
            _compiled(source).search if regex else lambda line: source in line
        )

    def matches(self, path: str, most: int) -> list[Match]:
        """A binary file has none."""
        found, number = list[Match](), 1
        for block in self._blocks(path):
            if "\0" in block:
                return []
            if self._literal in block:
                lines = enumerate(block.replace("\r\n", "\n").removesuffix("\n").split("\n"), number)
                found += islice(((path, *each) for each in lines if self._fits(each[1])), most - len(found))
            if len(found) == most:
                break
            number += block.count("\n")
        return found

    def _blocks(self, path: str) -> Iterator[str]:
        """Whole lines, in bounded memory."""
        decoder, unended, length = None, list[str](), 0
        for chunk in self._tree.content(path):
            if decoder is None:
                decoder = codecs.getincrementaldecoder(_MARKS.get(chunk[:2], text.UTF8))("replace")
                piece = decoder.decode(chunk).removeprefix("\ufeff")
            else:
                piece = decoder.decode(chunk)
            cut = len(piece) if "\0" in piece or length > MAX_FILE_BYTES else piece.rfind("\n") + 1
            if cut:
                yield "".join([*unended, piece[:cut]])
                unended, length = [], 0
            unended.append(piece[cut:])
            length += len(piece) - cut
        if decoder and (last := "".join([*unended, decoder.decode(b"", True)])):
            yield last


def _compiled(source: str) -> re.Pattern[str]:
    def spelt_out(token: re.Match[str]) -> str:
        # Python would take `[[:digit:]]` for something else, and say nothing.
        return token[0][0] + _NAMED_CLASS.sub(lambda named: _NAMED.get(named[1], named[0]), token[0][1:])

    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(_ESCAPE_OR_CLASS.sub(spelt_out, source))
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise invalid_pattern(str(error)) from None
