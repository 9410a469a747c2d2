"""Effects on a job that has been started: `status`, `output`, `send` and `stop`."""

import trio

from melra.contract.canonical import JsonObject
from melra.contract.effect import Effect, Footprint
from melra.contract.errors import MelraError
from melra.contract.operations import TerminalOperation
from melra.contract.request import Request
from melra.effects.handler import Attempt, is_true, refuse_unused_fields, with_default_evidence
from melra.effects.terminal.job import Job
from melra.effects.terminal.jobs import Jobs
from melra.effects.terminal.planning import FIELD_USERS
from melra.policy.decide import Proposal
from melra_executors.pipe import LEASE_LAPSED

_MUTATIONS = {"send": "sent", "stop": "stopped"}
# Programs print in bursts. A call that has waited for one takes the rest of it too.
_BURST_SECONDS = 0.1
_DEFAULT_CHARS = TerminalOperation.model_fields["max_output_chars"].default


def propose_control(jobs: Jobs, request: Request, operation: TerminalOperation, owner: str) -> Proposal:
    footprint, obstacle = Footprint(), None
    try:
        refuse_unused_fields(operation, FIELD_USERS)
        job = jobs.find(operation.job_id, owner)
        if operation.action == "send":
            # Input can make a job do all that it is able to.
            footprint = job.launch.footprint
            _require_listening(job, operation)
    except MelraError as error:
        obstacle = error
    if done := _MUTATIONS.get(operation.action):
        request = with_default_evidence(request, [is_true(done)])
    effect = Effect(
        capability=f"terminal.{operation.action}",
        effect="mutate" if done else "read",
        risk="medium" if done else "low",
        target=f"job:{(operation.job_id or '').lower()}",
        footprint=footprint,
    )
    return Proposal(request, effect, (effect.target,), obstacle, needs_no_undo=not footprint.direct)


def _require_listening(job: Job, operation: TerminalOperation) -> None:
    if operation.input is None:
        raise MelraError("terminal_send_requires_input", "There is nothing to send.", "Add `input`.")
    if not job.running:
        raise MelraError("terminal_job_not_running", "The job has ended.", "Read its output.")
    if not job.launch.operation.interactive:
        raise MelraError(
            "terminal_job_not_interactive", "The job's input is closed.", "Start it with `interactive: true`."
        )


async def control(jobs: Jobs, attempt: Attempt, operation: TerminalOperation) -> JsonObject:
    job, cursor = jobs.find(operation.job_id, attempt.owner), operation.cursor or 0
    attempt.sandbox = job.report if operation.action in _MUTATIONS else {"backend": "supervisor"}
    # A call can ask for less than the job keeps.
    most = None if operation.max_output_chars == _DEFAULT_CHARS else operation.max_output_chars
    if operation.action == "send":
        return await _send(job, attempt, operation)
    if operation.action == "stop":
        await job.stop()
        return job.output(cursor, most) | {"stopped": True}
    with trio.move_on_after((operation.poll_ms or 0) / 1000):
        await job.wait(cursor if operation.action == "output" else None)
        with trio.move_on_after(_BURST_SECONDS):
            await job.wait()
    if job.running and job.launch.gateway:
        await job.launch.gateway.look()
    return job.output(cursor, most) if operation.action == "output" else job.status()


async def _send(job: Job, attempt: Attempt, operation: TerminalOperation) -> JsonObject:
    _require_listening(job, operation)
    data = ((operation.input or "") + "\n" * operation.append_newline).encode()
    warrant = await attempt.warrant()
    attempt.escaped = job.launch.footprint.has_a_way_out
    try:
        taken = await job.send(data, warrant)
    except MelraError as error:
        attempt.escaped &= error.code != LEASE_LAPSED
        raise
    attempt.escaped = False
    if not taken:
        # It may have ended meanwhile, which is the better reason.
        _require_listening(job, operation)
        raise MelraError(
            "terminal_job_not_reading",
            "The job has closed its input, or has left a megabyte of it unread. Nothing was sent.",
            "Read its output.",
        )
    return job.status() | {"success": True, "sent": True, "bytes": len(data)}
