"""An agent's status under tmux: what its hooks say, checked against its screen.

Hooks know when a turn begins and ends. Only the screen shows an interrupt, or a dialog being answered.
"""

import hashlib
from datetime import datetime
from typing import NamedTuple

from melra.mesh.records import Activity, AgentStatus, Stored
from melra.mesh.screens import has_rules, read_screen

# A screen that has not changed for this long is not one of an agent that is writing.
STILL_SECONDS = 2.0
# A hook runs before the screen is drawn anew.
_REDRAW_SECONDS = 3.0


class Sighting(Stored):
    """Kept so that every process counts an agent's changes alike."""

    stored_as = "sighting"

    server: str
    terminal: str
    status: AgentStatus = "unknown"
    seq: int = 0
    hook_serial: int = 0
    looked_at: float = 0
    # Followed only while it matters, or each turn of a spinner would be a write.
    screen_sha256: str = ""
    changed_at: float = 0

    @property
    def key(self) -> str:
        return f"{self.terminal}/"


class Glance(NamedTuple):
    at: float
    kind: str
    title: str
    screen: str
    # The latest time at which its window can have printed anything.
    printed_by: float


def updated(last: Sighting, glance: Glance, hooks: Activity | None) -> Sighting:
    """`last` itself, if there is nothing new."""
    said, serial = (hooks.status, hooks.serial) if hooks else ("unknown", 0)
    if glance.at < last.looked_at and serial == last.hook_serial:
        return last
    shows, now = read_screen(glance.kind, glance.title, glance.screen), last
    disagrees = shows == ("interrupted" if said in ("working", "blocked") else "working")
    if said == "unknown" or disagrees:
        digest = hashlib.sha256(glance.screen.encode()).hexdigest()
        if digest != last.screen_sha256:
            now = last.but(screen_sha256=digest, changed_at=min(glance.at, glance.printed_by))
    is_still = glance.at - now.changed_at >= STILL_SECONDS
    if shows == "blocked":
        status: AgentStatus = "blocked"
    elif hooks is None or said == "unknown":
        status = _by_screen(glance, shows, last.status, is_still=is_still, expects_hooks=hooks is not None)
    elif (last.status, last.hook_serial) == ("idle", serial) and said != "done" and shows != "working":
        # An interrupted turn stays over, though its mark leaves the screen.
        status = "idle"
    else:
        has_redrawn = glance.at - datetime.fromisoformat(hooks.since).timestamp() >= _REDRAW_SECONDS
        status = _by_hooks(said, shows, last.status, is_still=is_still, has_redrawn=has_redrawn)
    # A whole turn can pass between two looks.
    if status != last.status or (serial != last.hook_serial and status == "done"):
        now = now.but(status=status, seq=last.seq + 1)
    is_news = now is not last or serial != last.hook_serial
    return now.but(hook_serial=serial, looked_at=glance.at) if is_news else last


def _by_hooks(
    said: AgentStatus, shows: str, before: AgentStatus, *, is_still: bool, has_redrawn: bool
) -> AgentStatus:
    if said in ("working", "blocked"):
        if shows == "interrupted" and is_still and has_redrawn:
            return "idle"
        return "working" if shows == "working" else said
    # Another hook may keep the turn going. A marker on a screen that does not move is only text.
    if shows == "working" and not (is_still and has_redrawn):
        return "working"
    # A session starts before its input box is drawn.
    return "unknown" if (said, before) == ("idle", "unknown") and shows != "ready" else said


def _by_screen(
    glance: Glance, shows: str, before: AgentStatus, *, is_still: bool, expects_hooks: bool
) -> AgentStatus:
    if shows == "working":
        return "working"
    if not glance.screen.strip() or (shows == "unknown" and has_rules(glance.kind) and is_still):
        return "unknown"
    if expects_hooks:
        return "idle" if shows == "ready" and (is_still or before == "idle") else "unknown"
    if not is_still:
        return "unknown" if before == "unknown" else "working"
    return "done" if before in ("working", "done") else "idle"
