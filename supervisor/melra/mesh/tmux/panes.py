"""The tmux backend."""

import os
import shutil
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.times import now, stamp
from melra.mesh.book import Book, Page
from melra.mesh.panes import Agent, Source, Tab
from melra.mesh.records import Activity, AgentLease
from melra.mesh.tmux import listing
from melra.mesh.tmux.judging import Glance, Sighting, updated
from melra.mesh.tmux.keyboard import Keyboard
from melra.mesh.tmux.occupants import PROGRAMS, Occupant, occupant_of
from melra.mesh.tmux.server import MARK, Command, Pane, Server, literal

_SESSION = "melra"
# It holds a new window until its agent starts. It reads nothing, and goes by itself if that never happens.
_PLACEHOLDER = ("sleep", "600")
_TRIES = 3
_REDRAW_SECONDS, _STEP_SECONDS = 0.25, 0.005
_HOOKS = "Under tmux nothing is installed. A lane brings its own hooks: claude, codex, gemini, opencode."


class Tmux:
    name = "tmux"
    poll_seconds = 1.0

    def __init__(self, environment: Mapping[str, str], book: Book) -> None:
        self._environment, self._book, self._tmux = environment, book, Server(environment)
        self.server = self._tmux.socket
        self._hosting: list[str] = []
        self._opening = trio.Lock()
        # Whether the last look found an agent that had just answered, and still looked busy.
        self._is_ending = False

    def refuse_name(self, name: str) -> None:
        pass

    async def own_pane(self) -> str:
        if not (own := self._environment.get("TMUX_PANE")):
            return ""
        return next((pane.pane_id for pane in (await self._tmux.survey())[0] if pane.id == own), "")

    async def agents(self) -> list[Agent]:
        """A turn-end hook runs before the screen is drawn anew, which is worth a moment's wait."""
        deadline = trio.current_time() + _REDRAW_SECONDS
        while True:
            agents = (await self._survey())[1]
            if not self._is_ending or trio.current_time() > deadline:
                return agents
            await trio.sleep(_STEP_SECONDS)

    async def _survey(self) -> tuple[list[Pane], list[Agent]]:
        """The screens of the last look's agents are asked for at once, which is usually all of them."""
        for _ in range(_TRIES):
            at, (panes, screens) = time.time(), await self._tmux.survey(self._hosting)
            hosts = {pane: occupant for pane in panes if (occupant := occupant_of(pane))}
            self._hosting = [pane.id for pane in hosts]
            if screens.keys() >= set(self._hosting):
                break
        else:
            screens = {pane.id: await self._screen_or_blank(pane) for pane in hosts}
        glances = {
            pane: Glance(at, occupant.kind, pane.title, screens[pane.id], int(pane.window_activity) + 1)
            for pane, occupant in hosts.items()
        }
        sightings, is_news = await self._book.read(partial(self._sight, glances, keeping=False))
        if is_news:
            sightings, _ = await self._book.write(partial(self._sight, glances, keeping=True), durable=False)
        return panes, [_agent(pane, hosts[pane], sightings[pane]) for pane in hosts]

    async def _screen_or_blank(self, pane: Pane) -> str:
        return (await self._tmux.survey([pane.id]))[1].get(pane.id, "")

    def _sight(
        self, glances: dict[Pane, Glance], page: Page, *, keeping: bool
    ) -> tuple[dict[Pane, Sighting], bool]:
        hooks = {each.terminal: each for each in page.live(Activity)}
        known = {each.terminal: each for each in page.live(Sighting) if each.server == self.server}
        found, changed = {}, []
        for pane, glance in glances.items():
            last = known.pop(pane.pane_id, None) or Sighting(server=self.server, terminal=pane.pane_id)
            found[pane] = updated(last, glance, hooks.get(pane.pane_id))
            changed += [found[pane]] if found[pane] is not last else []
        just_now = stamp(now() - timedelta(seconds=_REDRAW_SECONDS))
        ended = {each.terminal for each in hooks.values() if each.status == "done" and each.since > just_now}
        self._is_ending = any(each.status == "working" and each.terminal in ended for each in found.values())
        # Not at once: another process may have seen a pane that is newer than this look.
        gone = [each for each in known.values() if each.looked_at < time.time() - 60]
        if keeping:
            for sighting in changed:
                page.put(sighting)
            for sighting in gone:
                page.drop(Sighting, sighting.key)
        return found, bool(changed or gone)

    async def _find(self, pane_id: str) -> Pane | None:
        return next((pane for pane in (await self._tmux.survey())[0] if pane.pane_id == pane_id), None)

    async def _pane(self, pane_id: str) -> Pane:
        if (pane := await self._find(pane_id)) is None:
            raise listing.not_found("pane", pane_id)
        return pane

    async def is_open(self, tab: Tab) -> bool:
        return await self._find(tab.pane_id) is not None

    async def open_tab(self, parent_pane_id: str | None, label: str, cwd: str) -> Tab:
        """The window is found by a passing name, since a user's hooks may print, or fail, as it opens."""
        passing = f"melra-{uuid.uuid4().hex}"
        how = ("-d", "-n", passing, "-c", literal(cwd), "--", *_PLACEHOLDER)
        async with self._opening:
            if parent_pane_id:
                session = (await self._pane(parent_pane_id)).session_id
            else:
                panes = (await self._tmux.survey())[0]
                session = next((each.session_id for each in panes if each.session_name == _SESSION), "")
            opening = [("new-window", "-t", f"{session}:", *how)] if session else _new_session(how)
            failure = listing.not_found("window", passing)
            try:
                await self._tmux.run(*opening)
            except MelraError as error:
                failure = error
        panes = (await self._tmux.survey())[0]
        made = [each for each in panes if each.window_name == passing]
        if not made:
            raise failure
        # A hook may have split the window.
        pane = min(made, key=lambda each: int(each.id[1:]))
        with suppress(MelraError):
            await self._tmux.run(("rename-window", "-t", pane.id, "--", literal(label)))
        return Tab(pane.pane_id, pane.pane_id)

    async def run_lane(
        self, tab: Tab, lease: AgentLease, argv: Sequence[str], env: Mapping[str, str]
    ) -> None:
        pane = (await self._pane(tab.pane_id)).id
        # tmux has its own ideas about PATH, so `env` sets it. That would take a path with `=` for a variable.
        variables = (f"{name}={value}" for name, value in env.items())
        command = ("env", *variables, "/bin/sh", "-c", 'exec "$@"', "sh", *argv)
        await self._tmux.run(
            ("set-option", "-p", "-t", pane, "remain-on-exit", "off"),
            ("respawn-pane", "-k", "-t", pane, "-c", literal(lease.cwd), "--", *command),
            (
                "set-option",
                "-p",
                "-F",
                "-t",
                pane,
                MARK,
                f"#{{pane_pid}} {lease.agent_name} {lease.agent_kind}",
            ),
        )

    async def start_agent(self, tab: Tab, lease: AgentLease, timeout_ms: int) -> None:
        name = PROGRAMS.get(lease.agent_kind, lease.agent_kind)
        path = os.pathsep.join(filter(os.path.isabs, self._environment.get("PATH", "").split(os.pathsep)))
        if (program := shutil.which(name, path=path)) is None:
            raise MelraError("agent_program_not_found", f"There is no `{name}` on PATH.", "Install it.")
        await self.run_lane(tab, lease, [program, *lease.arguments], {"PATH": path})

    def _keyboard(self, agent: Agent) -> Keyboard:
        pane = f"%{agent.pane_id.rpartition(':p')[2]}"

        async def look() -> tuple[str, str]:
            panes, screens = await self._tmux.survey([pane])
            for each in panes:
                is_there = each.pane_id == agent.pane_id and pane in screens
                if is_there and occupant_of(each) == (agent.name, agent.kind):
                    return each.title, screens[pane]
            raise MelraError("agent_not_running", "The agent has left its pane.", "Reconcile its lease.")

        return Keyboard(self._tmux, pane, agent.kind, look)

    async def prompt(self, agent: Agent, text: str) -> None:
        await self._keyboard(agent).submit(text)

    async def clear_input(self, agent: Agent) -> None:
        await self._keyboard(agent).clear()

    async def read(self, pane_id: str, source: Source, lines: int) -> str:
        history = () if source == "visible" else ("-S", f"-{lines}")
        joined = ("-J",) if source == "recent-unwrapped" else ()
        text = await self._tmux.run(
            ("capture-pane", "-p", *history, *joined, "-t", (await self._pane(pane_id)).id)
        )
        return "\n".join(line.rstrip() for line in text.rstrip().split("\n")[-lines:]).strip("\n")

    async def close(self, tab: Tab) -> None:
        try:
            if pane := await self._find(tab.pane_id):
                await self._tmux.run(("kill-pane", "-t", pane.id))
        except MelraError:
            # It may have gone by itself, and the server with it.
            if await self.is_open(tab):
                raise

    async def query(self, method: str, params: JsonObject) -> JsonObject:
        if method == "integration.status":
            return {"text": _HOOKS}
        if method == "session.list":
            own = {"name": os.path.basename(self.server), "socket_path": self.server}
            return {"sessions": [own | {"running": self._tmux.is_running()}]}
        return {"id": f"tmux:{method}", "result": listing.answer(method, params, *await self._survey())}


def _new_session(how: Command) -> list[Command]:
    """Nobody need be attached to it."""
    session = ("new-session", "-s", _SESSION, "-x", "160", "-y", "50", *how)
    return [session, ("set-option", "-t", f"={_SESSION}:", "destroy-unattached", "off")]


def _agent(pane: Pane, occupant: Occupant, sighting: Sighting) -> Agent:
    return Agent(
        pane.pane_id, pane.pane_id, occupant.name, occupant.kind, pane.path, sighting.status, sighting.seq
    )
