"""Panes in Herdr."""

import re
from collections.abc import Mapping, Sequence

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.mesh.book import Book
from melra.mesh.herdr.calls import NotSent, Reply, Socket, socket_path
from melra.mesh.herdr.launch import launch_line
from melra.mesh.herdr.program import run_herdr
from melra.mesh.herdr.replies import (
    AgentInfo,
    AgentList,
    Created,
    PaneFound,
    PaneList,
    Processes,
    Read,
    Spaces,
)
from melra.mesh.herdr.status import Judge, hooks_by_terminal
from melra.mesh.panes import QUIET, Agent, NothingTyped, Source, Tab
from melra.mesh.records import AgentLease
from melra.mesh.screens import has_rules, read_screen, takes_a_prompt

MAX_LINES = 1000
_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
# Herdr passes them on, and one can end a paste and make keys of the rest.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STEP_SECONDS = 0.1
_SHELL_SECONDS = 5
_LEAST_START_MS = 3001
_QUERIES = {f"{what}.{verb}" for what in ("agent", "pane", "tab", "workspace") for verb in ("list", "get")}
_REFUSED_BEFORE_TYPING = (
    *("agent_blocked", "agent_not_found", "herdr_agent_not_ready", "herdr_empty_agent_prompt"),
    *("herdr_agent_target_ambiguous", "herdr_invalid_request"),
)


