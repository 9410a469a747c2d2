"""Read the AT-SPI tree: what shows, as its programs describe it."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from melra_executors.desktop.bus import Bus, Call, Ref, attribute, method
from melra_executors.desktop.screen import Box

MAX_ELEMENTS = 3000
MAX_DEPTH = 64
MAX_CHILDREN = 1000
MAX_TEXT_CHARS = 4000
MAX_WALK_SECONDS = 8.0
REGISTRY: Ref = ("org.a11y.atspi.Registry", "/org/a11y/atspi/accessible/root")
_MAX_ROLE_CHARS = 40
_ON_SCREEN = 0
_LABELLED_BY = 2
# Elements are read so many at a time, with a look at the clock between.
_STRIDE = 100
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
}
_POPUPS = ("menu", "popupmenu", "combobox")


class State(IntEnum):
    ACTIVE = 1
    CHECKED = 4
    EDITABLE = 7
    EXPANDED = 10
    FOCUSED = 12
    MULTI_LINE = 17
    SELECTED = 23
    SENSITIVE = 24
    SHOWING = 25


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
        return any(each.role in _POPUPS for each in self.lineage[:-1])

    @property
    def is_disabled(self) -> bool:
        return self.parent is not None and not self.has(State.SENSITIVE)

    def __str__(self) -> str:
        """One line, whatever a program has put in it."""
        shown = (State.FOCUSED, State.CHECKED, State.SELECTED, State.EXPANDED)
        parts = [self.role, _quoted(self.name) if self.name else ""]
        parts += [f"= {_quoted(self.value)}" if self.value is not None else ""]
        parts += [f"[{state.name.lower()}]" for state in shown if self.has(state)]
        parts += ["[disabled]" * self.is_disabled]
        parts += [f"[confidence {self.confidence:.2f}]" if self.confidence is not None else ""]
        parts += ["@{},{}".format(*self.box.centre) if self.box else ""]
        return " ".join(filter(None, parts))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.replace("\n", "").isprintable())


class Tree:
    """Level by level, so that one program's endless list does not crowd out the windows of the others."""

    def __init__(self, bus: Bus | None, screen: Box) -> None:
        self.programs: list[Element] = []
        self.truncated = False
        self.unresponsive = 0
        self._screen = screen
        self._seen: set[Ref] = set()
        self._deadline = time.monotonic() + MAX_WALK_SECONDS
        if bus:
            self._walk(bus)

    def __iter__(self) -> Iterator[Element]:
        """All that lies in the programs, in their own order."""
        waiting = [child for program in self.programs for child in program.children][::-1]
        while waiting:
            yield (element := waiting.pop())
            waiting += reversed(element.children)

    def _walk(self, bus: Bus) -> None:
        bus.silent.clear()
        level = self._new(bus.ask(method(REGISTRY, "Accessible.GetChildren", "a(so)")) or [], None)
        for _ in range(MAX_DEPTH):
            below: list[Element] = []
            for at in range(0, len(level), _STRIDE):
                if time.monotonic() > self._deadline:
                    self.truncated = True
                    break
                shown = self._describe(bus, level[at : at + _STRIDE])
                _read_texts(bus, shown)
                below += self._children(bus, shown)
            level = below
        self.truncated |= bool(level)
        self.unresponsive = len(bus.silent)

    def _new(self, refs: list[Ref], parent: Element | None) -> list[Element]:
        # A program can make an element its own child.
        fresh = [ref for ref in dict.fromkeys(refs) if ref not in self._seen and ref[0].startswith(":")]
        taken = fresh[: min(MAX_CHILDREN, MAX_ELEMENTS - len(self._seen))]
        self.truncated |= len(taken) < len(fresh)
        self._seen.update(taken)
        return [Element(ref, parent) for ref in taken]

    def _describe(self, bus: Bus, elements: list[Element]) -> list[Element]:
        """Fills in those that show, and gives them their places in the tree."""
        states = bus.ask_all([method(each.ref, "Accessible.GetState", "au") for each in elements])
        for element, halves in zip(elements, states, strict=True):
            element.states = halves[0] if halves else 0
        showing = [each for each in elements if each.parent is None or each.has(State.SHOWING)]
        answers = iter(bus.ask_all([call for each in showing for call in _questions(each.ref)]))
        for element, role, name, interfaces, extents in zip(showing, *[answers] * 4, strict=True):
            element.role, element.name = plain_role(role or ""), _tidy(name)
            element.interfaces = frozenset(each.rpartition(".")[2] for each in interfaces or ())
            element.box = Box(*extents).within(self._frame_of(element)) if extents else None
            if element.role:
                (element.parent.children if element.parent else self.programs).append(element)
        return [each for each in showing if each.role]

    def _frame_of(self, element: Element) -> Box:
        """What is scrolled out of sight is not where its coordinates say."""
        for ancestor in reversed(element.lineage[:-1]):
            if ancestor.role in _POPUPS:
                break
            if ancestor.role == "scrollpane":
                return ancestor.box or Box(0, 0, 0, 0)
        return self._screen

    def _children(self, bus: Bus, elements: list[Element]) -> list[Element]:
        parents = [each for each in elements if each.role != "password"]
        counts = bus.ask_all([attribute(each.ref, "Accessible.ChildCount", "i") for each in parents])
        few = [each for each, count in zip(parents, counts, strict=True) if 0 < (count or 0) <= MAX_CHILDREN]
        lists = bus.ask_all([method(each.ref, "Accessible.GetChildren", "a(so)") for each in few])
        found = [
            child for each, refs in zip(few, lists, strict=True) for child in self._new(refs or [], each)
        ]
        # Asked for all the rows of a long table, a program would make an object of each.
        for parent in (
            each for each, count in zip(parents, counts, strict=True) if (count or 0) > MAX_CHILDREN
        ):
            self.truncated, room = True, min(MAX_CHILDREN, MAX_ELEMENTS - len(self._seen))
            calls = [method(parent.ref, "Accessible.GetChildAtIndex", "(so)", "i", at) for at in range(room)]
            found += self._new(list(filter(None, bus.ask_all(calls))), parent)
        return found


