"""Tell what an agent is doing from its terminal. The rules, and how they are anchored, are in `screens.json`.

Hooks say when a turn begins and ends. They miss Esc, the answer to a dialog, and every dialog at start-up.
"""

import re
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from melra.contract.canonical import JsonObject
from melra.sandbox.profiles import read_data

Reading = Literal["blocked", "working", "interrupted", "ready", "unknown"]
_BY_PRIORITY: tuple[Reading, ...] = ("blocked", "working", "unknown", "interrupted")
# An input box may hold a draft as tall as the screen.
_MAX_LINES, _MAX_COLUMNS = 120, 500


class _Rule(NamedTuple):
    reading: Reading
    part: str
    last: int
    pattern: re.Pattern[str]


class _Rules(NamedTuple):
    box: re.Pattern[str]
    signs: list[_Rule]


def has_rules(kind: str) -> bool:
    return kind in _rules()[0]


def takes_a_prompt(kind: str, reading: str) -> bool:
    """Where an input box can be recognised it must be seen, since not every dialog or mode can."""
    return reading in ("ready" if has_rules(kind) else "unknown", "interrupted")


# Most screens are as they were a moment ago.
@lru_cache(maxsize=64)
def read_screen(kind: str, title: str, text: str) -> Reading:
    """`text` is what is in view, with no escape sequences. Only a kind that has rules is ever `ready`."""
    known, general = _rules()
    rules = known.get(kind, general)
    lines = [kept + "\n" for line in text.split("\n") if (kept := line[:_MAX_COLUMNS].rstrip())][-_MAX_LINES:]
    parts = {"title": [title], "above": [], "box": [], "below": lines}
    if box := rules.box.search(screen := "".join(lines)):
        top, foot = (screen.count("\n", 0, box.start(group)) for group in (0, "below"))
        parts |= {"above": lines[:top], "box": lines[top:foot], "below": lines[foot:]}
    for rule in rules.signs:
        if rule.pattern.search("".join(parts[rule.part][-rule.last :])):
            return rule.reading
    return "ready" if box and kind in known else "unknown"


@cache
def _rules() -> tuple[dict[str, _Rules], _Rules]:
    data = read_data("screens")
    return {kind: _compiled(each) for kind, each in data["kinds"].items()}, _compiled(data["general"])


def _compiled(data: JsonObject) -> _Rules:
    signs = [
        _Rule(reading, each["in"], each.get("last", 1), re.compile(each["pattern"], re.MULTILINE))
        for reading in _BY_PRIORITY
        for each in data.get(reading, ())
    ]
    return _Rules(re.compile(data["box"], re.MULTILINE), signs)
