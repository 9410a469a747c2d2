"""Press keys so that they give the same characters under any layout.

A character that the layout has, with or without Shift, is typed by its own key. For any other, a key that
the layout does not use is lent. Caps Lock and a second layout are off meanwhile.
"""

from __future__ import annotations

import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from melra_executors.desktop import x11
from melra_executors.desktop.screen import Screen
from melra_executors.desktop.x11 import Display, Request
from melra_executors.failure import Failure

NAMED = {
    "ENTER": 0xFF0D,
    "TAB": 0xFF09,
    "SPACE": 0x20,
    "BACKSPACE": 0xFF08,
    "ESCAPE": 0xFF1B,
    "LEFT": 0xFF51,
    "UP": 0xFF52,
    "RIGHT": 0xFF53,
    "DOWN": 0xFF54,
    "HOME": 0xFF50,
    "END": 0xFF57,
    "PAGEUP": 0xFF55,
    "PAGEDOWN": 0xFF56,
    "DELETE": 0xFFFF,
}
_CONTROLS = {"\n": NAMED["ENTER"], "\t": NAMED["TAB"]}
_SHIFT, _UNICODE = 0xFFE1, 0x01000000
_XKB_USE, _XKB_GET_STATE, _XKB_LOCK, _CORE_KEYBOARD = 0, 4, 5, 0x100
_EVENT_MASK = 0x800
# Between two of these a program has to catch up, so that no more is sent than a cancellation can stop.
_KEYS_AT_ONCE = 200
# For a program that cannot be asked whether it has read its keys.
_PAUSE_SECONDS = 0.2
_POLL_SECONDS = 0.002


def keysyms(text: str) -> list[int]:
    return [_CONTROLS.get(each) or ord(each) | _UNICODE * (ord(each) > 0xFF) for each in text]


class Keyboard:
    def __init__(self, display: Display, screen: Screen) -> None:
        self._display = display
        self._screen = screen
        self._lent: dict[int, int] = {}
        self._pings = 0
        self._read_layout()

    def _read_layout(self) -> None:
        display, codes = self._display, self._display.keycodes
        reply = display.ask(Request.GET_KEYBOARD_MAPPING, struct.pack("<BB2x", codes[0], len(codes)))
        symbols, width = x11.words(reply[32:]), reply[1]
        rows = {code: symbols[row * width : (row + 1) * width] for row, code in enumerate(codes)}
        modifiers = display.ask(Request.GET_MODIFIER_MAPPING)[32:]
        # Some toolkits take the lowest for no key at all.
        self._spare = [code for code in codes[1:] if not any(rows[code]) and code not in modifiers]
        self._keys = {rows[code][level]: (code, level) for level in (1, 0) for code in reversed(codes)}
        if not self._spare or _SHIFT not in self._keys:
            cause = "The keyboard's layout has no Shift, or no unused key to lend."
            raise Failure("computer_keyboard_unavailable", cause, "Choose a usual layout, with `setxkbmap`.")

    def press(self, symbols: Sequence[int]) -> None:
        # Each device has a layout of its own, and the server tells only that of the one last used.
        self._display.tap(x11.KEY_PRESS, self._spare[0])
        self._read_layout()
        with self._unlocked():
            try:
                for start in range(0, len(symbols), _KEYS_AT_ONCE):
                    if start:
                        self.let_it_catch_up()
                    for symbol in symbols[start : start + _KEYS_AT_ONCE]:
                        self._tap(*(self._keys.get(symbol) or self._lend(symbol)))
                if self._lent:
                    self.let_it_catch_up()
            finally:
                self._display.fake(x11.KEY_RELEASE, self._keys[_SHIFT][0])
                self._take_back()

    def _tap(self, code: int, shifted: int) -> None:
        if shifted:
            self._display.fake(x11.KEY_PRESS, self._keys[_SHIFT][0])
        self._display.tap(x11.KEY_PRESS, code)
        if shifted:
            self._display.fake(x11.KEY_RELEASE, self._keys[_SHIFT][0])

    def _lend(self, symbol: int) -> tuple[int, int]:
        if symbol not in self._lent:
            if len(self._lent) == len(self._spare):
                # A program looks a key up when it reads it, in the layout as it is by then.
                self.let_it_catch_up()
                self._take_back()
            self._lent[symbol] = self._spare[len(self._lent)]
            self._map(self._lent[symbol], symbol)
        return self._lent[symbol], 0

    def _take_back(self) -> None:
        for code in self._lent.values():
            self._map(code, 0)
        self._lent.clear()

    def _map(self, code: int, symbol: int) -> None:
        # Twice, or the server would make a capital into a key for the small letter.
        self._display.tell(
            Request.CHANGE_KEYBOARD_MAPPING, struct.pack("<BB2xII", code, 2, symbol, symbol), 1
        )

    def let_it_catch_up(self) -> None:
        """A program answers a ping when it has read all that came before."""
        display, ping = self._display, self._display.atom("_NET_WM_PING")
        focused = self._screen.lineage(display.focus())
        window = next((w for w in focused if ping in x11.words(display.property_of(w, "WM_PROTOCOLS"))), None)
        if window is None:
            time.sleep(_PAUSE_SECONDS)
            return
        listen = struct.pack("<III", display.root, _EVENT_MASK, x11.SUBSTRUCTURE_NOTIFY)
        display.tell(Request.CHANGE_WINDOW_ATTRIBUTES, listen)
        self._pings += 1
        display.message(window, 0, window, "WM_PROTOCOLS", ping, self._pings, window)
        answer = struct.pack("<II", ping, self._pings)
        while window in self._screen.lineage(display.focus()):
            if any(each[0] & 0x7F == x11.CLIENT_MESSAGE and each[12:20] == answer for each in display.events):
                return
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        display = self._display
        if (xkb := display.extension("XKEYBOARD")) is None:
            yield
            return

        def lock(modifiers: int, group: int) -> None:
            display.tell(
                xkb, struct.pack("<HBB?B6x", _CORE_KEYBOARD, 0xFF, modifiers, True, group), _XKB_LOCK
            )

        display.ask(xkb, struct.pack("<HH", 1, 0), _XKB_USE)
        state = display.ask(xkb, struct.pack("<H2x", _CORE_KEYBOARD), _XKB_GET_STATE)
        lock(0, 0)
        try:
            yield
        finally:
            lock(state[11], state[13])