class Herdr:
    name = "herdr"
    poll_seconds = 0.25

    def __init__(self, environment: Mapping[str, str], book: Book) -> None:
        path = socket_path(environment)
        self.server = str(path)
        self._environment, self._book, self._socket = environment, book, Socket(path)
        self._judge = Judge(self._screen_says)

    def refuse_name(self, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise MelraError(
                "herdr_invalid_agent_name",
                f"Herdr does not take {name!r} as an agent's name.",
                "Use up to 32 lower-case letters, digits, `-` and `_`, starting with a letter.",
            )

    async def agents(self) -> list[Agent]:
        return [agent for agent, _ in await self._survey()]

    async def is_open(self, tab: Tab) -> bool:
        return await self._pane_of(tab) is not None

    async def open_tab(self, parent_pane_id: str | None, label: str, cwd: str) -> Tab:
        method, params = "tab.create", {"label": label, "cwd": cwd, "focus": False}
        if parent_pane_id is not None:
            parent = await self._socket.call("pane.get", {"pane_id": parent_pane_id}, PaneFound)
            params["workspace_id"] = parent.pane.workspace_id
        elif not (await self._socket.call("workspace.list", {}, Spaces)).workspaces:
            method = "workspace.create"
        pane = (await self._socket.call(method, params, Created)).root_pane
        return Tab(pane.pane_id, pane.terminal_id)

    async def run_lane(
        self, tab: Tab, lease: AgentLease, argv: Sequence[str], env: Mapping[str, str]
    ) -> None:
        # Typing ahead mostly works, so a shell that never looks idle is tried all the same.
        with trio.move_on_after(_SHELL_SECONDS):
            while not await self._is_at_a_prompt(tab):  # noqa: ASYNC110  # Herdr is polled.
                await trio.sleep(_STEP_SECONDS)
        variables = {**env, "HERDR_AGENT": lease.agent_kind}
        with launch_line(self._book.store.home, argv, variables, lease.cwd) as line:
            typed = {"pane_id": await self._starting_pane(tab), "text": line, "keys": ["enter"]}
            await self._socket.call("pane.send_input", typed, Reply)
            while not await self._named(tab, lease):  # noqa: ASYNC110  # Herdr is polled.
                await trio.sleep(_STEP_SECONDS)

    async def start_agent(self, tab: Tab, lease: AgentLease, timeout_ms: int) -> None:
        if lease.enforced:
            raise MelraError(
                "agent_start_failed", "This lease's agent may run only in a lane.", "Report this as a bug."
            )
        deadline, left_ms = trio.current_time() + timeout_ms / 1000, timeout_ms
        wanted = {"name": lease.agent_name, "kind": lease.agent_kind, "args": lease.arguments}
        while True:
            params = {**wanted, "pane_id": await self._starting_pane(tab), "timeout_ms": left_ms}
            try:
                await self._socket.call("agent.start", params, Reply)
                return
            except MelraError as error:
                left_ms = int((deadline - trio.current_time() - _STEP_SECONDS) * 1000)
                if error.code != "herdr_agent_pane_busy" or left_ms < _LEAST_START_MS:
                    raise
            await trio.sleep(_STEP_SECONDS)

    async def prompt(self, agent: Agent, text: str) -> None:
        text = text.replace("\r\n", "\n")
        if _CONTROL.search(text):
            raise NothingTyped(
                "message_invalid", "The message holds a control character.", "Leave only tabs and line ends."
            )
        await self._refuse_unless_quiet(agent)
        try:
            await self._socket.call("agent.prompt", {"target": agent.pane_id, "text": text}, Reply)
        except MelraError as error:
            if isinstance(error, NotSent) or error.code in _REFUSED_BEFORE_TYPING:
                raise NothingTyped.of(error) from None
            raise

    async def clear_input(self, agent: Agent) -> None:
        for key in ("x", "ctrl+c"):
            await self._refuse_unless_quiet(agent)
            await self._socket.call("agent.send_keys", {"target": agent.pane_id, "keys": [key]}, Reply)
            # Keys that come together are taken for a paste.
            await trio.sleep(_STEP_SECONDS)

    async def read(self, pane_id: str, source: Source, lines: int) -> str:
        lines = min(lines, MAX_LINES)
        params: JsonObject = {"pane_id": pane_id, "source": source.replace("-", "_"), "format": "text"}
        # Herdr would count the blank rows at the foot of a screen.
        if source != "visible":
            params["lines"] = lines
        text = (await self._socket.call("pane.read", params, Read)).read.text
        return "\n".join(text.rstrip().split("\n")[-lines:]).strip()

    async def close(self, tab: Tab) -> None:
        # Herdr closes only by a pane's id, which changes if the pane is moved meanwhile.
        for tries_left in (2, 1, 0):
            try:
                if pane_id := await self._pane_of(tab):
                    await self._socket.call("pane.close", {"pane_id": pane_id}, Reply)
                return
            except MelraError as error:
                if error.code != "pane_not_found" or not tries_left:
                    raise

    async def query(self, method: str, params: JsonObject) -> JsonObject:
        if method == "session.list":
            return {"text": await run_herdr(self._environment, ["session", "list", "--json"])}
        if method == "integration.status":
            flags = ["--outdated-only"] if params.get("outdated_only") else []
            return {"text": await run_herdr(self._environment, ["integration", "status", *flags])}
        if method not in _QUERIES:
            raise MelraError("herdr_request_invalid", f"{method!r} is not a query.", "Report this as a bug.")
        return await self._socket.envelope(method, params)

    async def _survey(self) -> list[tuple[Agent, AgentInfo]]:
        is_polled = self._judge.is_polled()
        found = await self._look()
        # A caller that looks only once would otherwise never find an interrupted agent quiet.
        if not is_polled and (seconds := self._judge.seconds_to_be_sure()):
            await trio.sleep(seconds)
            return await self._look()
        return found

    async def _look(self) -> list[tuple[Agent, AgentInfo]]:
        listed = await self._detected()
        statuses = await self._judge.statuses(listed, await self._book.read(hooks_by_terminal))
        return [(info.as_agent(status), info) for info, status in zip(listed, statuses, strict=True)]

    async def _detected(self) -> list[AgentInfo]:
        return [each for each in (await self._socket.call("agent.list", {}, AgentList)).agents if each.agent]

    async def _screen_says(self, info: AgentInfo) -> str:
        try:
            text = await self.read(info.pane_id, "visible", MAX_LINES)
        except MelraError as error:
            if error.code == "pane_not_found":
                return "unknown"
            raise
        return read_screen(info.agent or "", info.terminal_title or "", text)

    async def _refuse_unless_quiet(self, agent: Agent) -> None:
        """Herdr types into a working agent, and before 0.8.2 into a dialog. It also sees a dialog late."""
        try:
            now, info = next(
                (each for each in await self._survey() if _is_same(each[0], agent)), (None, None)
            )
            shows = await self._screen_says(info) if info else "unknown"
        except MelraError as error:
            raise NothingTyped.of(error) from None
        where = f"The agent in pane {agent.pane_id}"
        if now is None:
            raise NothingTyped("agent_not_found", f"{where} has gone or changed.", "List the agents again.")
        if shows == "blocked" or now.status == "blocked":
            raise NothingTyped("agent_blocked", f"{where} shows a dialog.", "Have a person answer it.")
        if now.status not in QUIET:
            raise NothingTyped("agent_not_ready", f"{where} is {now.status}.", "Wait until it has settled.")
        if has_rules(agent.kind) and not takes_a_prompt(agent.kind, shows):
            cause = f"{where} shows no input box that would take a prompt."
            raise NothingTyped("agent_not_ready", cause, "Read its pane to see why.")

    async def _pane_of(self, tab: Tab) -> str | None:
        panes = (await self._socket.call("pane.list", {}, PaneList)).panes
        return next((pane.pane_id for pane in panes if pane.terminal_id == tab.terminal), None)

    async def _starting_pane(self, tab: Tab) -> str:
        if pane_id := await self._pane_of(tab):
            return pane_id
        raise MelraError(
            "agent_start_failed",
            f"Pane {tab.pane_id} closed while its agent was starting.",
            "Check that the agent is installed, and run `melra doctor`.",
        )

    async def _is_at_a_prompt(self, tab: Tab) -> bool:
        """Until then, what a start-up file runs could take the line as its own input."""
        pane_id = await self._starting_pane(tab)
        if not await self.read(pane_id, "visible", 1):
            return False
        found = (await self._socket.call("pane.process_info", {"pane_id": pane_id}, Processes)).process_info
        return all(process.pid == found.shell_pid for process in found.foreground_processes)

    async def _named(self, tab: Tab, lease: AgentLease) -> bool:
        """Herdr names only an agent that it has detected."""
        pane_id = await self._starting_pane(tab)
        wanted = (tab.terminal, lease.agent_kind)
        if all((each.terminal_id, each.agent) != wanted for each in await self._detected()):
            return False
        try:
            await self._socket.call("agent.rename", {"target": pane_id, "name": lease.agent_name}, Reply)
        except MelraError as error:
            if error.code == "agent_not_found":
                return False
            raise
        return True


def _is_same(one: Agent, other: Agent) -> bool:
    return one._replace(status=other.status, seq=other.seq) == other
