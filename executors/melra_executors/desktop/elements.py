"""One thing on the screen, as its program describes it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from enum import IntEnum

from melra_executors.desktop.bus import Ref
from melra_executors.desktop.screen import Box, Placement

_MAX_ROLE_CHARS = 40
# AT-SPI's names, and others that callers use, for the roles that the web has taught them.
_ROLES = {
    "pushbutton": "button",
    "text": "textbox",
    "entry": "textbox",
    "passwordtext": "password",
    "frame": "window",
    "pagetab": "tab",
    "radiobutton": "radio",
    "tablecell": "cell",
    "group": "panel",
}
POPUPS = ("menu", "popupmenu", "combobox")


class State(IntEnum):
    ACTIVE = 1
    CHECKED = 4
    EDITABLE = 7
    EXPANDED = 10
    FOCUSED = 12
    MODAL = 16
    MULTI_LINE = 17
    SELECTED = 23
    SENSITIVE = 24
    SHOWING = 25
    VISIBLE = 30
    INDETERMINATE = 32


def plain_role(role: str) -> str:
    word = "".join(filter(str.isalnum, role[:_MAX_ROLE_CHARS].lower()))
    return _ROLES.get(word, word)


@dataclass(eq=False)
class Element:
    ref: Ref
    parent: Element | None = None
    role: str = ""
    name: str = ""
    value: str | None = None
    # As much of it as can be seen. None if nothing can, or if the program does not say where it is.
    box: Box | None = None
    states: int = 0
    interfaces: frozenset[str] = frozenset()
    children: list[Element] = field(default_factory=list)
    placement: Placement | None = None
    # Only for text that was read from the pixels.
    confidence: float | None = None

    def has(self, state: State) -> bool:
        return bool(self.states >> state & 1)

    @property
    def lineage(self) -> list[Element]:
        """From its program down to itself."""
        return [*(self.parent.lineage if self.parent else ()), self]

    @property
    def is_in_popup(self) -> bool:
        return any(each.role in POPUPS for each in self.lineage[:-1])

    @property
    def is_disabled(self) -> bool:
        return self.parent is not None and not self.has(State.SENSITIVE)

    def __str__(self) -> str:
        """One line, whatever a program has put in it."""
        shown = (State.FOCUSED, State.CHECKED, State.INDETERMINATE, State.SELECTED, State.EXPANDED)
        parts = [self.role, _quoted(self.name) if self.name else ""]
        parts += [f"= {_quoted(self.value)}" if self.value is not None else ""]
        parts += [f"[{state.name.lower()}]" for state in shown if self.has(state)]
        parts += ["[disabled]" * self.is_disabled]
        parts += [f"[confidence {self.confidence:.2f}]" if self.confidence is not None else ""]
        parts += ["@{},{}".format(*self.box.centre) if self.box else ""]
        return " ".join(filter(None, parts))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.replace("\n", "").isprintable())
