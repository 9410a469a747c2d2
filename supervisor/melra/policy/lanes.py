"""What the agent of a lane may change."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Lane:
    # Owned and shared scopes, normalised and relative to the workspace.
    writable: tuple[str, ...] = ()
    # None for a reviewer, who can change nothing.
    branch: str | None = None
