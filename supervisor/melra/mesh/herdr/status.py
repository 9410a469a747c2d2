"""An agent's status: Herdr's word, corrected by a lane's hooks.

Herdr judges by the screen, and calls whatever it does not recognise idle. That includes an agent which is
still starting, and one whose busy marker has scrolled out of view.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import trio

from melra.mesh.book import Page
from melra.mesh.herdr.replies import AgentInfo
from melra.mesh.panes import QUIET
from melra.mesh.records import Activity, AgentLease, AgentStatus

# No hook tells of an interrupt, and the mark of an earlier one may still show as a turn begins.
INTERRUPTED_SECONDS = 2.0
_STATUSES: dict[str, AgentStatus] = {
    "idle": "idle",
    "working": "working",
    "blocked": "blocked",
    "done": "done",
}


class Hooks(NamedTuple):
    status: AgentStatus = "unknown"
    serial: int = 0


def hooks_by_terminal(page: Page) -> dict[str, Hooks]:
    # Herdr can see a lane before the lane has checked in.
    silent = {lease.terminal: Hooks() for lease in page.live(AgentLease) if lease.enforced}
    return silent | {each.terminal: Hooks(each.status, each.serial) for each in page.live(Activity)}


class Judge:
    def __init__(self, read_screen: Callable[[AgentInfo], Awaitable[str]]) -> None:
        self._read_screen = read_screen
        # By terminal: the hooks' serial, and since when the screen has called that turn interrupted.
        self._interrupts: dict[str, tuple[int, float]] = {}
        # By terminal: the serial of the last turn that was found interrupted.
        self._over: dict[str, int] = {}
        self._last_asked = float("-inf")

    async def statuses(self, agents: list[AgentInfo], hooks: dict[str, Hooks]) -> list[AgentStatus]:
        self._interrupts = {key: seen for key, seen in self._interrupts.items() if key in hooks}
        self._over = {key: serial for key, serial in self._over.items() if key in hooks}
        found = [await self._status(each, hooks.get(each.terminal_id)) for each in agents]
        self._last_asked = trio.current_time()
        return found

    def seconds_to_be_sure(self) -> float:
        """How long until each interrupt that has been seen will count."""
        ends = [since + INTERRUPTED_SECONDS for _, since in self._interrupts.values()]
        return max(0.0, max(ends, default=float("-inf")) - trio.current_time())

    def is_polled(self) -> bool:
        return trio.current_time() - self._last_asked < INTERRUPTED_SECONDS

    async def _status(self, agent: AgentInfo, hooks: Hooks | None) -> AgentStatus:
        said = _STATUSES.get(agent.agent_status, "unknown")
        if hooks and hooks.status in ("working", "blocked") and said in QUIET:
            return said if await self._was_interrupted(agent, hooks) else hooks.status
        self._interrupts.pop(agent.terminal_id, None)
        if said == "blocked":
            return said
        if agent.launch_pending:
            return "unknown"
        if hooks is None or hooks.status != "unknown":
            return said
        screen = await self._read_screen(agent)
        if screen == "blocked":
            return "blocked"
        return said if screen in ("ready", "interrupted", said) else "unknown"

    async def _was_interrupted(self, agent: AgentInfo, hooks: Hooks) -> bool:
        # An interrupted turn stays over, though its mark leaves the screen.
        if self._over.get(agent.terminal_id) == hooks.serial:
            return True
        if await self._read_screen(agent) != "interrupted":
            self._interrupts.pop(agent.terminal_id, None)
            return False
        seen = self._interrupts.get(agent.terminal_id)
        if seen is None or seen[0] != hooks.serial:
            seen = self._interrupts[agent.terminal_id] = (hooks.serial, trio.current_time())
        if is_sure := trio.current_time() >= seen[1] + INTERRUPTED_SECONDS:
            self._over[agent.terminal_id] = hooks.serial
        return is_sure
