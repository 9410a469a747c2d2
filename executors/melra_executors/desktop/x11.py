"""The few requests of the X11 protocol that a desktop needs.

Xlib and xdotool connect for themselves, by name. This takes a socket that is connected already, so the
user's real display is in reach of the sandbox only for the length of one action.
"""

from __future__ import annotations

import socket
import struct
from collections import deque
from contextlib import suppress
from enum import IntEnum
from functools import cached_property

from melra_executors.failure import Failure

KEY_PRESS, KEY_RELEASE, BUTTON_PRESS, BUTTON_RELEASE, MOTION = 2, 3, 4, 5, 6
LEFT_BUTTON, WHEEL_UP, WHEEL_DOWN = 1, 4, 5
CLIENT_MESSAGE = 33
SUBSTRUCTURE_NOTIFY, SUBSTRUCTURE_REDIRECT = 1 << 19, 1 << 20
_ERROR, _REPLY = 0, 1
_FAKE_INPUT = 2
_MAX_PROPERTY_WORDS = 1024
_MAX_UNREAD_EVENTS = 1000


class Request(IntEnum):
    CHANGE_WINDOW_ATTRIBUTES = 2
    GET_WINDOW_ATTRIBUTES = 3
    CONFIGURE_WINDOW = 12
    GET_GEOMETRY = 14
    QUERY_TREE = 15
    INTERN_ATOM = 16
    GET_PROPERTY = 20
    SEND_EVENT = 25
    QUERY_POINTER = 38
    TRANSLATE_COORDINATES = 40
    SET_INPUT_FOCUS = 42
    GET_INPUT_FOCUS = 43
    GET_IMAGE = 73
    QUERY_EXTENSION = 98
    CHANGE_KEYBOARD_MAPPING = 100
    GET_KEYBOARD_MAPPING = 101
    GET_MODIFIER_MAPPING = 119


class Refused(Exception):
    """The server answered with an error. Mostly it means that a window has gone."""


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


class Display:
    def __init__(self, line: socket.socket, cookie: bytes = b"") -> None:
        self._line = line
        self._received = bytearray()
        self._sent = 0
        self.events: deque[bytes] = deque(maxlen=_MAX_UNREAD_EVENTS)
        scheme = b"MIT-MAGIC-COOKIE-1" if cookie else b""
        greeting = struct.pack("<cxHHHH2x", b"l", 11, 0, len(scheme), len(cookie))
        line.sendall(greeting + _padded(scheme) + _padded(cookie))
        accepted, words = struct.unpack("<B5xH", self._take(8))
        setup = self._take(4 * words)
        if accepted != 1:
            cause = "The X server did not let MELRA in."
            raise Failure("computer_display_refused", cause, "Give MELRA the session's XAUTHORITY.")
        vendor_bytes, formats, self.byte_order, first, last = struct.unpack_from("<16xH3xBB3xBB", setup)
        self.keycodes = range(first, last + 1)
        at = 32 + vendor_bytes + -vendor_bytes % 4
        self.bits_by_depth = dict(struct.iter_unpack("<BB6x", setup[at : at + 8 * formats]))
        self.root, self.width, self.height = struct.unpack_from("<I16xHH", setup, at + 8 * formats)

    def _fill(self, count: int) -> None:
        while len(self._received) < count:
            if not (piece := self._line.recv(1 << 20)):
                raise ConnectionResetError
            self._received += piece

    def _take(self, count: int) -> bytes:
        self._fill(count)
        taken = bytes(self._received[:count])
        del self._received[:count]
        return taken

    def tell(self, opcode: int, body: bytes = b"", detail: int = 0, *, then: bytes | None = None) -> None:
        """`then` is the body of a second request like it, sent in the same write."""
        bodies = [_padded(each) for each in (body, then) if each is not None]
        self._sent += len(bodies)
        self._line.sendall(b"".join(struct.pack("<BBH", opcode, detail, 1 + len(b) // 4) + b for b in bodies))

    def ask(self, opcode: int, body: bytes = b"", detail: int = 0) -> bytes:
        self.tell(opcode, body, detail)
        while True:
            self._fill(32)
            kind, sequence, words = struct.unpack_from("<BxHI", self._received)
            packet = self._take(32 + 4 * words * (kind == _REPLY))
            if kind > _REPLY:
                self.events.append(packet)
            elif sequence == self._sent & 0xFFFF:
                if kind == _ERROR:
                    raise Refused
                return packet

    def focus(self) -> int:
        """Like any question, it returns only when the server has done all that was sent before."""
        return word(self.ask(Request.GET_INPUT_FOCUS), 8)

    def extension(self, name: str) -> int | None:
        reply = self.ask(Request.QUERY_EXTENSION, struct.pack("<H2x", len(name)) + name.encode())
        return reply[9] if reply[8] else None

    def atom(self, name: str) -> int:
        return word(self.ask(Request.INTERN_ATOM, struct.pack("<H2x", len(name)) + name.encode()), 8)

    def property_of(self, window: int, name: str) -> bytes:
        with suppress(Refused):
            asked = struct.pack("<5I", window, self.atom(name), 0, 0, _MAX_PROPERTY_WORDS)
            reply = self.ask(Request.GET_PROPERTY, asked)
            return reply[32 : 32 + word(reply, 16) * reply[1] // 8]
        return b""

    def family(self, window: int) -> tuple[int, list[int]]:
        """Its parent, and its children from the bottom up."""
        with suppress(Refused):
            reply = self.ask(Request.QUERY_TREE, struct.pack("<I", window))
            return word(reply, 12), words(reply[32:])
        return 0, []

    def message(self, to: int, mask: int, about: int, kind: str, *data: int) -> None:
        event = struct.pack("<BB2xII", CLIENT_MESSAGE, 32, about, self.atom(kind))
        fields = struct.pack(f"<{len(data)}I", *data).ljust(20, b"\0")
        self.tell(Request.SEND_EVENT, struct.pack("<II", to, mask) + event + fields)

    def pointer(self) -> tuple[int, int]:
        x, y = struct.unpack_from("<hh", self.ask(Request.QUERY_POINTER, struct.pack("<I", self.root)), 16)
        return x, y

    @cached_property
    def xtest(self) -> int | None:
        return self.extension("XTEST")

    def fake(self, kind: int, detail: int = 0, point: tuple[int, int] = (0, 0)) -> None:
        self.tell(self.xtest or 0, self._input(kind, detail, point), _FAKE_INPUT)

    def tap(self, press: int, detail: int) -> None:
        """Down and up in one write: the server does not let go of what a client that died had pressed."""
        self.tell(
            self.xtest or 0, self._input(press, detail), _FAKE_INPUT, then=self._input(press + 1, detail)
        )

    def _input(self, kind: int, detail: int, point: tuple[int, int] = (0, 0)) -> bytes:
        return struct.pack("<BB6xI8xhh8x", kind, detail, self.root, *point)


def word(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 4], "little")


def words(data: bytes) -> list[int]:
    return [word(data, at) for at in range(0, len(data), 4)]
