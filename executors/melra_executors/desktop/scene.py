"""One action's view of the desktop, and how it finds a target there."""

from __future__ import annotations

import difflib
import socket
import time
from collections.abc import Callable, Iterator
from functools import cached_property

from melra_executors.desktop import ocr
from melra_executors.desktop.bus import Bus
from melra_executors.desktop.elements import Element, State, plain_role
from melra_executors.desktop.screen import Box, Point, Screen, Window
from melra_executors.desktop.tree import Tree
from melra_executors.desktop.x11 import Display
from melra_executors.displaying import BUS_SOCKET, X_SOCKET
from melra_executors.failure import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message, Pipe

MAX_CANDIDATES = 10
_MAX_CANDIDATE_CHARS = 200
_POLL_SECONDS = 0.05
# Time for a program that is starting to describe itself, and between two readings of the pixels.
_OCR_SECONDS = 1.0
_BY_PIXEL = 'Give `x` and `y`, with `coordinateSpace: "pixel"`'


class Scene:
    def __init__(self, pipe: Pipe, request: Message, handed: dict[str, int]) -> None:
        self.request = request
        self._pipe = pipe
        self._handed = handed
        self._deadline: float = time.monotonic() + request["timeoutMs"] / 1000
        self.display = Display(self._line("x", X_SOCKET), bytes.fromhex(request.get("cookie", "")))
        if self.display.extension("XWAYLAND"):
            cause = "That display is Xwayland's, which shows nothing of a Wayland session's own programs."
            raise Failure(
                "computer_wayland_unavailable", cause, "Use the private desktop, or an X11 session."
            )
        self.screen = Screen(self.display)

    def _line(self, name: str, own: str) -> socket.socket:
        if self._handed:
            line = socket.socket(fileno=self._handed[name])
            line.setblocking(True)
        else:
            line = socket.socket(socket.AF_UNIX)
            line.connect(own)
        return line

    @cached_property
    def bus(self) -> Bus | None:
        """A real display may have none."""
        return None if self._handed and "bus" not in self._handed else Bus(self._line("bus", BUS_SOCKET))

    def tree(self) -> Tree:
        return Tree(self.bus, self.screen)

    def read_pixels(self) -> list[Element]:
        program = self.request.get("ocr")
        return ocr.read_phrases(program, self.screen) if program else []

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def tries(self, seconds: float = float("inf")) -> Iterator[None]:
        """Once, and then until the time is up."""
        deadline = min(self._deadline, time.monotonic() + seconds)
        yield
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            yield

    def begin(self) -> None:
        """From here on, the action can no longer be said to have done nothing."""
        if self.display.xtest is None:
            cause = "The X server has no XTEST extension, so it takes no input from programs."
            raise Failure("computer_input_unavailable", cause, "Start it with that extension.")
        self._pipe.send({"type": "began"})

    def matches(
        self, is_ready: Callable[[Element, Tree], bool] = lambda *_: True
    ) -> tuple[list[Element], Tree]:
        """Waits for some. Pixels have no roles, so they are read only for a target that has none."""
        target, next_reading = self.request["target"], time.monotonic() + _OCR_SECONDS
        role, name = plain_role(target.get("role", "")), _comparable(target.get("name", ""))
        may_read, pixels = bool(name) and role in ("", ocr.ROLE), list[Element]()

        def described(tree: Tree) -> list[Element]:
            found = [e for e in tree if role in ("", e.role) and name in ("", _comparable(e.name))]
            # A field has the name of its label.
            return [each for each in found if each.role != "label"] or found

        for _ in self.tries():
            found = described(tree := self.tree())
            if may_read and not found and time.monotonic() > min(next_reading, self._deadline - _OCR_SECONDS):
                pixels = self.read_pixels()
                read = [each for each in pixels if _comparable(each.name) == name]
                is_sure = any((each.confidence or 0) >= ocr.MIN_CONFIDENCE for each in read)
                # What has been drawn meanwhile may have been described too.
                found = described(tree := self.tree()) or (read if is_sure else [])
                next_reading = time.monotonic() + _OCR_SECONDS
            if any(is_ready(each, tree) for each in found[:MAX_CANDIDATES]):
                break
        if not found:
            raise _not_found(tree, role, name, pixels)
        return found, tree

    def the_target(self, *, enabled: bool = False) -> tuple[Element, Box]:
        def is_ready(each: Element, tree: Tree) -> bool:
            return bool(each.box) and not (enabled and (each.is_disabled or self._shut_out(each, tree)))

        (element, *others), tree = self.matches(is_ready)
        if others:
            raise Failure(
                "computer_target_ambiguous",
                f"{len(others) + 1} elements fit, so nothing was done: {_listed([element, *others])}.",
                f"{_BY_PIXEL}, or both `role` and `name`.",
            )
        if enabled and element.is_disabled:
            raise Failure(
                "computer_target_disabled", f"{_listed([element])} takes no input.", "Enable it first."
            )
        if element.box is None:
            cause = f"{_listed([element])} is out of sight, or its program does not say where it is."
            raise Failure("computer_target_off_screen", cause, f"Scroll to it. Or: {_BY_PIXEL}.")
        if enabled and (refusal := self._shut_out(element, tree)):
            raise refusal
        return element, element.box

    def _shut_out(self, element: Element, tree: Tree) -> Failure | None:
        """An open menu or a modal dialog swallows the input that is meant for what lies beside it."""
        popups = [window.box for window in self.screen.windows() if window.is_popup]

        def is_on_a_popup(each: Element) -> bool:
            return bool(each.box and any(Box(*each.box.centre, 1, 1).within(box) for box in popups))

        if is_on_a_popup(element):
            return None
        lineage, spared = element.lineage, f"so nothing was done to {_listed([element])}."
        is_menu_open = any("menu" in each.role and each.is_in_popup and is_on_a_popup(each) for each in tree)
        if is_menu_open and not any(each.role == "menubar" for each in lineage):
            return Failure("computer_target_covered", f"A menu is open, {spared}", "Close it with `ESCAPE`.")
        modal = [window for window in lineage[0].children if window.has(State.MODAL)]
        if modal and lineage[1] not in modal:
            cause = f"{_listed(modal)} waits for an answer, {spared}"
            return Failure("computer_target_covered", cause, "Answer it first. `inspect` shows what it asks.")
        return None

    def uncover(self, element: Element, point: Point) -> Window | None:
        """Bring its window to the front, or the input would go to whatever lies over it. Returns that."""
        if len(lineage := element.lineage) < 2:
            return None
        frame = lineage[1]
        for _ in self.tries():
            top = self.screen.window_at(point)
            if top and top.is_popup and element.is_in_popup:
                return top
            if own := frame.box and self.screen.window_like(frame.box, frame.name):
                self.screen.activate(own)
                if (top := self.screen.window_at(point)) and top.id == own.id:
                    return own
        cause = f"Something else lies over {_listed([element])}, so nothing was done."
        raise Failure("computer_target_covered", cause, "Take a screenshot, and close what is in the way.")


def _comparable(name: str) -> str:
    return " ".join(name.split()).rstrip(" :.…").casefold() or name


def _listed(elements: list[Element]) -> str:
    def brief(element: Element) -> str:
        shown = Element(
            element.ref, None, element.role, element.name[:_MAX_CANDIDATE_CHARS], None, element.box
        )
        shown.confidence = element.confidence
        return str(shown)

    return "; ".join(map(brief, elements[:MAX_CANDIDATES]))


def _not_found(tree: Tree, role: str, name: str, pixels: list[Element]) -> Failure:
    named = {_comparable(each.name[:_MAX_CANDIDATE_CHARS]): each for each in (*pixels, *tree) if each.name}
    alike = [named[each] for each in difflib.get_close_matches(name, named, MAX_CANDIDATES)]
    near = list(dict.fromkeys([*alike, *(each for each in tree if each.role == role)]))
    notes = {
        f" Nearest: {_listed(near)}.": near,
        " The tree is larger than can be read.": tree.truncated,
        " A program is not answering.": tree.unresponsive,
    }
    cause = "No element that shows fits the target." + "".join(
        note for note, applies in notes.items() if applies
    )
    return Failure("computer_target_not_found", cause, "`inspect` lists what is there.")
