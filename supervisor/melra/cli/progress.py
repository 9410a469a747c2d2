"""A progress bar for long work. It is drawn on standard error, and only if that is a terminal."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

# Work of fewer steps than this is over too soon to need a bar.
_STEPS_PER_LOOK = 1000
_REDRAW_SECONDS = 0.1
_BAR_COLUMNS = 30
_USUAL_COLUMNS = 80


class ProgressBar:
    """Erases itself at the end of its `with` block, so that what is said next has the line."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._is_wanted = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._steps = 0
        self._began = time.monotonic()
        self._drawn_at: float | None = None

    def step(self, share_done: Callable[[int], float | None]) -> None:
        """`share_done` is given the steps so far, when it is time to draw. None says that it cannot tell."""
        self._steps += 1
        if self._steps % _STEPS_PER_LOOK or not self._is_wanted:
            return
        now = time.monotonic()
        if self._drawn_at is not None and now - self._drawn_at < _REDRAW_SECONDS:
            return
        self._drawn_at, text = now, f"{self._steps:,} {self._what}"
        if share := share_done(self._steps):
            share = min(max(share, 0.001), 1)
            minutes, seconds = divmod(round((now - self._began) * (1 - share) / share), 60)
            bar = "#" * int(share * _BAR_COLUMNS)
            text = f"{int(share * 100):3}% [{bar:.<{_BAR_COLUMNS}}] {text}, {minutes}:{seconds:02} left"
        self.say(text)

    def say(self, text: str) -> None:
        """In the bar's place, if it has been drawn."""
        if self._drawn_at is not None:
            # A terminal that has gone is no reason to stop the work.
            with suppress(OSError):
                # A line that wrapped could not be drawn over.
                columns = os.get_terminal_size(sys.stderr.fileno()).columns or _USUAL_COLUMNS
                os.write(sys.stderr.fileno(), f"\r{text[: columns - 1]}\x1b[K".encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.say("")
