"""Run a command in a sandbox of its own, and collect what it wrote."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import trio
from pydantic import Field, PlainValidator, Strict

from melra.contract.canonical import JsonObject
from melra.contract.evidence import ExitCode
from melra.contract.operations import TerminalOperation
from melra.contract.wire import Wire
from melra.effects.handler import Attempt, Stopped, Surroundings
from melra.effects.terminal.launching import Ending, Launch
from melra.policy.lane_refusals import staged_outside
from melra.sandbox.process import Sandbox
from melra.workspace.grafting import Graft, graft, keep_caches
from melra.workspace.receiving import ExecutorPath
from melra_executors.changes import LINKED, MAX_CHANGES, within
from melra_executors.failure import printable
from melra_executors.grafting import MERGE

_MAX_BYTES_PER_CHAR = 4
_MAX_SCRATCH_LISTED = 100
_THROWN_AWAY = "Whatever it wrote was thrown away, scratch folders too: a reviewer changes nothing."
_Folder = Annotated[tuple[ExecutorPath, Literal["merge", "replace", "remove"]], Strict(False)]


class _Collected(Wire):
    grafts: Annotated[list[_Folder], Field(max_length=MAX_CHANGES)]
    # Hidden paths that the command would have removed or replaced.
    kept: Annotated[list[ExecutorPath], Field(max_length=100)]
    # For a lane: what it has staged outside its scopes. An index can hold any name.
    staged: Annotated[list[Annotated[str, PlainValidator(str)]], Field(max_length=100)]


async def run_command(surroundings: Surroundings, attempt: Attempt, operation: TerminalOperation) -> None:
    await run_launched(await Launch.prepare(surroundings, operation, attempt.plan.effect.footprint), attempt)


async def run_launched(launch: Launch, attempt: Attempt) -> None:
    surroundings, operation, footprint = launch.surroundings, launch.operation, launch.footprint
    async with surroundings.pool.command() as sandbox:
        async with launch.connected(attempt, sandbox) as launch:
            message, streams = await launch.begin(attempt, sandbox, "result")
        ending = sandbox.channel.checked(Ending, message)
        if len(streams) > 2 * operation.max_output_chars * _MAX_BYTES_PER_CHAR:
            raise sandbox.channel.flood()
        if ending.stdout_bytes > len(streams):
            raise sandbox.channel.garbage("less output than it says")
        launch.report(attempt, sandbox, bound=ending.bound)
        attempt.output = _output(launch, attempt, ending, streams)
        if ending.ended_by or ending.status < 0:
            raise _stopped(operation, ending, attempt)
        # It has ended of itself, so whatever it did directly is no longer in doubt.
        attempt.escaped = False
        if footprint.lane and footprint.lane.branch is None:
            attempt.output["discarded"] = _THROWN_AWAY
            return
        if attempt.plan.effect.mutates:
            await sandbox.end()
            await keep_caches(surroundings.pool, sandbox.layers, surroundings.landing)
        if footprint.write and any(_holds_anything(sandbox.layers / name) for name in ("upper", "git-upper")):
            attempt.output |= await _collect(launch, attempt, sandbox, ending.started_ns)


def _holds_anything(folder: Path) -> bool:
    # A command can take away the right to list its top folder. The collector does not need it.
    with suppress(PermissionError):
        return folder.exists() and bool(os.listdir(folder))
    return True


async def _collect(launch: Launch, attempt: Attempt, sandbox: Sandbox, started_ns: int) -> JsonObject:
    await attempt.reconsider()
    surroundings, site = launch.surroundings, launch.surroundings.pool.site
    await attempt.resources.enter_async_context(surroundings.landing)
    lane = launch.footprint.lane
    request = {
        "type": "collect",
        "layer": sandbox.layers.name,
        "startedNs": started_ns,
        "hidden": launch.hidden,
        "reveal": launch.footprint.reveal or [],
        "indexes": launch.indexes,
        "scopes": lane and lane.writable,
    }
    with await surroundings.pool.one_shot("reader") as collector:
        await collector.channel.send(request | surroundings.staging())
        found = await collector.channel.found(_Collected)
        off_limits = [*site.reserved, *launch.hidden, LINKED]
        if any(within(each, path) or within(path, each) for path, _ in found.grafts for each in off_limits):
            raise collector.channel.garbage("a scratch folder that cannot be one")
        grafts = [path for path, _ in found.grafts]
        staged = await surroundings.receive(collector.channel, attempt.task_id, ["."], grafts=grafts)
    if lane and found.staged:
        raise staged_outside(found.staged, lane.writable)
    attempt.staged = staged
    if found.grafts:
        # Nearest the top first, or a hundred `__pycache__` would crowd out a `node_modules`.
        folders = sorted(grafts, key=lambda path: (path.count("/"), path))
        attempt.scratch = sorted(map(printable, folders[:_MAX_SCRATCH_LISTED]))
        await attempt.checkpoint(attempt)
        # Half a graft would leave a broken `node_modules`, so nothing cuts one short.
        with trio.CancelScope(shield=True):
            await graft(surroundings.pool, [Graft(sandbox.layers / "upper", site.workspace, found.grafts)])
    lost = [path for path, how in found.grafts if how != MERGE][:_MAX_SCRATCH_LISTED]
    noted = {"keptHidden": found.kept, "scratchRemovedForGood": lost}
    return {name: list(map(printable, paths)) for name, paths in noted.items() if paths}


def _output(launch: Launch, attempt: Attempt, ending: Ending, streams: bytes) -> JsonObject:
    operation = launch.operation
    expected = {each.value for each in attempt.plan.request.required_evidence if isinstance(each, ExitCode)}
    output: JsonObject = {
        "command": operation.command,
        "args": operation.args,
        "cwd": launch.surroundings.paths.as_named(operation.cwd or "."),
        "exitCode": ending.exit_code,
        "signal": ending.signal_name,
        "timedOut": ending.ended_by == "timeout",
        "stdout": streams[: ending.stdout_bytes].decode(errors="replace"),
        "stderr": streams[ending.stdout_bytes :].decode(errors="replace"),
        "truncated": any(ending.dropped),
        "success": not ending.ended_by and ending.exit_code in {0, *expected},
    }
    output |= zip(("stdoutSha256", "stderrSha256"), ending.digests, strict=False)
    if any(ending.dropped):
        output["droppedBytes"] = dict(zip(("stdout", "stderr"), ending.dropped, strict=True))
    return output | (launch.hints(output["stdout"], output["stderr"]) if ending.status else {})


def _stopped(operation: TerminalOperation, ending: Ending, attempt: Attempt) -> Stopped:
    discarded = " What it wrote was discarded." if attempt.plan.effect.footprint.write else ""
    if ending.ended_by == "timeout":
        cause = f"The command was still running after {operation.timeout_ms} ms, and was killed."
        fix = "Raise `timeoutMs` if it needs longer, or start it as a job if it is meant to stay."
        return Stopped("terminal_timed_out", cause + discarded, fix)
    if limit := ending.limit:
        return Stopped(
            f"terminal_limit_exceeded:{limit}",
            f"The command passed its limit on {limit}, and was killed.{discarded}",
            f"The operator can raise `sandbox.limits.{limit}` in the policy.",
        )
    name = ending.signal_name
    return Stopped(f"terminal_killed:{name}", f"The command died of {name}.{discarded}", "See its output.")
