"""Saying no as OAuth does (RFC 6749, section 5.2)."""

import time
from collections import deque
from typing import Final

WINDOW_S: Final = 60


class Refusal(Exception):
    def __init__(self, error: str, description: str, status: int = 400) -> None:
        super().__init__(error, description, status)
        self.error = error
        self.description = description
        self.status = status


class Allowance:
    """So many events a minute. On loopback every caller has one address, so they all share it."""

    def __init__(self, per_minute: int, events: str) -> None:
        self._times: deque[float] = deque(maxlen=per_minute)
        self._events = events

    def check(self) -> None:
        if len(self._times) == self._times.maxlen and time.monotonic() - self._times[0] < WINDOW_S:
            description = f"There have been too many {self._events}. Try again in a minute."
            raise Refusal("temporarily_unavailable", description, 429)

    def spend(self) -> None:
        self._times.append(time.monotonic())
