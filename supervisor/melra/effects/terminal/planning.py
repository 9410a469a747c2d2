"""Plan a command. One that is classed as a read gets a footprint with nothing to write."""

import os
from contextlib import suppress

from melra.contract.effect import Effect, Footprint
from melra.contract.errors import MelraError
from melra.contract.evidence import ExitCode
from melra.contract.operations import TerminalOperation
from melra.contract.request import Budget, Request
from melra.contract.wire import DAY_MS, Risk
from melra.effects.handler import Surroundings, with_default_evidence
from melra.policy.commands import classify_command, program_name
from melra.policy.decide import Proposal
from melra.sandbox.toolchains import PASSED_ON

# Time for a command that ran to its limit to have its changes collected.
_COLLECTING_MS = 60_000


async def propose_command(
    surroundings: Surroundings, request: Request, operation: TerminalOperation
) -> Proposal:
    command = operation.command or ""
    found = classify_command(command, operation.args)
    # Other variables, such as GIT_EXTERNAL_DIFF, can make a program that reads run another.
    reads = found.reads_only and set(operation.env or ()) <= set(PASSED_ON)
    risk: Risk = "high" if "package-install" in found.traits else "low" if reads else "medium"
    obstacle = None
    try:
        _check(surroundings, operation, must_exist=not reads)
    except MelraError as error:
        obstacle = error
    if not reads:
        request = with_default_evidence(request, [ExitCode(type="exit_code", value=0)])
    effect = Effect(
        capability="terminal.run",
        effect="read" if reads else "mutate",
        risk=risk,
        target=f"command:{command if '/' in command else program_name(command)}",
        traits=list(found.traits),
        footprint=await _footprint(surroundings, reads=reads),
    )
    return Proposal(_with_time_to_run(request, operation), effect, (effect.target,), obstacle)


async def _footprint(surroundings: Surroundings, *, reads: bool) -> Footprint:
    if not surroundings.pool.backend.confines:
        return Footprint(read=["."], direct=[] if reads else ["."])
    limits = {name: value for name, value in surroundings.policy.sandbox.limits.to_json().items() if value}
    if reads:
        return Footprint(read=["."], limits=limits)
    # If no sandbox starts at all, executing will say so.
    with suppress(MelraError):
        if not await surroundings.pool.has_overlay():
            return Footprint(read=["."], direct=["."], limits=limits)
    return Footprint(read=["."], write=["."], limits=limits)


def _with_time_to_run(request: Request, operation: TerminalOperation) -> Request:
    """The default budget must not cut short a longer `timeoutMs`."""
    budget = request.budget
    if "max_duration_ms" in budget.model_fields_set or operation.timeout_ms <= Budget().max_duration_ms:
        return request
    longer = budget.model_copy(update={"max_duration_ms": min(DAY_MS, operation.timeout_ms + _COLLECTING_MS)})
    return request.model_copy(update={"budget": longer})


def _check(surroundings: Surroundings, operation: TerminalOperation, *, must_exist: bool) -> None:
    if operation.command is None:
        raise MelraError("terminal_run_requires_command", "There is nothing to run.", "Add `command`.")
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
        raise MelraError("cwd_not_found", f"There is no folder {operation.cwd!r}.", "Check `cwd`.")
    if must_exist and "PATH" not in environment:
        surroundings.toolchains.require(operation.command, folder)


def working_folder(surroundings: Surroundings, operation: TerminalOperation) -> str:
    paths = surroundings.paths
    return os.path.normpath(
        f"{paths.root}/{paths.resolve(operation.cwd or '.', outside='cwd_outside_workspace')}"
    )
