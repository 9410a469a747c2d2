"""What the mesh asks of a terminal multiplexer. Herdr and tmux each provide it."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, get_args

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.mesh.records import AgentLease, AgentStatus

Source = Literal["visible", "recent", "recent-unwrapped"]
Kind = Literal[
    "pi", "claude", "codex", "gemini", "cursor", "devin", "agy", "cline", "omp", "mastracode", "opencode",
    "copilot", "kimi", "kiro", "droid", "amp", "grok", "hermes", "kilo", "qodercli", "maki",
]  # fmt: skip
KINDS: tuple[str, ...] = get_args(Kind)
QUIET = ("idle", "done")
SETTLED = (*QUIET, "blocked")


class Agent(NamedTuple):
    pane_id: str
    # Unlike the pane's id, it never changes and is never used again.
    terminal: str
    # Empty if it has none.
    name: str
    kind: str
    cwd: str
    # With what its hooks say taken in. `unknown` until it is ready for a prompt, or shows a dialog.
    status: AgentStatus
    seq: int

    def is_of(self, lease: AgentLease) -> bool:
        """One that the mesh started can be moved, or change its folder. A lane ends with its terminal."""
        if lease.lease_type != "adopted-pane":
            is_named = lease.enforced or self.name == lease.agent_name
            return is_named and (self.terminal, self.kind) == (lease.terminal, lease.agent_kind)
        leased = (lease.pane_id, lease.terminal, lease.agent_name, lease.agent_kind, lease.cwd)
        return (self.pane_id, self.terminal, self.name, self.kind, self.cwd) == leased

    def shown(self) -> JsonObject:
        named = {"name": self.name} if self.name else {}
        return {
            "target": self.name or self.pane_id,
            "kind": self.kind,
            "status": self.status,
            "cwd": self.cwd,
            **named,
            "paneId": self.pane_id,
            "stateChangeSeq": self.seq,
        }


class Tab(NamedTuple):
    pane_id: str
    terminal: str


class NothingTyped(MelraError):
    """A prompt that was refused before any of it reached the terminal."""


class Panes(Protocol):
    """Every method is bounded in time, and raises only `MelraError`. No error quotes a prompt."""

    name: str
    # Its socket's path.
    server: str
    # How often a waiter should look, between hooks.
    poll_seconds: float

    def refuse_name(self, name: str) -> None:
        """Raises if no agent of this backend can be called so."""

    async def agents(self) -> list[Agent]:
        """Every pane that hosts one."""

    async def is_open(self, tab: Tab) -> bool:
        """False only if the terminal is proved to be gone, and not merely moved."""

    async def open_tab(self, parent_pane_id: str | None, label: str, cwd: str) -> Tab:
        """Unfocused, in the parent's workspace, or in any if there is none."""

    async def run_lane(
        self, tab: Tab, lease: AgentLease, argv: Sequence[str], env: Mapping[str, str]
    ) -> None:
        """Run a program that hides the lease's agent, with no shell behind it. The caller limits the time."""

    async def start_agent(self, tab: Tab, lease: AgentLease, timeout_ms: int) -> None:
        """Run the lease's agent bare. Like `run_lane`, it need not wait until that is ready."""

    async def prompt(self, agent: Agent, text: str) -> None:
        """Paste and submit, once. After any error but `NothingTyped`, the text may be there."""

    async def clear_input(self, agent: Agent) -> None:
        """Type a letter and then Ctrl-C, which empties the box. On an empty one, Ctrl-C could quit."""

    async def read(self, pane_id: str, source: Source, lines: int) -> str:
        """Plain text, trimmed."""

    async def close(self, tab: Tab) -> None:
        """Does nothing if that terminal has gone, even if another now has its pane's id."""

    async def query(self, method: str, params: JsonObject) -> JsonObject:
        """The `{id, result}` of Herdr's `list` or `get` for an agent, a pane, a tab or a workspace.

        Also `session.list` and `integration.status`, which Herdr has only as commands, as `{text}`.
        """


def find_agent(agents: Sequence[Agent], target: str) -> Agent:
    """By its pane's id, or its name."""
    found = [agent for agent in agents if target in (agent.pane_id, agent.name)]
    if len(found) > 1:
        raise MelraError(
            "agent_target_ambiguous", f"Several agents are called {target!r}.", "Use a pane's id."
        )
    if not found:
        raise MelraError("agent_not_found", f"There is no agent {target!r}.", "See herdr_agent_list.")
    return found[0]


def leased_agent(agents: Sequence[Agent], lease: AgentLease) -> Agent | None:
    return next((agent for agent in agents if agent.is_of(lease)), None)
