"""Run a command in a sandbox of its own, and collect what it wrote."""

import os
import signal
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.evidence import ExitCode
from melra.contract.operations import TerminalOperation
from melra.contract.wire import Wire
from melra.effects.handler import Attempt, Stopped, Surroundings
from melra.effects.terminal.planning import working_folder
from melra.sandbox.channel import ExecutorFault
from melra.sandbox.process import Sandbox
from melra.workspace.receiving import receive_set

_MAX_BYTES_PER_CHAR = 4
_Count = Annotated[int, Field(ge=0, lt=2**53)]


class _Ending(Wire):
    # An exit code, or minus the signal that ended the command.
    status: Annotated[int, Field(ge=-64, le=255)]
    ended_by: Literal["timeout", "processes", "memoryBytes"] | None
    stdout_bytes: _Count
    dropped: Annotated[list[_Count], Field(min_length=2, max_length=2)]
    started_ns: int
    # Whether the command saw the real workspace, with no overlay between.
    bound: bool = False


async def run_command(surroundings: Surroundings, attempt: Attempt, operation: TerminalOperation) -> None:
    pool, footprint = surroundings.pool, attempt.plan.effect.footprint
    request = {
        "type": "run",
        "argv": [operation.command, *operation.args],
        "cwd": working_folder(surroundings, operation),
        "env": surroundings.toolchains.environment | (operation.env or {}),
        "input": operation.input or "",
        "timeoutMs": operation.timeout_ms,
        "maxOutputChars": operation.max_output_chars,
        "limits": footprint.limits or {},
        "view": "direct" if footprint.direct else "overlay" if footprint.write else "readonly",
        "protected": surroundings.protected,
        "reserved": pool.site.reserved,
    }
    async with pool.command() as sandbox:
        attempt.sandbox = pool.report(sandbox, on_bind=bool(footprint.direct))
        attempt.escaped = bool(footprint.direct)
        await sandbox.channel.send(request)
        try:
            ending, streams = await sandbox.channel.result(_Ending)
        except ExecutorFault:
            raise
        except MelraError as refusal:
            # An executor refuses only before the command has started.
            attempt.escaped = False
            if refusal.code == "overlay_unavailable":
                pool.doubt_overlay()
            raise
        if len(streams) > 2 * operation.max_output_chars * _MAX_BYTES_PER_CHAR:
            raise sandbox.channel.flood()
        if ending.stdout_bytes > len(streams):
            raise sandbox.channel.garbage("less output than it says")
        if ending.bound and not footprint.direct:
            attempt.sandbox = pool.report(sandbox, on_bind=True)
            attempt.sandbox["unenforced"].remove("new_protected_paths")
        attempt.output = _output(surroundings, attempt, operation, ending, streams)
        if ending.ended_by or ending.status < 0:
            raise _stopped(operation, ending, attempt)
        if footprint.write:
            await _collect(surroundings, attempt, sandbox, ending.started_ns)


async def _collect(surroundings: Surroundings, attempt: Attempt, sandbox: Sandbox, started_ns: int) -> None:
    await sandbox.end()
    # A command can take away the right to list its top folder. The collector does not need it.
    with suppress(OSError):
        if not os.listdir(sandbox.layers / "upper"):
            return
    await attempt.resources.enter_async_context(surroundings.landing)
    with await surroundings.pool.one_shot("reader") as collector:
        request = {"type": "collect", "layer": sandbox.layers.name, "startedNs": started_ns}
        await collector.channel.send(request | surroundings.staging())
        attempt.staged = await receive_set(
            collector.channel,
            surroundings.store,
            attempt.task_id,
            writable=attempt.plan.effect.footprint.write,
            reserved=surroundings.pool.site.reserved,
        )


def _output(
    surroundings: Surroundings,
    attempt: Attempt,
    operation: TerminalOperation,
    ending: _Ending,
    streams: bytes,
) -> JsonObject:
    exit_code = ending.status if ending.status >= 0 else None
    expected = {each.value for each in attempt.plan.request.required_evidence if isinstance(each, ExitCode)}
    output: JsonObject = {
        "command": operation.command,
        "args": operation.args,
        "cwd": surroundings.paths.as_named(operation.cwd or "."),
        "exitCode": exit_code,
        "signal": _signal_name(-ending.status) if exit_code is None else None,
        "timedOut": ending.ended_by == "timeout",
        "stdout": streams[: ending.stdout_bytes].decode(errors="replace"),
        "stderr": streams[ending.stdout_bytes :].decode(errors="replace"),
        "truncated": any(ending.dropped),
        "success": not ending.ended_by and exit_code in {0, *expected},
    }
    if any(ending.dropped):
        output["droppedBytes"] = dict(zip(("stdout", "stderr"), ending.dropped, strict=True))
    return output


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"SIG{number}"


def _stopped(operation: TerminalOperation, ending: _Ending, attempt: Attempt) -> Stopped:
    discarded = " What it wrote was discarded." if attempt.plan.effect.footprint.write else ""
    if ending.ended_by == "timeout":
        cause = f"The command was still running after {operation.timeout_ms} ms, and was killed."
        return Stopped("terminal_timed_out", cause + discarded, "Raise `timeoutMs` if it needs longer.")
    limit = "fileBytes" if ending.status == -signal.SIGXFSZ else ending.ended_by
    if limit:
        return Stopped(
            f"terminal_limit_exceeded:{limit}",
            f"The command passed its limit on {limit}, and was killed.{discarded}",
            f"The operator can raise `sandbox.limits.{limit}` in the policy.",
        )
    name = _signal_name(-ending.status)
    return Stopped(f"terminal_killed:{name}", f"The command died of {name}.{discarded}", "See its output.")
