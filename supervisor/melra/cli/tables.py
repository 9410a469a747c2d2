"""Tables and lists for people. Whatever a cell holds stays text, on its own line and in its own column."""

import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from melra.cli import shell

_GAP = "  "
_MIN_CUT_WIDTH = 16
_GREEN, _RED, _YELLOW, _CYAN, _BOLD = "32", "31", "33", "36", "1"
_COLOURS = {
    **dict.fromkeys(("verified_success", "verified_complete", "pass", "allow", "yes"), _GREEN),
    **dict.fromkeys(("failed", "policy_blocked", "budget_exhausted", "fail", "deny", "no"), _RED),
    **dict.fromkeys(("awaiting_approval", "recovery_required", "partial", "warn", "confirm"), _YELLOW),
    **dict.fromkeys(("awaiting_input", "paused", "suspended"), _YELLOW),
    **dict.fromkeys(("running", "verifying"), _CYAN),
}
_UNITS = ((86_400, "d"), (3600, "h"), (60, "m"), (1, "s"))


def tinted(word: str) -> str:
    return shell.coloured(word, _COLOURS.get(word.strip()))


def print_table(titles: Sequence[str], rows: Iterable[Sequence[str]], *, status: int | None = None) -> None:
    """The last column gives way to the terminal's width. `status` is the column to colour."""
    table = [list(titles), *([shell.visible(cell, keep="") for cell in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    room = max(
        _MIN_CUT_WIDTH, shutil.get_terminal_size().columns - sum(widths[:-1]) - len(_GAP) * (len(widths) - 1)
    )
    for number, (*cells, last) in enumerate(table):
        padded = [cell + " " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=False)]
        if number and status is not None:
            padded[status] = tinted(padded[status])
        line = _GAP.join([*padded, _cut(last, room)]).rstrip()
        print(line if number else shell.coloured(line, _BOLD))


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """A list takes a line for each item. What is empty is left out."""
    shown = [(name, value if isinstance(value, list) else [value]) for name, value in fields if value]
    width = max(len(name) for name, _ in shown)
    for name, values in shown:
        for number, value in enumerate(values):
            label = shell.coloured(("" if number else name).ljust(width), _BOLD)
            print(f"{label}{_GAP}{tinted(shell.visible(str(value), keep=''))}")


def age(stamp: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(stamp)).total_seconds()
    return next((f"{int(seconds // size)}{unit} ago" for size, unit in _UNITS if seconds >= size), "now")


def size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count} B"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _cut(text: str, room: int) -> str:
    if _width(text) <= room:
        return text
    text = text[:room]
    while _width(text) > room - 3:
        text = text[:-1]
    return f"{text}..."
