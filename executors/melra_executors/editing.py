"""Replace literal text in a file, and leave every other byte as it is."""

from __future__ import annotations

import difflib
import re

from melra_executors import text as texts
from melra_executors.failure import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

_LINE_END = re.compile(r"\r?\n")
_ANY_END = re.compile(r"\r\n|\n|\r")
_NEAREST_CHARS = 2000
_SCORED_LINES = 200_000
_COMPARED_LINES = 200
_COMPARED_CHARS = 300


class Miss(Failure):
    """`found` quotes the file, so it goes in the result and not in the cause, which is stored."""

    def __init__(self, code: str, cause: str, fix: str, found: Message) -> None:
        super().__init__(code, cause, fix)
        self.found = found


def edited(path: str, data: bytes, edits: list[Message], max_bytes: int) -> tuple[bytes, int]:
    """The new content, and how many places were replaced. Each edit sees the one before it."""
    text, encoding = texts.decode(data)
    replaced = 0
    for number, edit in enumerate(edits, 1):
        which = f"Edit {number}: " if len(edits) > 1 else ""
        text, count = _apply(text, edit, f"{which}{path!r}", max_bytes)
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


def _apply(text: str, edit: Message, subject: str, max_bytes: int) -> tuple[str, int]:
    old, new = edit["old"], edit["new"]
    # An edit that differs in nothing but line ends is about them.
    about_line_ends = _LINE_END.split(old) == _LINE_END.split(new)
    line_end = "\r" if "\r" in text and "\n" not in text else r"(?:\r\n|(?<!\r)\n)"
    pieces = [old] if about_line_ends else _LINE_END.split(old)
    pattern = re.compile(line_end.join(map(re.escape, pieces)))
    first = pattern.search(text)
    if first is None:
        raise _not_found(text, old, subject)
    if not edit["all"] and pattern.search(text, first.start() + 1):
        raise _ambiguous(text, pattern, subject)
    size, following_end = len(text), None

    def replacement(match: re.Match[str]) -> str:
        nonlocal size, following_end
        size += len(new) - len(match[0])
        if size > max_bytes:
            raise too_large(subject, max_bytes)
        if about_line_ends or "\n" not in new:
            return str(new)
        if following_end is None or 0 <= following_end[0] < match.start():
            following_end = _line_end_from(text, match.start())
        return _with_line_ends(new, match[0], following_end[1])

    return pattern.subn(replacement, text)


def _line_end_from(text: str, start: int) -> tuple[int, str]:
    """Where the line ends, and how. The last line, if it has no end, takes after the first."""
    ends = _LINE_END if "\n" in text else _ANY_END
    if found := ends.search(text, start):
        return found.start(), found[0]
    found = ends.search(text)
    return -1, found[0] if found else "\n"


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


def _ambiguous(text: str, pattern: re.Pattern[str], subject: str) -> Miss:
    lines, start = list[int](), 0
    while len(lines) < 10 and (match := pattern.search(text, start)):
        lines.append(text.count("\n", 0, match.start()) + 1)
        start = match.start() + 1
    return Miss(
        "file_edit_ambiguous",
        f"{subject} has that text more than once (lines {', '.join(map(str, lines))}), so nothing changed.",
        "Give more of the text around it, or pass `all: true`.",
        {"lines": lines},
    )


def _not_found(text: str, old: str, subject: str) -> Miss:
    code, cause = "file_edit_not_found", f"{subject} does not have that text, so nothing changed."
    lines, wanted = _ANY_END.split(texts.shown(text)), _ANY_END.split(old.strip("\r\n"))
    start = _nearest_start(lines, wanted)
    if start is None:
        return Miss(code, f"{cause} Nothing comes near it.", "Read the file again.", {})
    nearest = "\n".join(lines[start : start + len(wanted)])
    how = "differs only in white space" if _squeezed(old) in _squeezed(nearest) else "comes nearest"
    return Miss(
        code,
        f"{cause} The text at line {start + 1} {how}.",
        "Copy `old` from `nearest` in the result.",
        {"nearest": {"line": start + 1, "text": nearest[:_NEAREST_CHARS]}},
    )


def _nearest_start(lines: list[str], wanted: list[str]) -> int | None:
    bare = [_squeezed(line)[:_COMPARED_CHARS] for line in lines]
    sought = [_squeezed(line)[:_COMPARED_CHARS] for line in wanted[:_COMPARED_LINES]]
    anchor = max(range(len(sought)), key=lambda index: len(sought[index]))
    # Counting shared triples is linear, and leaves the quadratic comparison a few candidates.
    triples = [sought[anchor][at : at + 3] for at in range(0, min(len(sought[anchor]), 72), 3)]
    scores = [sum(map(line.__contains__, triples)) for line in bare[:_SCORED_LINES]]
    candidates = sorted(range(len(scores)), key=lambda at: (bare[at] != sought[anchor], -scores[at]))[:20]

    def likeness(start: int) -> float:
        total = 0.0
        for one, other in zip(sought, bare[start : start + len(sought)], strict=False):
            total += len(one) * (1 if one in other else difflib.SequenceMatcher(None, one, other).ratio())
        return total / (sum(map(len, sought)) or 1)

    ranked = [(likeness(start), -start) for start in {max(0, at - anchor) for at in candidates}]
    best, start = max(ranked)
    return -start if best >= 0.5 else None


def _squeezed(text: str) -> str:
    return "".join(text.split())


def too_large(subject: str, max_bytes: int) -> Failure:
    return Failure(
        "file_size_limit_exceeded",
        f"{subject} would pass the {max_bytes} bytes that policy allows.",
        "The operator can raise `maxFileBytes`.",
    )
