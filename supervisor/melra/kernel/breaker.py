"""The circuit breaker, which stops an agent from failing at one thing for ever."""

import time
from collections.abc import Callable
from typing import NamedTuple

from melra.contract.effect import Effect
from melra.contract.errors import MelraError
from melra.policy.model import CircuitBreaker

_MAX_TARGETS = 1000


class _Failures(NamedTuple):
    in_a_row: int = 0
    last: float = 0.0
    is_mended: Callable[[], bool] = bool


class Breaker:
    """Failures count for each capability on a target, so failed reads of a missing file do not bar
    writing it. Any success on the target clears them all.
    """

    def __init__(self, settings: CircuitBreaker, clock: Callable[[], float] = time.monotonic) -> None:
        self.settings = settings
        self._clock = clock
        self._failures: dict[str, dict[str, _Failures]] = {}

    def require_closed(self, effect: Effect) -> None:
        count, last, is_mended = self._failures.get(effect.target, {}).get(effect.capability, _Failures())
        left = last + self.settings.cooldown_ms / 1000 - self._clock()
        if 0 < self.settings.threshold <= count and left > 0 and not is_mended():
            raise MelraError(
                f"circuit_open:{effect.target}",
                f"{effect.capability} has failed {count} times in a row on this target, so it was not tried.",
                f"Mend the cause; it can be tried again in {left:.0f} s.",
            )

    def failed(self, effect: Effect, is_mended: Callable[[], bool] = bool) -> None:
        by_capability = self._failures.pop(effect.target, {})
        count = by_capability.get(effect.capability, _Failures()).in_a_row + 1
        by_capability[effect.capability] = _Failures(count, self._clock(), is_mended)
        self._failures[effect.target] = by_capability
        if len(self._failures) > _MAX_TARGETS:
            del self._failures[next(iter(self._failures))]

    def ran(self, effect: Effect) -> None:
        self._failures.pop(effect.target, None)
