"""Herdr's methods, as far as the mesh and its tests use them. `agent.list` is `agent_list`."""

import os
import re
import shlex
import time

from tests.mesh.herdr import conformity, detection
from tests.mesh.herdr.session import Refused
from tests.mesh.herdr.terminals import COLUMNS, ROWS, foreground_group, foreground_pids

ENTER_SECONDS = 0.3
NEW_SHELL_SECONDS = 0.25
_KEYS = {"enter": "Enter", "esc": "Escape", "ctrl+c": "C-c"}


class Methods:
    def __init__(self, session, cwd, later):
        self._session, self._terminals, self._cwd, self._later = session, session.terminals, cwd, later
        self.protocol = conformity.PROTOCOL

    def ping(self):
        return {"type": "pong", "version": "0.8.2", "protocol": self.protocol}

    def agent_list(self):
        return {"type": "agent_list", "agents": [self._agent(pane) for pane in self._session.agents()]}

    def agent_get(self, target):
        return {"type": "agent_info", "agent": self._agent(self._session.agent(target))}

    def agent_focus(self, target):
        pane = self._session.agent(target)
        self._session.focused, pane.occupant.is_seen = pane.pane_id, True
        return self.agent_get(target)

    def agent_rename(self, target, name):
        pane = self._session.agent(target)
        self._refuse_name(name, pane)
        pane.occupant.name = name
        return self.agent_get(name)

    def agent_start(self, name, kind, pane_id, args=(), timeout_ms=30_000):
        self._refuse_name(name, None)
        if kind not in detection.KINDS:
            raise Refused("unsupported_agent_kind", f"unsupported agent kind {kind}")
        if not 3000 < timeout_ms <= 300_000:
            raise Refused("invalid_agent_timeout", "the timeout must be over 3000ms and at most 300000ms")
        if re.search(r"[\x00-\x1f\x7f]", "".join(args)):
            raise Refused("invalid_agent_argument", "an argument holds a control character")
        pane, now = self._session.pane(pane_id, "agent_pane_not_found"), time.monotonic()
        is_taken = pane in self._session.agents() or foreground_pids(pane.shell_pid) != [pane.shell_pid]
        if is_taken or now < pane.opened_at + NEW_SHELL_SECONDS:
            raise Refused("agent_pane_busy", f"pane {pane_id} is not at a shell prompt")
        self.pane_send_input(pane_id, shlex.join([kind, *args]), ["enter"])
        pane.occupant.name, pane.occupant.launched = name, kind
        pane.occupant.launch_deadline = now + timeout_ms / 1000
        return {"type": "agent_started", "agent": self._agent(pane), "argv": [kind, *args]}

    def agent_prompt(self, target, text):
        if not text:
            raise Refused("empty_agent_prompt", "agent prompt must not be empty")
        pane = self._session.agent(target)
        if pane.occupant.state == "blocked" and self.protocol >= 20:
            raise Refused("agent_blocked", f"agent {target} is blocked")
        if pane.occupant.launch_deadline:
            raise Refused("agent_not_ready", f"agent {target} is not ready")
        self._terminals.paste(pane.terminal, text)
        self._later(ENTER_SECONDS, lambda: self._terminals.press(pane.terminal, "Enter"))
        return {"type": "agent_prompted", "agent": self._agent(pane)}

    def agent_send_keys(self, target, keys):
        return self.pane_send_input(self._session.agent(target).pane_id, keys=keys)

    def pane_list(self, workspace_id=None):
        return {"type": "pane_list", "panes": [self._pane(pane) for pane in self._within(workspace_id)]}

    def pane_get(self, pane_id):
        return {"type": "pane_info", "pane": self._pane(self._session.pane(pane_id))}

    def pane_close(self, pane_id):
        self._session.close(self._session.pane(pane_id))
        return {"type": "ok"}

    def pane_send_input(self, pane_id, text="", keys=()):
        pane = self._session.pane(pane_id)
        if not all(key in _KEYS or re.fullmatch("[a-z0-9]", key) for key in keys):
            raise Refused("invalid_key", "unsupported key")
        if text:
            self._terminals.paste(pane.terminal, text)
        if keys:
            self._terminals.press(pane.terminal, *(_KEYS.get(key, key) for key in keys))
        return {"type": "ok"}

    def pane_process_info(self, pane_id):
        pid = self._session.pane(pane_id).shell_pid
        found = {"pane_id": pane_id, "shell_pid": pid}
        if (group := foreground_group(pid) or 0) > 0:
            processes = [{"pid": each, "name": "process"} for each in foreground_pids(pid)]
            found |= {"foreground_process_group_id": group, "foreground_processes": processes}
        return {"type": "pane_process_info", "process_info": found}

    def pane_read(self, pane_id, source, lines=None, **form):
        assert form in ({}, {"format": "text"}), form
        pane = self._session.pane(pane_id)
        flags = {"recent": ["-S", "-"], "recent_unwrapped": ["-S", "-", "-J"]}.get(source, [])
        text = self._terminals.text(pane.terminal, *flags)
        rows = [row.rstrip() for row in (text.rstrip() if flags else text[:-1]).split("\n")]
        limit = min((80 if flags else ROWS) if lines is None else lines, 1000)
        read = {"text": "\n".join(rows[max(len(rows) - limit, 0) :]) + "\n", "truncated": len(rows) > limit}
        where = {"pane_id": pane_id, "tab_id": pane.tab_id, "workspace_id": pane.workspace_id}
        return {
            "type": "pane_read",
            "read": {**where, **read, "source": source, "format": "text", "revision": 0},
        }

    def pane_move(self, pane_id, destination):
        assert destination == {"type": "new_workspace"}, destination
        pane = self._session.pane(pane_id)
        before = {"pane_id": pane_id, "tab_id": pane.tab_id, "workspace_id": pane.workspace_id}
        pane.pane_id, pane.tab_id = self._session.new_ids(self._session.new_workspace())
        self._session.panes[pane.pane_id] = self._session.panes.pop(pane_id)
        focus, area = {"focused_pane_id": pane.pane_id}, {"x": 0, "y": 0, "width": COLUMNS, "height": ROWS}
        layout = {"workspace_id": pane.workspace_id, "tab_id": pane.tab_id, "area": area, **focus}
        layout |= {"zoomed": False, "panes": [], "splits": []}
        moved = {f"previous_{name}": value for name, value in before.items()}
        moved |= {"changed": True, "pane": self._pane(pane), "target_layout": layout, **focus}
        return {"type": "pane_move", "move_result": moved}

    def tab_list(self, workspace_id=None):
        return {"type": "tab_list", "tabs": [self._tab(pane) for pane in self._within(workspace_id)]}

    def tab_get(self, tab_id):
        for pane in self._session.panes.values():
            if pane.tab_id == tab_id:
                return {"type": "tab_info", "tab": self._tab(pane)}
        raise Refused("tab_not_found", f"tab {tab_id} not found")

    def tab_create(self, workspace_id=None, **wanted):
        if not (panes := self._within(workspace_id)):
            raise Refused("workspace_not_found", "no active workspace")
        return {"type": "tab_created", **self._create(panes[0].workspace_id, **wanted)}

    def workspace_list(self):
        ids = dict.fromkeys(pane.workspace_id for pane in self._session.panes.values())
        return {"type": "workspace_list", "workspaces": [self._workspace(each) for each in ids]}

    def workspace_get(self, workspace_id):
        return {"type": "workspace_info", "workspace": self._workspace(workspace_id)}

    def workspace_create(self, **wanted):
        workspace_id = self._session.new_workspace()
        created = self._create(workspace_id, **wanted)
        return {"type": "workspace_created", **created, "workspace": self._workspace(workspace_id)}

    def _create(self, workspace_id, cwd=None, label=None, focus=False, env=None):
        cwd = cwd if cwd and os.path.isdir(cwd) else self._cwd
        pane = self._session.open(*self._session.new_ids(workspace_id), label or "shell", cwd, env)
        if focus:
            self._session.focused = pane.pane_id
        return {"tab": self._tab(pane), "root_pane": self._pane(pane)}

    def _refuse_name(self, name, owner):
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,31}", name):
            raise Refused("invalid_agent_name", "agent name must start with a lowercase letter")
        if any(pane.occupant.name == name and pane is not owner for pane in self._session.agents()):
            raise Refused("agent_name_taken", f"agent name {name} is already used")

    def _within(self, workspace_id):
        panes = [pane for pane in self._session.panes.values() if workspace_id in (None, pane.workspace_id)]
        if workspace_id is not None and not panes:
            raise Refused("workspace_not_found", f"workspace {workspace_id} not found")
        return panes

    def _pane(self, pane):
        optional = {"agent": pane.occupant.kind, "terminal_title": pane.title}
        ids = {"pane_id": pane.pane_id, "terminal_id": pane.terminal_id, "tab_id": pane.tab_id}
        return {**ids, **self._summary(pane), "cwd": pane.cwd, "revision": 0, **_set(optional)}

    def _agent(self, pane):
        occupant = pane.occupant
        is_pending = occupant.launch_deadline is not None
        launch = {
            "launch_pending": is_pending,
            "interactive_ready": bool(occupant.launched) and not is_pending,
        }
        return {
            **self._pane(pane),
            "state_change_seq": occupant.seq,
            **_set({"name": occupant.name, **launch}),
        }

    def _tab(self, pane):
        number = int(pane.tab_id.split(":t")[1], 16)
        return {
            "tab_id": pane.tab_id,
            "number": number,
            "label": pane.label,
            "pane_count": 1,
            **self._summary(pane),
        }

    def _workspace(self, workspace_id):
        first, *_ = panes = self._within(workspace_id)
        counts = {"number": int(workspace_id[1:], 16), "pane_count": len(panes), "tab_count": len(panes)}
        return {"label": workspace_id, "active_tab_id": first.tab_id, **counts, **self._summary(first)}

    def _summary(self, pane):
        is_focused = pane.pane_id == self._session.focused
        return {
            "workspace_id": pane.workspace_id,
            "focused": is_focused,
            "agent_status": pane.occupant.status,
        }


def _set(fields):
    return {name: value for name, value in fields.items() if value}
