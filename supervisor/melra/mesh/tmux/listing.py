"""tmux's panes, windows and sessions, in the shapes of Herdr's panes, tabs and workspaces."""

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.mesh.panes import Agent, find_agent
from melra.mesh.tmux.server import Pane

_MOST_PRESSING_FIRST = ("blocked", "working", "done", "idle", "unknown")


def answer(method: str, params: JsonObject, panes: list[Pane], agents: list[Agent]) -> JsonObject:
    subject, _, verb = method.partition(".")
    hosted = {agent.pane_id: agent for agent in agents}
    if subject in ("agent", "pane"):
        rows = [_pane(each, hosted) for each in panes if subject == "pane" or each.pane_id in hosted]
    else:
        groups: dict[str, list[Pane]] = {}
        for pane in panes:
            groups.setdefault(pane.tab_id if subject == "tab" else pane.workspace_id, []).append(pane)
        rows = [(_tab if subject == "tab" else _workspace)(each, hosted) for each in groups.values()]
    if verb == "list":
        within = [row for row in rows if params.get("workspace_id") in (None, row["workspace_id"])]
        return {"type": f"{subject}_list", f"{subject}s": within}
    key = "pane_id" if subject == "agent" else f"{subject}_id"
    wanted = find_agent(agents, params["target"]).pane_id if subject == "agent" else params[key]
    for row in rows:
        if row[key] == wanted:
            return {"type": f"{subject}_info", subject: row}
    raise not_found(subject, wanted)


def not_found(subject: str, name: str) -> MelraError:
    return MelraError(
        f"{subject}_not_found", f"There is no {subject} {name!r}.", f"See herdr_{subject}_list."
    )


def _pane(pane: Pane, hosted: dict[str, Agent]) -> JsonObject:
    agent = hosted.get(pane.pane_id)
    of_agent = {"agent": agent.kind, "name": agent.name, "state_change_seq": agent.seq} if agent else {}
    return {
        "pane_id": pane.pane_id,
        "terminal_id": pane.pane_id,
        "tab_id": pane.tab_id,
        "workspace_id": pane.workspace_id,
        "focused": _is_focused(pane) and pane.is_active == "1",
        "agent_status": _status([pane], hosted),
        "revision": 0,
        "cwd": pane.path,
        "tmux_pane": pane.id,
        **{name: value for name, value in of_agent.items() if value != ""},
    }


def _tab(panes: list[Pane], hosted: dict[str, Agent]) -> JsonObject:
    first = panes[0]
    return {
        "tab_id": first.tab_id,
        "workspace_id": first.workspace_id,
        "number": int(first.window_number),
        "label": first.window_name,
        "focused": _is_focused(first),
        "pane_count": len(panes),
        "agent_status": _status(panes, hosted),
    }


def _workspace(panes: list[Pane], hosted: dict[str, Agent]) -> JsonObject:
    first = panes[0]
    return {
        "workspace_id": first.workspace_id,
        "number": int(first.session_id[1:]),
        "label": first.session_name,
        "focused": first.session_clients != "0",
        "pane_count": len(panes),
        "tab_count": len({each.tab_id for each in panes}),
        "active_tab_id": next((each for each in panes if each.window_is_active == "1"), first).tab_id,
        "agent_status": _status(panes, hosted),
    }


def _is_focused(pane: Pane) -> bool:
    return pane.session_clients != "0" and pane.window_is_active == "1"


def _status(panes: list[Pane], hosted: dict[str, Agent]) -> str:
    found = (hosted[each.pane_id].status for each in panes if each.pane_id in hosted)
    return min(found, key=_MOST_PRESSING_FIRST.index, default="unknown")
