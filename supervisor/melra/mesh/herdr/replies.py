"""The parts of Herdr's results that the mesh reads."""

import os

from melra.mesh.herdr.calls import Reply
from melra.mesh.panes import Agent
from melra.mesh.records import AgentStatus


class AgentInfo(Reply):
    pane_id: str
    terminal_id: str
    agent_status: str
    state_change_seq: int = 0
    name: str | None = None
    # Its kind.
    agent: str | None = None
    cwd: str | None = None
    terminal_title: str | None = None
    # Its counterpart `interactive_ready` is never set for an agent that Herdr did not start itself.
    launch_pending: bool = False

    def as_agent(self, status: AgentStatus) -> Agent:
        name, kind, cwd = self.name or "", self.agent or "", self.cwd or ""
        # A shell reports the path by which it came, links and all.
        if os.path.isabs(cwd) and "\0" not in cwd:
            cwd = os.path.realpath(cwd)
        return Agent(self.pane_id, self.terminal_id, name, kind, cwd, status, self.state_change_seq)


class AgentList(Reply):
    agents: list[AgentInfo]


class _Pane(Reply):
    pane_id: str
    terminal_id: str
    workspace_id: str


class PaneFound(Reply):
    pane: _Pane


class PaneList(Reply):
    panes: list[_Pane]


class Created(Reply):
    root_pane: _Pane


class Spaces(Reply):
    workspaces: list[Reply]


class _Text(Reply):
    text: str


class Read(Reply):
    read: _Text


class _Process(Reply):
    pid: int


class _Foreground(Reply):
    shell_pid: int | None = None
    foreground_processes: list[_Process] = []


class Processes(Reply):
    process_info: _Foreground
