"""What commands and jobs share: the request to their executor, and its last reply."""

import os
import signal
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.effect import Footprint
from melra.contract.errors import MelraError
from melra.contract.operations import TerminalOperation
from melra.contract.wire import Sha256, Wire
from melra.effects.desktop.desktops import Desktops
from melra.effects.handler import Attempt, Surroundings
from melra.effects.terminal.hints import View, blocked
from melra.effects.terminal.planning import working_folder
from melra.effects.terminal.programs import folders_outside
from melra.egress.gateway import Gateway, open_gateway
from melra.sandbox.channel import ExecutorFault
from melra.sandbox.process import Sandbox
from melra.workspace.surveyor import Survey
from melra_executors import displaying
from melra_executors.changes import ancestors, child, within

Count = Annotated[int, Field(ge=0, lt=2**53)]
# The terminal is ours, so the user's TERM says nothing of it.
_TERMINAL = {"TERM": "xterm-256color"}
_NOBODY_TO_PAGE = {"PAGER": "cat", "GIT_PAGER": "cat"}
_NO_BROKER = {
    "what": "`credentials`, which are added only to what leaves a sandbox",
    "fix": "The operator can turn the sandbox on. An `http` request gets its credential without one.",
}


class Ending(Wire):
    # An exit code, or minus the signal that ended the command.
    status: Annotated[int, Field(ge=-64, le=255)]
    ended_by: Literal["timeout", "processes", "memoryBytes", "stopped", "hidden", "protected"] | None
    stdout_bytes: Count
    dropped: Annotated[list[Count], Field(min_length=2, max_length=2)]
    started_ns: int
    # Whether the command saw the real workspace, with no overlay between.
    bound: bool = False
    # Of the whole of each stream, if they were asked for.
    digests: Annotated[list[Sha256], Field(max_length=2)] = []

    @property
    def exit_code(self) -> int | None:
        return self.status if self.status >= 0 else None

    @property
    def signal_name(self) -> str | None:
        if self.status >= 0:
            return None
        number = -self.status
        return signal.Signals(number).name if number in list(signal.Signals) else f"SIG{number}"

    @property
    def limit(self) -> str | None:
        if self.status == -signal.SIGXFSZ:
            return "fileBytes"
        return self.ended_by if self.ended_by in ("processes", "memoryBytes") else None


