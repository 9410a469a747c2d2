"""The circuit breaker, which stops an agent from failing at one thing for ever."""

import time
from collections.abc import Callable

from melra.contract.effect import Effect
from melra.contract.errors import MelraError
from melra.policy.model import CircuitBreaker

_MAX_TARGETS = 10_000


class Breaker:
    """Failures count for each capability on a target, so failed reads of a missing file do not bar
    writing it. Any success on the target clears them all.
    """

    def __init__(self, settings: CircuitBreaker, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings = settings
        self._clock = clock
        self._failures: dict[str, dict[str, tuple[int, float]]] = {}

    def require_closed(self, effect: Effect) -> None:
        count, last = self._failures.get(effect.target, {}).get(effect.capability, (0, 0.0))
        left = last + self._settings.cooldown_ms / 1000 - self._clock()
        if 0 < self._settings.threshold <= count and left > 0:
            raise MelraError(
                f"circuit_open:{effect.target}",
                f"{effect.capability} has failed {count} times in a row on this target, so it was not tried.",
                f"Mend the cause; it can be tried again in {left:.0f} s.",
            )

    def failed(self, effect: Effect) -> None:
        by_capability = self._failures.pop(effect.target, {})
        by_capability[effect.capability] = (
            by_capability.get(effect.capability, (0, 0.0))[0] + 1,
            self._clock(),
        )
        self._failures[effect.target] = by_capability
        if len(self._failures) > _MAX_TARGETS:
            del self._failures[next(iter(self._failures))]

    def ran(self, effect: Effect) -> None:
        self._failures.pop(effect.target, None)
