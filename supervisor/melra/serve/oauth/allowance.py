"""Limit how often a caller with no token may try something."""

import time
from collections import deque
from typing import Final

from melra.serve.oauth.refusal import Refusal

WINDOW_S: Final = 60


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
