"""A task that this process holds the lease on."""

from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from melra.contract.errors import MelraError
from melra.contract.task import Plan, Task
from melra.kernel.outcomes import Executed
from melra.store.leases import Lease

CANCELLED = MelraError("task_cancelled", "The task was cancelled.", "Plan it again if need be.")


def lease_name(task_id: str) -> str:
    return f"task:{task_id}"


@dataclass
class Run:
    task: Task
    plan: Plan
    lease: Lease
    # Until then nobody can have taken the lease over. See `surely_held_until`.
    held_until: float = 0
    # Covers the effect alone. Once a change set has begun to land, nothing stops it.
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    cancelled: bool = False
    # Its first supervisor died, and this one adopted it.
    recovered: bool = False
    attempts: int = 0
    # Why its changes need approval after all, if the policy has changed since it started.
    newly_asks: str | None = None
    # It has stopped short of an outcome, and its lease is still to be given up.
    abandoned: bool = False
    # Callers of `execute` who are still there to be given the output.
    waiting: int = 0
    # The result, or why there is none to give yet.
    answer: Executed | MelraError | None = None
    answered: trio.Event = field(default_factory=trio.Event)
    # Gives back its place in its owner's share.
    on_end: Callable[[], None] = lambda: None

    def cancel(self) -> None:
        self.cancelled = True
        self.scope.cancel()

    def give(self, answer: Executed | MelraError) -> None:
        self.answer = answer
        self.answered.set()
