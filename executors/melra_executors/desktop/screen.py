"""The screen: its pixels, and its windows."""

from __future__ import annotations

import struct
import zlib
from contextlib import suppress
from typing import NamedTuple

from melra_executors.desktop.x11 import (
    SUBSTRUCTURE_NOTIFY,
    SUBSTRUCTURE_REDIRECT,
    Display,
    Refused,
    Request,
    word,
)
from melra_executors.failure import Failure

Point = tuple[int, int]

MAX_WINDOWS = 1000
_VIEWABLE, _INPUT_OUTPUT = 2, 1
_Z_PIXMAP = 2
_STACK_MODE, _ABOVE = 0x40, 0
_REVERT_TO_POINTER = 1
_FROM_A_PAGER = 2


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @property
    def centre(self) -> Point:
        return self.x + self.width // 2, self.y + self.height // 2

    def within(self, other: Box) -> Box | None:
        x, y = max(self.x, other.x), max(self.y, other.y)
        width = min(self.x + self.width, other.x + other.width) - x
        height = min(self.y + self.height, other.y + other.height) - y
        return Box(x, y, width, height) if width > 0 and height > 0 else None


class Placement(NamedTuple):
    """Turns a program's coordinates into the screen's."""

    x: int = 0
    y: int = 0
    scale: int = 1

    def of(self, box: Box) -> Box:
        x, y, width, height = (number * self.scale for number in box)
        return Box(self.x + x, self.y + y, width, height)


class Window(NamedTuple):
    """A child of the root. Under a window manager that is a frame, with the program's own window inside."""

    id: int
    box: Box
    # A menu or a tip, which is above all else and takes no focus.
    is_popup: bool


