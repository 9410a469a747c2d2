"""Read the AT-SPI tree, within limits: all of it is the programs' own word."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from melra_executors.desktop.bus import Bus, Call, Ref, attribute, method
from melra_executors.desktop.elements import POPUPS, Element, State, plain_role
from melra_executors.desktop.screen import Box, Screen

MAX_PROGRAMS = 200
# Of each program.
MAX_ELEMENTS = 3000
MAX_DEPTH = 64
MAX_CHILDREN = 1000
MAX_TEXT_CHARS = 4000
MAX_WALK_SECONDS = 8.0
REGISTRY: Ref = ("org.a11y.atspi.Registry", "/org/a11y/atspi/accessible/root")
_ON_SCREEN, _IN_WINDOW = 0, 1
_LABELLED_BY = 2
_PASSWORD_ROLE = 40
# Programs take turns, of so many elements each, so that no endless one crowds out the others.
_STRIDE = 100


@dataclass
class _Program:
    root: Element
    # It says only where an element is in its window, and of most elements not that they show.
    is_gtk4: bool
    waiting: list[Element] = field(default_factory=list)
    seen: set[Ref] = field(default_factory=set)


class Tree:
    def __init__(self, bus: Bus | None, screen: Screen) -> None:
        self.windows: list[Element] = []
        self.truncated = False
        self.unresponsive = 0
        self._screen = screen
        if bus:
            self._walk(bus)

    def __iter__(self) -> Iterator[Element]:
        """All that shows, in its programs' own order."""
        waiting = self.windows[::-1]
        while waiting:
            yield (element := waiting.pop())
            waiting += reversed(element.children)

    def _walk(self, bus: Bus) -> None:
        bus.silent.clear()
        deadline = time.monotonic() + MAX_WALK_SECONDS
        roots = bus.ask(method(REGISTRY, "Accessible.GetChildren", "a(so)")) or []
        self.truncated, roots = len(roots) > MAX_PROGRAMS, roots[:MAX_PROGRAMS]
        toolkits = bus.ask_all([attribute(ref, "Application.ToolkitName", "s") for ref in roots])
        # GTK 3 spells its name in small letters.
        programs = [_Program(Element(ref), name == "GTK") for ref, name in zip(roots, toolkits, strict=True)]
        for program in programs:
            self._queue_children(bus, program, [program.root])
        while (unread := [each for each in programs if each.waiting]) and time.monotonic() < deadline:
            for program in unread:
                if time.monotonic() < deadline:
                    self._read_some(bus, program)
        self.windows = [window for program in programs for window in program.root.children]
        self.truncated |= bool(unread)
        self.unresponsive = len(bus.silent)

    def _read_some(self, bus: Bus, program: _Program) -> None:
        elements, program.waiting = program.waiting[:_STRIDE], program.waiting[_STRIDE:]
        states = bus.ask_all([method(each.ref, "Accessible.GetState", "au") for each in elements])
        for element, halves in zip(elements, states, strict=True):
            element.states = sum(half << 32 * place for place, half in enumerate((halves or [])[:2]))
        shown = [each for each in elements if each.has(State.VISIBLE if program.is_gtk4 else State.SHOWING)]
        answers = iter(bus.ask_all([call for each in shown for call in _questions(each.ref, program)]))
        for element, number, role, name, interfaces, extents in zip(shown, *[answers] * 5, strict=True):
            # By name, GTK 4 calls a password a text box. What may be one is left out.
            if element.parent and role and number is not None:
                element.role = "password" if number == _PASSWORD_ROLE else plain_role(role)
                element.name = _tidy(name)
                element.interfaces = frozenset(each.rpartition(".")[2] for each in interfaces or ())
                element.parent.children.append(element)
                self._place(element, element.parent, Box(*extents or (0, 0, 0, 0)), program)
        shown = [each for each in shown if each.role]
        _read_texts(bus, shown)
        self._queue_children(bus, program, [each for each in shown if each.role != "password"])

    def _place(self, element: Element, parent: Element, said: Box, program: _Program) -> None:
        element.placement = parent.placement
        if parent is program.root:
            element.placement = self._screen.placement(element.name, said, in_window=program.is_gtk4)
        frame: Box | None = self._screen.box
        # What is scrolled out of sight is not where its coordinates say.
        for ancestor in element.lineage[:-1]:
            if ancestor.role in (*POPUPS, "scrollpane"):
                frame = ancestor.box if ancestor.role == "scrollpane" else self._screen.box
        element.box = element.placement.of(said).within(frame) if element.placement and frame else None

    def _queue_children(self, bus: Bus, program: _Program, parents: list[Element]) -> None:
        counts = bus.ask_all([attribute(each.ref, "Accessible.ChildCount", "i") for each in parents])
        counted = {each: count for each, count in zip(parents, counts, strict=True) if (count or 0) > 0}
        few = [each for each, count in counted.items() if count <= MAX_CHILDREN]
        lists = bus.ask_all([method(each.ref, "Accessible.GetChildren", "a(so)") for each in few])
        for parent, refs in zip(few, lists, strict=True):
            self._queue(program, parent, refs or [])
        # Asked for all the rows of a long table, a program would make an object of each.
        for parent in [each for each, count in counted.items() if count > MAX_CHILDREN][:1]:
            self.truncated, room = True, min(MAX_CHILDREN, MAX_ELEMENTS - len(program.seen))
            calls = [method(parent.ref, "Accessible.GetChildAtIndex", "(so)", "i", at) for at in range(room)]
            self._queue(program, parent, list(filter(None, bus.ask_all(calls))))

    def _queue(self, program: _Program, parent: Element, refs: list[Ref]) -> None:
        # A program can make an element its own child.
        fresh = [ref for ref in dict.fromkeys(refs) if ref not in program.seen and ref[0].startswith(":")]
        room = min(MAX_CHILDREN, MAX_ELEMENTS - len(program.seen)) if len(parent.lineage) <= MAX_DEPTH else 0
        self.truncated |= len(fresh) > room
        program.seen.update(fresh[:room])
        program.waiting += [Element(ref, parent) for ref in fresh[:room]]