def _questions(ref: Ref) -> tuple[Call, Call, Call, Call]:
    return (
        method(ref, "Accessible.GetRoleName", "s"),
        attribute(ref, "Accessible.Name", "s"),
        method(ref, "Accessible.GetInterfaces", "as"),
        method(ref, "Component.GetExtents", "(iiii)", "u", _ON_SCREEN),
    )


def _tidy(name: str | None) -> str:
    return " ".join((name or "")[:MAX_TEXT_CHARS].split())


def _read_texts(bus: Bus, elements: list[Element]) -> None:
    """Their values, and the names of those that only a label names. A password is never asked for."""
    written = [
        each
        for each in elements
        if "Text" in each.interfaces
        and each.role != "password"
        and (each.has(State.EDITABLE) or each.role in ("textbox", "terminal") or not each.name)
    ]
    for element, text in zip(
        written, texts_of(bus, [each.ref for each in written], MAX_TEXT_CHARS), strict=True
    ):
        element.value = text
    ranges = [each for each in elements if each.role in ("slider", "progressbar")]
    numbers = bus.ask_all([attribute(each.ref, "Value.CurrentValue", "d") for each in ranges])
    for element, number in zip(ranges, numbers, strict=True):
        element.value = None if number is None else f"{number:g}"
    unnamed = [each for each in elements if not each.name and each.role not in ("filler", "panel")]
    sets = bus.ask_all([method(each.ref, "Accessible.GetRelationSet", "a(ua(so))") for each in unnamed])
    labels = {
        element: refs[0]
        for element, relations in zip(unnamed, sets, strict=True)
        for kind, refs in relations or ()
        if kind == _LABELLED_BY and refs and refs[0][0] == element.ref[0]
    }
    names = bus.ask_all([attribute(ref, "Accessible.Name", "s") for ref in labels.values()])
    for element, name in zip(labels, names, strict=True):
        element.name = _tidy(name)


def lengths_of(bus: Bus, refs: list[Ref]) -> list[int | None]:
    return bus.ask_all([attribute(ref, "Text.CharacterCount", "i") for ref in refs])


def texts_of(bus: Bus, refs: list[Ref], most: int) -> list[str | None]:
    # Some programs give nothing when they are asked for more than they have.
    ends = [min(most, max(0, length or 0)) for length in lengths_of(bus, refs)]
    calls = [method(ref, "Text.GetText", "s", "ii", 0, end) for ref, end in zip(refs, ends, strict=True)]
    return [text and text[:most] for text in bus.ask_all(calls)]
