"""What the stand-in knows: its panes, their agents, and the one counter that they share."""

import itertools
import os
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from tests.mesh.herdr import detection
from tests.mesh.herdr.terminals import foreground_group

RULES_SECONDS = 0.3
RECHECKS = 3


class Refused(Exception):
    """With Herdr's code and message."""


@dataclass
class Occupant:
    kind: str | None = None
    name: str | None = None
    state: str = "unknown"
    is_seen: bool = True
    seq: int = 0
    rules_from: float = 0
    rechecks: int = 0
    misses: int = 0
    # Set by `agent.start`: the kind that it typed, and until it is ready, when to give up.
    launched: str | None = None
    launch_deadline: float | None = None

    @property
    def status(self):
        return "done" if self.state == "idle" and not self.is_seen else self.state


@dataclass
class Pane:
    pane_id: str
    tab_id: str
    label: str
    cwd: str
    variables: dict
    terminal: str
    shell_pid: int
    terminal_id: str = field(default_factory=lambda: f"term_{uuid.uuid4().hex[:14]}")
    opened_at: float = field(default_factory=time.monotonic)
    title: str = ""
    occupant: Occupant = field(default_factory=Occupant)

    @property
    def workspace_id(self):
        return self.pane_id.split(":")[0]


class Session:
    def __init__(self, terminals, variables):
        self.terminals, self._variables = terminals, variables
        self.panes = {}
        self.focused = None
        # Herdr's own. A test may shorten it.
        self.grace_seconds = 3.0
        self._counter = itertools.count(1)
        self._numbers = defaultdict(lambda: itertools.count(1))
        self._rules_due = 0

    def new_workspace(self):
        return f"w{next(self._numbers['']):X}"

    def new_ids(self, workspace_id):
        number = next(self._numbers[workspace_id])
        return f"{workspace_id}:p{number:X}", f"{workspace_id}:t{number:X}"

    def open(self, pane_id, tab_id, label, cwd, env=None):
        ids = {"HERDR_WORKSPACE_ID": pane_id.split(":")[0], "HERDR_TAB_ID": tab_id, "HERDR_PANE_ID": pane_id}
        variables = {**(env or {}), **self._variables, "HERDR_ENV": "1", **ids}
        self.panes[pane_id] = Pane(
            pane_id, tab_id, label, cwd, variables, *self.terminals.open(cwd, variables)
        )
        return self.panes[pane_id]

    def close(self, pane):
        del self.panes[pane.pane_id]
        self.terminals.close(pane.terminal, pane.shell_pid)

    def restart(self):
        """The layout comes back under the same ids, with new terminals, plain shells and a new counter."""
        self._counter = itertools.count(1)
        for pane in list(self.panes.values()):
            self.close(pane)
            self.open(pane.pane_id, pane.tab_id, pane.label, pane.cwd)

    def pane(self, pane_id, code="pane_not_found"):
        if pane_id not in self.panes:
            raise Refused(code, f"pane {pane_id} not found")
        return self.panes[pane_id]

    def agents(self):
        return [pane for pane in self.panes.values() if pane.occupant.kind or pane.occupant.name]

    def agent(self, target):
        for pane in self.agents():
            if target in (pane.pane_id, pane.occupant.name):
                return pane
        raise Refused("agent_not_found", f"agent target {target} not found")

    def tick(self):
        now = time.monotonic()
        if now < self._rules_due and not any(pane.occupant.rechecks for pane in self.panes.values()):
            return
        self._rules_due = now + RULES_SECONDS - 0.01
        titles = self.terminals.titles()
        for pane in list(self.panes.values()):
            if pane.terminal in titles:
                pane.title = titles[pane.terminal]
                self._identify(pane, now)
            else:
                self.close(pane)
        watched = {pane.terminal: pane for pane in self.agents() if pane.occupant.kind}
        for terminal, screen in self.terminals.screens(list(watched)).items():
            if now >= watched[terminal].occupant.rules_from:
                self._apply_rules(watched[terminal], screen)

    def judge_early(self, pane):
        """End the start-up grace if a rule matches already. Gives whether it is over."""
        screen = self.terminals.text(pane.terminal)
        if detection.state_of(pane.title, screen):
            pane.occupant.rules_from = 0
            self._apply_rules(pane, screen)
        return time.monotonic() >= pane.occupant.rules_from

    def _identify(self, pane, now):
        with suppress(OSError):
            pane.cwd = os.readlink(f"/proc/{pane.shell_pid}/cwd")
        occupant, leader = pane.occupant, foreground_group(pane.shell_pid) or -1
        kind = detection.kind_of(leader) if leader > 0 else None
        # A process shows nothing of itself for a moment as it executes another program.
        occupant.misses = occupant.misses + 1 if occupant.kind not in (None, kind) else 0
        if occupant.misses > 1:
            occupant = pane.occupant = Occupant()
        if occupant.launch_deadline and now > occupant.launch_deadline and occupant.state != "blocked":
            occupant.name = occupant.launched = occupant.launch_deadline = None
        if kind and not occupant.kind:
            occupant.kind, occupant.rules_from = kind, now + self.grace_seconds
            self._change(pane, "idle")

    def _apply_rules(self, pane, screen):
        occupant, state = pane.occupant, detection.state_of(pane.title, screen)
        if state is None and occupant.state == "working" and occupant.rechecks < RECHECKS:
            occupant.rechecks += 1
            return
        occupant.rechecks = 0
        self._change(pane, state or "idle")
        if occupant.state == "idle":
            occupant.launch_deadline = None

    def _change(self, pane, state):
        occupant = pane.occupant
        if state != occupant.state:
            occupant.is_seen = occupant.state == "unknown" or pane.pane_id == self.focused
            occupant.state, occupant.seq = state, next(self._counter)
