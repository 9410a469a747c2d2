"""What a verification is asked for, and what comes of it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from melra.contract.canonical import JsonObject

State = Literal["passed", "failed", "timed_out", "preflight_failed", "invalidated"]


class Wanted(NamedTuple):
    base: str
    # These two are for a project with no gate file.
    bootstrap_web: bool
    python_locks: Sequence[str]
    # For the checks. The plan and each bootstrap have limits of their own.
    timeout_seconds: float
    # The commit that the caller has inspected.
    head: str | None = None


class Checked(NamedTuple):
    state: State
    # Fields of the verification's record.
    facts: JsonObject
    stdout: str
    stderr: str