def _questions(ref: Ref, program: _Program) -> tuple[Call, ...]:
    return (
        method(ref, "Accessible.GetRole", "u"),
        method(ref, "Accessible.GetRoleName", "s"),
        attribute(ref, "Accessible.Name", "s"),
        method(ref, "Accessible.GetInterfaces", "as"),
        method(ref, "Component.GetExtents", "(iiii)", "u", _IN_WINDOW if program.is_gtk4 else _ON_SCREEN),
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
        # Where a child stands in its parent's text, that has U+FFFC.
        element.value = (
            text if element.has(State.EDITABLE) else (text or "").replace("\ufffc", "").strip() or None
        )
    ranges = [each for each in elements if each.role in ("slider", "progressbar")]
    numbers = bus.ask_all([attribute(each.ref, "Value.CurrentValue", "d") for each in ranges])
    for element, number in zip(ranges, numbers, strict=True):
        element.value = None if number is None else f"{number:g}"
    # GTK 3 names a combo box after what is chosen in it.
    unnamed = [
        each
        for each in elements
        if each.role == "combobox" or not (each.name or each.role in ("filler", "panel"))
    ]
    sets = bus.ask_all([method(each.ref, "Accessible.GetRelationSet", "a(ua(so))") for each in unnamed])
    labels = {
        element: refs[0]
        for element, relations in zip(unnamed, sets, strict=True)
        for kind, refs in relations or ()
        if kind == _LABELLED_BY and refs and refs[0][0] == element.ref[0]
    }
    names = bus.ask_all([attribute(ref, "Accessible.Name", "s") for ref in labels.values()])
    for element, name in zip(labels, names, strict=True):
        if (label := _tidy(name)) and label != element.name:
            element.name, element.value = label, element.value or element.name or None


def lengths_of(bus: Bus, refs: list[Ref]) -> list[int | None]:
    return bus.ask_all([attribute(ref, "Text.CharacterCount", "i") for ref in refs])


def texts_of(bus: Bus, refs: list[Ref], most: int) -> list[str | None]:
    # Some programs give nothing when they are asked for more than they have.
    ends = [min(most, max(0, length or 0)) for length in lengths_of(bus, refs)]
    calls = [method(ref, "Text.GetText", "s", "ii", 0, end) for ref, end in zip(refs, ends, strict=True)]
    return [text and text[:most] for text in bus.ask_all(calls)]
