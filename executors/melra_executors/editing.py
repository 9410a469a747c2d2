"""Replace literal text in a file, and leave every other byte as it is."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate, chain, islice

from melra_executors import text as texts
from melra_executors.failure import Failure
from melra_executors.nearness import MAX_SHOWN_CHARS, nearest, squeezed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

_LINE_END = re.compile(r"\r?\n")
_ANY_END = re.compile(r"\r\n|\n|\r")
_PLACES_LISTED = 10

# Gives the start and stop of each place, and is told whether places may overlap.
_Finder = Callable[[bool], Iterator[tuple[int, int]]]


class Miss(Failure):
    """`found` quotes the file, so it goes in the result and not in the cause, which is stored."""

    def __init__(self, code: str, cause: str, fix: str, found: Message) -> None:
        super().__init__(code, cause, fix)
        self.found = found


def edited(
    path: str, data: bytes, edits: list[Message], max_bytes: int, pulse: Callable[[], None]
) -> tuple[bytes, int]:
    """The new content, and how many places were replaced. Each edit sees the one before it."""
    text, encoding = texts.decode(data)
    replaced = 0
    for number, edit in enumerate(edits, 1):
        which = f"Edit {number}: " if len(edits) > 1 else ""
        text, count = _apply(text, edit, f"{which}{path!r}", max_bytes, pulse)
        replaced += count
    try:
        content = texts.encode(text, encoding)
    except UnicodeEncodeError as error:
        raise Failure(
            "file_edit_not_encodable",
            f"{path!r} is not in Unicode, and {encoding} has no U+{ord(text[error.start]):04X}.",
            "Use another character, or convert the file first.",
        ) from None
    if len(content) > max_bytes:
        raise too_large(repr(path), max_bytes)
    return content, replaced


def _apply(
    text: str, edit: Message, subject: str, max_bytes: int, pulse: Callable[[], None]
) -> tuple[str, int]:
    old, new = edit["old"], edit["new"]
    line_end = texts.line_end_of(text)
    # An edit that differs in nothing but line ends is about them.
    about_line_ends = old != new and _LINE_END.split(old) == _LINE_END.split(new)
    find = _exactly(text, old) if about_line_ends or "\n" not in old else _whatever_line_ends(text, old)
    places = find(not edit["all"])
    first = list(islice(places, 1 if edit["all"] else _PLACES_LISTED))
    if not first:
        raise _not_found(text, old, subject, pulse)
    if len(first) > 1:
        raise _ambiguous([text.count(line_end, 0, start) + 1 for start, _ in first], subject)

    fitted = cache(lambda matched, usual: _with_line_ends(new, matched, usual))
    ends = _ANY_END if line_end == "\r" else _LINE_END
    pieces, done, size, line_stop, usual = [], 0, len(text), -1, "\n"
    for start, stop in chain(first, places):
        pulse()
        replacement = new
        if "\n" in new and not about_line_ends:
            if line_stop < start:
                line_stop, usual = _line_end_from(text, start, ends)
            replacement = fitted(text[start:stop], usual)
        if (size := size + len(replacement) - (stop - start)) > max_bytes:
            raise too_large(subject, max_bytes)
        pieces += [text[done:start], replacement]
        done = stop
    return "".join([*pieces, text[done:]]), len(pieces) // 2


def _exactly(text: str, old: str) -> _Finder:
    def find(overlapping: bool) -> Iterator[tuple[int, int]]:
        at = text.find(old)
        while at >= 0:
            # Half of a CRLF is not a line end.
            splits = old[0] == "\n" and text[at - 1 : at] == "\r"
            if not splits:
                yield at, at + len(old)
            at = text.find(old, at + (1 if overlapping or splits else len(old)))

    return find


def _whatever_line_ends(text: str, old: str) -> _Finder:
    """By plain search in a copy with one kind of line end. A pattern would be quadratic on repeated lines."""
    sought = old.replace("\r\n", "\n")
    if texts.line_end_of(text) == "\r":
        return _exactly(text, sought.replace("\n", "\r"))
    runs = text.split("\r\n")
    plain = "\n".join(runs)
    if sought not in plain:
        # It may yet be there to the letter, ending in the middle of a CRLF.
        return _exactly(text, old)
    # Where in the copy each CRLF is.
    shortened = list(accumulate((len(run) + 1 for run in runs[:-1]), initial=-1))[1:]

    def find(overlapping: bool) -> Iterator[tuple[int, int]]:
        at = plain.find(sought)
        while at >= 0:
            stop = at + len(sought)
            yield at + bisect_left(shortened, at), stop + bisect_left(shortened, stop)
            at = plain.find(sought, at + 1 if overlapping else stop)

    return find


def _line_end_from(text: str, start: int, ends: re.Pattern[str]) -> tuple[int, str]:
    """Where the line ends, and how. The last line, if it has no end, takes after the first."""
    if found := ends.search(text, start):
        return found.start(), found[0]
    found = ends.search(text)
    return len(text), found[0] if found else "\n"


def _with_line_ends(new: str, matched: str, usual: str) -> str:
    """Lines that stay keep their own ends, which matters where a file mixes them."""
    ends = _ANY_END if usual == "\r" else _LINE_END
    old_lines, old_ends = ends.split(matched), ends.findall(matched)
    lines = _LINE_END.split(new)
    chosen = [end if end == "\r\n" and usual != "\r" else usual for end in _LINE_END.findall(new)]
    if len(lines) == len(old_lines):
        chosen = old_ends
    else:
        shared = min(len(chosen), len(old_ends))
        for index in range(1, shared + 1):
            if lines[-index] != old_lines[-index]:
                break
            chosen[-index] = old_ends[-index]
        for index in range(shared):
            if lines[index] != old_lines[index]:
                break
            chosen[index] = old_ends[index]
    return "".join(line + end for line, end in zip(lines, [*chosen, ""], strict=True))


def _ambiguous(lines: list[int], subject: str) -> Miss:
    return Miss(
        "file_edit_ambiguous",
        f"{subject} has that text more than once (lines {', '.join(map(str, lines))}), so nothing changed.",
        "Give more of the text around it, or pass `all: true`.",
        {"lines": lines},
    )


def _not_found(text: str, old: str, subject: str, pulse: Callable[[], None]) -> Miss:
    code, cause = "file_edit_not_found", f"{subject} does not have that text, so nothing changed."
    shown = texts.shown(text)
    found = nearest(shown, old, texts.line_end_of(text), pulse)
    if found is None:
        return Miss(code, f"{cause} Nothing comes near it.", "Read the file again.", {})
    line, near = found
    how = "differs only in white space" if squeezed(old) in squeezed(near) else "comes nearest"
    fix = "Copy `old` from `nearest` in the result."
    if "\ufffd" in near and shown != text:
        how, fix = "has bytes that are not text", "They are shown as U+FFFD. Keep `old` to one side of them."
    cause += f" The text at line {line} {how}."
    return Miss(code, cause, fix, {"nearest": {"line": line, "text": near[:MAX_SHOWN_CHARS]}})


def too_large(subject: str, max_bytes: int) -> Failure:
    return Failure(
        "file_size_limit_exceeded",
        f"{subject} would pass the {max_bytes} bytes that policy allows.",
        "The operator can raise `maxFileBytes`.",
    )