@dataclass(frozen=True)
class Launch:
    surroundings: Surroundings
    operation: TerminalOperation
    footprint: Footprint
    hidden: list[str]
    indexes: list[list[str]]
    # The scratch folders among all that it writes directly.
    scratch: list[str]
    # Where a new file is taken for the command's own: nobody else works in these.
    own_places: frozenset[str]
    gateway: Gateway | None = None

    @classmethod
    async def prepare(
        cls, surroundings: Surroundings, operation: TerminalOperation, footprint: Footprint
    ) -> Self:
        survey = Survey(hidden=[], indexes=[], scratch=[])
        if surroundings.pool.backend.confines:
            needs_scratch = footprint.direct and not footprint.scratch
            survey = await surroundings.surveyor.look(scratch=[] if needs_scratch else None)
        hidden = still_hidden(surroundings.paths.root, survey.hidden, footprint.reveal or [])
        inside = [
            path for path in survey.scratch if not {path, *ancestors(path)}.isdisjoint(footprint.direct)
        ]
        scratch = [*(footprint.scratch or ()), *inside]
        named = {surroundings.paths.locate(path) for path in operation.writes or ()} - {"."}
        unused = (path for path in named if _is_unused(f"{surroundings.paths.root}/{path}"))
        return cls(
            surroundings,
            operation,
            footprint,
            hidden,
            survey.indexes,
            scratch,
            frozenset((*scratch, *unused)),
        )

    @property
    def is_job(self) -> bool:
        return self.operation.action == "start"

    @property
    def interactive(self) -> bool:
        return self.is_job and self.operation.interactive

    @asynccontextmanager
    async def connected(self, attempt: Attempt, sandbox: Sandbox) -> AsyncIterator[Self]:
        """With its proxy, if it has hosts or ports."""
        surroundings, footprint = self.surroundings, self.footprint
        published = footprint.published or []
        if not (footprint.hosts or footprint.ports or published):
            yield self
            return
        gateway = None
        try:
            async with open_gateway(surroundings.way_out(), sandbox, footprint, published) as gateway:
                surroundings.served_ports |= dict.fromkeys(published, attempt.owner)
                try:
                    yield replace(self, gateway=gateway)
                finally:
                    for port in published:
                        del surroundings.served_ports[port]
        finally:
            if gateway and gateway.traffic:
                attempt.network = gateway.traffic.for_receipt()
                # However it ended, nothing is in doubt if not a byte went out.
                attempt.escaped &= bool(self.footprint.direct) or gateway.traffic.sent_anything

    def on_its_desktop(self, owner: str, sandbox: Sandbox) -> AbstractAsyncContextManager[None]:
        if not self.footprint.display:
            return nullcontext()
        return self.surroundings.shared(Desktops).hosting(owner, sandbox, self.footprint)

    def request(self) -> JsonObject:
        surroundings, operation, footprint = self.surroundings, self.operation, self.footprint
        live = self.is_job or footprint.direct == ["."]
        terminal = _TERMINAL | ({} if self.interactive else _NOBODY_TO_PAGE) if operation.pty else {}
        # With nobody to type, an editor would wait until the time limit. Git then keeps the message it has.
        terminal |= {} if self.interactive else {"GIT_EDITOR": "true"}
        toolchains = surroundings.toolchains
        environment = toolchains.online() if footprint.hosts else toolchains.environment
        environment = environment | (self.gateway.variables if self.gateway else {})
        environment |= displaying.VARIABLES if footprint.display else {}
        folders = [surroundings.paths.locate(path) for path in operation.writes or () if path.endswith("/")]
        environment, cwd = (
            environment | terminal | (operation.env or {}),
            working_folder(surroundings, operation),
        )
        # What was planned as a program of the system stays one, whatever the workspace has gained since.
        is_pinned = footprint.is_entrusted and not footprint.program and "PATH" in environment
        workspace = surroundings.pool.site.workspace
        return {
            "type": "run",
            "searchPath": folders_outside(environment["PATH"], cwd, workspace) if is_pinned else None,
            "argv": [operation.command, *operation.args],
            "cwd": cwd,
            "env": environment,
            "files": self.gateway.files if self.gateway else {},
            "input": operation.input or "",
            "interactive": self.interactive,
            "pty": bool(operation.pty),
            "job": self.is_job,
            "timeoutMs": operation.timeout_ms,
            "maxOutputChars": operation.max_output_chars,
            "limits": footprint.limits or {},
            "view": "direct" if live else "overlay" if footprint.write else "readonly",
            "direct": [*footprint.direct, *(footprint.scratch or ())],
            "scratch": self.scratch,
            "folders": folders,
            "hidden": self.hidden,
            "indexes": self.indexes,
            "protected": surroundings.protected,
            "reserved": surroundings.pool.site.reserved,
        }

    async def begin(self, attempt: Attempt, sandbox: Sandbox, reply: str) -> tuple[JsonObject, bytes]:
        """Send the request, and wait for the first reply."""
        request = self.request() | await attempt.warrant()
        self.report(attempt, sandbox, bound=bool(self.footprint.direct))
        attempt.escaped = self.footprint.has_a_way_out
        await sandbox.channel.send(request)
        try:
            _, message, blob = await sandbox.channel.receive(reply)
        except ExecutorFault:
            raise
        except MelraError as refusal:
            # An executor refuses only before the command has started.
            attempt.escaped = False
            if refusal.code == "overlay_unavailable":
                self.surroundings.pool.doubt_overlay()
            raise
        return message, blob

    def report(self, attempt: Attempt, sandbox: Sandbox, *, bound: bool) -> None:
        pool = self.surroundings.pool
        attempt.sandbox = pool.report(sandbox, on_bind=bound)
        if bound and pool.backend.confines and not self.footprint.direct:
            attempt.sandbox["unenforced"].remove("new_protected_paths")

    def hints(self, *streams: str) -> JsonObject:
        if not self.surroundings.pool.backend.confines:
            return {"blocked": [_NO_BROKER]} if self.operation.credentials else {}
        operation, traffic = self.operation, self.gateway.traffic if self.gateway else None
        used_proxy = bool(traffic and (traffic.hosts or traffic.refused))
        view = View(self.footprint, self.hidden, self.surroundings.toolchains, self.is_job, used_proxy)
        asked = [operation.command or "", *operation.args, (operation.env or {}).get("DOCKER_HOST", "")]
        found = blocked(view, asked, streams)
        if traffic:
            found[:0] = ({"what": each.cause, "fix": each.fix} for each in traffic.refused[:5])
        return {"blocked": found} if found else {}


def _is_unused(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return next(entries, None) is None
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def still_hidden(root: str, hidden: list[str], reveal: list[str]) -> list[str]:
    """Revealing one file of a hidden folder leaves the rest of that folder hidden."""
    on_the_way = {folder for path in reveal for folder in ancestors(path)}
    waiting, left = list(hidden), []
    while waiting:
        path = waiting.pop()
        if any(within(path, each) for each in reveal):
            continue
        try:
            names = os.listdir(f"{root}/{path}") if path in on_the_way else None
        except OSError:
            names = None
        if names is None or os.path.islink(f"{root}/{path}"):
            left.append(path)
        else:
            waiting += [child(path, name) for name in names]
    return sorted(left)
