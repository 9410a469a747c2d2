"""The lifecycle of a task, as a table.

No edge leads from a started mutation back to a state from which it could start again. A held
change set does return to `awaiting_approval`, but executing it then only applies that set.
"""

from enum import StrEnum, auto
from typing import Final


class Status(StrEnum):
    PLANNED = auto()
    AWAITING_APPROVAL = auto()
    POLICY_BLOCKED = auto()
    RUNNING = auto()
    VERIFYING = auto()
    VERIFIED_SUCCESS = auto()
    PARTIAL = auto()
    FAILED = auto()
    BUDGET_EXHAUSTED = auto()
    CANCELLED = auto()
    RECOVERY_REQUIRED = auto()


class Event(StrEnum):
    ASKED = auto()
    DENIED = auto()
    STARTED = auto()
    READ_INTERRUPTED = auto()
    CHANGES_HELD = auto()
    CHANGES_APPLIED = auto()
    EVIDENCE_HELD = auto()
    EVIDENCE_MISSED = auto()
    FAILED = auto()
    BUDGET_SPENT = auto()
    CANCELLED = auto()
    OUTCOME_UNKNOWN = auto()


PENDING: Final = frozenset({Status.PLANNED, Status.AWAITING_APPROVAL})
ACTIVE: Final = frozenset({Status.RUNNING, Status.VERIFYING})

NEXT: Final = {
    (Status.PLANNED, Event.ASKED): Status.AWAITING_APPROVAL,
    (Status.PLANNED, Event.DENIED): Status.POLICY_BLOCKED,
    (Status.PLANNED, Event.STARTED): Status.RUNNING,
    (Status.PLANNED, Event.CANCELLED): Status.CANCELLED,
    (Status.AWAITING_APPROVAL, Event.DENIED): Status.POLICY_BLOCKED,
    (Status.AWAITING_APPROVAL, Event.STARTED): Status.RUNNING,
    (Status.AWAITING_APPROVAL, Event.CANCELLED): Status.CANCELLED,
    (Status.RUNNING, Event.READ_INTERRUPTED): Status.PLANNED,
    (Status.RUNNING, Event.CHANGES_HELD): Status.AWAITING_APPROVAL,
    (Status.RUNNING, Event.DENIED): Status.POLICY_BLOCKED,
    (Status.RUNNING, Event.CHANGES_APPLIED): Status.VERIFYING,
    (Status.RUNNING, Event.EVIDENCE_HELD): Status.VERIFIED_SUCCESS,
    (Status.RUNNING, Event.EVIDENCE_MISSED): Status.PARTIAL,
    (Status.RUNNING, Event.FAILED): Status.FAILED,
    (Status.RUNNING, Event.BUDGET_SPENT): Status.BUDGET_EXHAUSTED,
    (Status.RUNNING, Event.CANCELLED): Status.CANCELLED,
    (Status.RUNNING, Event.OUTCOME_UNKNOWN): Status.RECOVERY_REQUIRED,
    (Status.VERIFYING, Event.EVIDENCE_HELD): Status.VERIFIED_SUCCESS,
    (Status.VERIFYING, Event.EVIDENCE_MISSED): Status.PARTIAL,
    (Status.VERIFYING, Event.FAILED): Status.FAILED,
    (Status.VERIFYING, Event.OUTCOME_UNKNOWN): Status.RECOVERY_REQUIRED,
    (Status.RECOVERY_REQUIRED, Event.EVIDENCE_HELD): Status.VERIFIED_SUCCESS,
    (Status.RECOVERY_REQUIRED, Event.FAILED): Status.FAILED,
}


class IllegalTransition(Exception):
    """A broken invariant, never a user's mistake."""


def advance(status: Status, event: Event) -> Status:
    try:
        return NEXT[status, event]
    except KeyError:
        raise IllegalTransition(f"{event} cannot happen to a task that is {status}") from None