class Screen:
    def __init__(self, display: Display) -> None:
        self._display = display
        self.box = Box(0, 0, display.width, display.height)
        listened_to = word(self._attributes(display.root), 32)
        self._is_managed = bool(listened_to & SUBSTRUCTURE_REDIRECT)

    def _attributes(self, window: int) -> bytes:
        return self._display.ask(Request.GET_WINDOW_ATTRIBUTES, struct.pack("<I", window))

    def windows(self) -> list[Window]:
        """Those that show, from the top down."""
        display, found = self._display, []
        for window in reversed(display.family(display.root)[1][-MAX_WINDOWS:]):
            with suppress(Refused):
                kind, state, is_popup = struct.unpack_from("<H12xB?", self._attributes(window), 12)
                if (kind, state) == (_INPUT_OUTPUT, _VIEWABLE):
                    geometry = display.ask(Request.GET_GEOMETRY, struct.pack("<I", window))
                    found.append(Window(window, Box(*struct.unpack_from("<hhHH", geometry, 12)), is_popup))
        return found

    def window_at(self, point: Point) -> Window | None:
        root = self._display.root
        top = word(
            self._display.ask(Request.TRANSLATE_COORDINATES, struct.pack("<IIhh", root, root, *point)), 8
        )
        return next((window for window in self.windows() if window.id == top), None)

    def window_like(self, box: Box, title: str) -> Window | None:
        """The tree does not say which X window is which, so this goes by title and place. None if unsure."""

        def distance(window: Window) -> int:
            return sum(abs(ours - theirs) for ours, theirs in zip(window.box, box, strict=True))

        windows = [window for window in self.windows() if window.box.within(box)]
        titled = [window for window in windows if self._titled(window.id)[1] == title]
        nearest = sorted(titled or windows, key=distance)
        is_tied = len(nearest) > 1 and distance(nearest[0]) == distance(nearest[1])
        return nearest[0] if nearest and not is_tied else None

    def placement(self, title: str, said: Box, *, in_window: bool) -> Placement | None:
        """On a dense screen, a program may count two or three pixels as one. None if its place is unknown."""
        display, named = self._display, ((window, *self._titled(window.id)) for window in self.windows())
        found = [(window.box, own) for window, own, name in named if name == title]
        ratios = (
            ours // theirs
            for box, _ in found
            for ours, theirs in zip(box[2:], said[2:], strict=True)
            if theirs
        )
        scale = max(1, min(ratios, default=1))
        if not in_window:
            return Placement(scale=scale)
        if len(found) == 1:
            with suppress(Refused):
                own = found[0][1]
                corner = display.ask(Request.TRANSLATE_COORDINATES, struct.pack("<II4x", own, display.root))
                x, y = struct.unpack_from("<hh", corner, 12)
                # Its shadow, which is part of the X window.
                shadow = display.property_of(own, "_GTK_FRAME_EXTENTS")
                return Placement(x + word(shadow, 0), y + word(shadow, 8), scale)
        return None

    def _titled(self, window: int, depth: int = 2) -> tuple[int, str]:
        """The program's own window in a frame, and its title."""
        if title := self._display.property_of(window, "_NET_WM_NAME"):
            return window, " ".join(title.decode(errors="replace").split())
        children = self._display.family(window)[1][-8:] if depth and self._is_managed else []
        inner = (self._titled(child, depth - 1) for child in children)
        return next((found for found in inner if found[1]), (window, ""))

    def activate(self, window: Window) -> None:
        """Put it in front, and give it the keyboard. A window manager may take its time, or decline."""
        display = self._display
        if window.is_popup:
            return
        if self._is_managed:
            mask, own = SUBSTRUCTURE_NOTIFY | SUBSTRUCTURE_REDIRECT, self._titled(window.id)[0]
            display.message(display.root, mask, own, "_NET_ACTIVE_WINDOW", _FROM_A_PAGER)
            return
        if not any(each.is_popup for each in self.windows()[:1]):
            display.tell(Request.CONFIGURE_WINDOW, struct.pack("<IH2xI", window.id, _STACK_MODE, _ABOVE))
        if not self.has_keyboard(window):
            display.tell(Request.SET_INPUT_FOCUS, struct.pack("<II", window.id, 0), _REVERT_TO_POINTER)

    def has_keyboard(self, window: Window) -> bool:
        return window.id in self.lineage(self._display.focus())

    def lineage(self, window: int) -> list[int]:
        """It and its ancestors. The focus can be 0 or 1, which are no windows."""
        found: list[int] = []
        while window > 1 and len(found) < MAX_WINDOWS:
            found.append(window)
            window = self._display.family(window)[0]
        return found

    def stand_in_for_manager(self, point: Point | None = None) -> None:
        """With no window manager, the keyboard is for the window that is clicked, or else for the top one."""
        if not self._is_managed:
            windows = [self.window_at(point)] if point else [w for w in self.windows() if not w.is_popup]
            if windows and windows[0]:
                self.activate(windows[0])

    def pixels(self, box: Box) -> bytes:
        """Red, green and blue, row by row."""
        display = self._display
        image = display.ask(
            Request.GET_IMAGE, struct.pack("<IhhHHI", display.root, *box, 0xFFFFFFFF), _Z_PIXMAP
        )
        if (image[1], display.bits_by_depth.get(image[1]), display.byte_order) != (24, 32, 0):
            cause = f"The screen's colours have {image[1]} bits, and only 24 can be read."
            raise Failure("computer_screenshot_unavailable", cause, "Run the X server with a depth of 24.")
        rgb = bytearray(3 * box.width * box.height)
        for colour in range(3):
            rgb[colour::3] = image[32 + 2 - colour :: 4]
        return bytes(rgb)


def png(rgb: bytes, box: Box) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    stride = 3 * box.width
    rows = b"".join(b"\0" + rgb[at : at + stride] for at in range(0, len(rgb), stride))
    header = struct.pack(">IIBB3x", box.width, box.height, 8, 2)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows, 3))
        + chunk(b"IEND", b"")
    )
