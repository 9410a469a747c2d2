"""Plan a command or a job. A command that is classed as a read gets a footprint with nothing to write."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from melra.contract.effect import PRIVATE_DISPLAY, Effect, Footprint
from melra.contract.errors import MelraError
from melra.contract.evidence import ExitCode, Predicate
from melra.contract.operations import TerminalOperation
from melra.contract.request import Budget, Request
from melra.contract.wire import DAY_MS, Risk, Trait
from melra.effects.desktop.desktops import Desktops
from melra.effects.handler import Surroundings, is_true, refuse_unused_fields, with_default_evidence
from melra.effects.terminal.programs import program_in_workspace
from melra.effects.terminal.reaching import network_of, refuse_docker_socket
from melra.policy.commands import classify_command, program_name
from melra.policy.decide import Proposal
from melra.toolchains.finding import PASSED_ON
from melra.workspace.paths import Paths
from melra_executors.changes import ancestors, within
from melra_executors.failure import printable
from melra_executors.guards import protected_place
from melra_executors.protection import compiled
from melra_executors.tree import outermost

# Time for a command that ran to its limit to have its changes collected.
_COLLECTING_MS = 60_000
# The executor finds the rest of Git's, by reading the repository.
_GIT_CONTROLS = ("**/.git/hooks", "**/.git/config")
FIELD_USERS: dict[str, Sequence[str]] = {
    **dict.fromkeys(("pty", "writes", "reveal", "hosts", "ports", "credentials"), ("run", "start")),
    "desktop": ("start",),
    "cursor": ("output", "stop"),
    "poll_ms": ("status", "output"),
}


async def propose_command(
    surroundings: Surroundings, request: Request, operation: TerminalOperation, owner: str
) -> Proposal:
    command, is_job = operation.command or "", operation.action == "start"
    found = classify_command(command, operation.args)
    # Other variables, such as GIT_EXTERNAL_DIFF, can make a program that reads run another.
    plain = set(operation.env or ()) <= set(PASSED_ON) and not (
        is_job or operation.writes or operation.hosts or operation.ports
    )
    reads = found.reads_only and plain
    risk: Risk = "high" if "package-install" in found.traits else "low" if reads else "medium"
    footprint, obstacle = Footprint(), None
    try:
        footprint = await _footprint(surroundings, operation, reads=reads)
        if surroundings.pool.backend.confines and (network := network_of(surroundings, operation, owner)):
            footprint = footprint.model_copy(update=network)
        _check(surroundings, operation, must_exist=not reads)
        if operation.desktop:
            footprint = footprint.model_copy(update={"display": PRIVATE_DISPLAY})
            surroundings.shared(Desktops).require_place_for(owner, footprint)
        if footprint.is_entrusted:
            path = (surroundings.toolchains.environment | (operation.env or {})).get("PATH", "")
            cwd, workspace = working_folder(surroundings, operation), surroundings.pool.site.workspace
            footprint = footprint.model_copy(
                update={"program": program_in_workspace(command, path, cwd, workspace)}
            )
    except MelraError as error:
        obstacle = error
    if not reads:
        success: Predicate = is_true("started") if is_job else ExitCode(type="exit_code", value=0)
        request = with_default_evidence(request, [success])
    connects: list[Trait] = ["network"] if footprint.hosts else []
    effect = Effect(
        capability=f"terminal.{operation.action}",
        effect="read" if reads else "mutate",
        risk=risk,
        target=f"command:{command if '/' in command else program_name(command)}",
        traits=list(dict.fromkeys([*found.traits, *connects])),
        footprint=footprint,
    )
    request = request if is_job else _with_time_to_run(request, operation.timeout_ms or 0)
    outside = reads and not obstacle and _names_outside(surroundings, operation)
    return Proposal(
        request, effect, (effect.target,), obstacle, undoable=not footprint.direct, reads_outside=outside
    )


def _names_outside(surroundings: Surroundings, operation: TerminalOperation) -> bool:
    """By its spelling. Whatever else a command finds outside is only what the sandbox shows."""
    named = (each.partition("=")[2] if each.startswith("-") else each for each in operation.args)
    if not (suspects := [each for each in named if each.startswith("/") or ".." in each.split("/")]):
        return False
    site, folder = surroundings.pool.site, working_folder(surroundings, operation)
    paths = (Path(os.path.normpath(os.path.join(folder, each))) for each in suspects)
    return not all(any(map(path.is_relative_to, (site.workspace, *site.aliases))) for path in paths)


async def _footprint(surroundings: Surroundings, operation: TerminalOperation, *, reads: bool) -> Footprint:
    paths, policy, roots = surroundings.paths, surroundings.policy, surroundings.roots
    writes = outermost(map(paths.resolve, operation.writes or ()))
    if not surroundings.pool.backend.confines:
        return Footprint(read=["."], direct=[] if reads else ["."])
    refuse_docker_socket(operation)
    footprint = Footprint(
        read=roots,
        reveal=_revealed(paths, operation.reveal or ()) or None,
        limits={name: value for name, value in policy.sandbox.limits.to_json().items() if value},
    )
    if reads:
        return footprint
    if operation.action == "start":
        unlimited = operation.writes is None and policy.preset == "careful" and not surroundings.guard
        if writes == ["."] or unlimited:
            return footprint.model_copy(update={"direct": ["."]})
        to_be_made = sorted({each for path in writes for each in (path, *ancestors(path))} - {"."})
        found = (await surroundings.surveyor.look(scratch=to_be_made)).scratch
        direct = [path for path in writes if not any(within(path, folder) for folder in found)]
        _refuse_protected(surroundings, direct)
        scratch = [path for path in found if printable(path) == path]
        return footprint.model_copy(update={"direct": direct, "scratch": scratch or None})
    _refuse_protected(surroundings, writes)
    # If no sandbox starts at all, executing will say so.
    with suppress(MelraError):
        writes = writes if await surroundings.pool.has_overlay() else ["."]
    return footprint.model_copy(update={"direct": writes, "write": [] if writes == ["."] else roots})


def _refuse_protected(surroundings: Surroundings, writes: list[str]) -> None:
    patterns = compiled((*surroundings.protected, *_GIT_CONTROLS))
    for path in writes:
        is_file = os.path.isfile(f"{surroundings.paths.root}/{path}")
        if path != "." and patterns.covers(path, folder=not is_file):
            raise MelraError.of(protected_place(path))


def _revealed(paths: Paths, names: Sequence[str]) -> list[str]:
    """What is not hidden needs no revealing, and so no approval."""
    found = {paths.locate(name, follow_last=follow) for name in names for follow in (True, False)}
    return outermost(path for path in found if paths.hidden_part(path))


def _with_time_to_run(request: Request, timeout_ms: int) -> Request:
    """The default budget must not cut short a longer `timeoutMs`."""
    budget = request.budget
    if "max_duration_ms" in budget.model_fields_set or timeout_ms <= Budget().max_duration_ms:
        return request
    longer = budget.model_copy(update={"max_duration_ms": min(DAY_MS, timeout_ms + _COLLECTING_MS)})
    return request.model_copy(update={"budget": longer})


def _check(surroundings: Surroundings, operation: TerminalOperation, *, must_exist: bool) -> None:
    refuse_unused_fields(operation, FIELD_USERS)
    if operation.command is None:
        code = f"terminal_{operation.action}_requires_command"
        raise MelraError(code, "There is nothing to run.", "Add `command`.")
    environment = operation.env or {}
    if any("\0" in text for text in (operation.command, *operation.args, *environment.values())):
        raise MelraError(
            "terminal_input_contains_null",
            "No argument or variable can hold a NUL character.",
            "Take it out.",
        )
    for name in environment:
        if "=" in name or not name.isprintable():
            raise MelraError(
                f"environment_variable_not_allowed:{name}", "That is not a variable's name.", "Correct it."
            )
    folder = working_folder(surroundings, operation)
    if not os.path.isdir(folder):
        near = surroundings.paths.missing(os.path.relpath(folder, surroundings.paths.root))
        raise MelraError("cwd_not_found", f"There is no folder {operation.cwd!r}.", near.fix)
    if must_exist and "PATH" not in environment:
        surroundings.toolchains.require(operation.command, folder)


def working_folder(surroundings: Surroundings, operation: TerminalOperation) -> str:
    paths = surroundings.paths
    return os.path.normpath(
        f"{paths.root}/{paths.resolve(operation.cwd or '.', outside='cwd_outside_workspace')}"
    )
