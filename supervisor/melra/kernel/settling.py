"""What follows an effect: hold or apply its change set, verify, and record.

A run and its recovery take these same steps. Each begins with what the one before it recorded.
"""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import TypeVar

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.states import Event
from melra.contract.task import Hold, Task
from melra.contract.times import stamp
from melra.effects.handler import Attempt, Surroundings
from melra.kernel.approvals import challenge
from melra.kernel.evidence import gather_evidence, hear_witness, own_word
from melra.kernel.lanes import turn_among_lanes
from melra.kernel.outcomes import Executed, Outcome, output_without_changes, record_outcome
from melra.kernel.run import CANCELLED, Run
from melra.policy.decide import nobody_to_ask
from melra.policy.holds import Objection
from melra.receipts.redaction import redact, redact_text
from melra.sandbox.backend import SandboxUnavailable
from melra.sandbox.channel import Channel
from melra.store.database import StoreUnavailable
from melra.store.leases import LeaseLost, is_running_out, surely_held_until
from melra.store.sealing import PayloadCorrupt
from melra.store.spent import spend
from melra.store.store import Records
from melra.store.tasks import Superseded
from melra.workspace.changeset import ChangeSet
from melra.workspace.diffs import render_diff, too_large_to_show
from melra.workspace.journal import Journalled, find_set
from melra.workspace.landing import Unsettled, land, roll_forward
from melra.workspace.retention import Retention
from melra_executors.failure import printable
from melra_executors.staging import some_of

T = TypeVar("T")

_HELD_PATHS_LISTED = 100
_DIFF_CHARS = 20_000
_STORE_RETRY_SECONDS = 0.5


class _Withdrawn(Exception):
    """The task was cancelled while its changes could still be dropped."""


class Settler:
    def __init__(self, surroundings: Surroundings, retention: Retention) -> None:
        self._surroundings = surroundings
        self._store = surroundings.store
        self._retention = retention
        self.closing = False

    async def warrant(self, run: Run) -> JsonObject:
        if is_running_out(run.held_until):
            until = surely_held_until()
            if not await self._store.write(lambda records: records.leases.renew(run.lease)):
                raise LeaseLost(run.lease)
            run.held_until = until
        return {"notAfterMs": int(run.held_until * 1000)}

    async def _landing_warrant(self, run: Run) -> JsonObject:
        locked_until = await self._surroundings.landing.held_until()
        await self.warrant(run)
        return {"notAfterMs": int(min(run.held_until, locked_until) * 1000)}

    async def spend_approval(self, run: Run) -> bool:
        """False if this host has acted before on the operator's yes, whatever the database now says."""
        task = run.task
        approval = task.hold.approved_by if task.hold else task.approved_by
        is_operators = approval and approval.channel in ("out_of_band", "elicitation")
        if not (approval and is_operators and task.site and run.plan.effect.mutates):
            return True
        # Intent is made durable first, or a crash of the database would look like a replay.
        is_durable = task.hold or run.plan.effect.reaches_past_its_change_set
        if not (is_durable or await self._store.write(lambda records: records.leases.renew(run.lease))):
            raise LeaseLost(run.lease)
        return spend(self._store.home, approval.approval_id)

    async def checkpoint(self, run: Run, attempt: Attempt) -> None:
        def record(records: Records) -> None:
            if run.cancelled or records.tasks.cancel_requested(run.task.id):
                raise MelraError.of(CANCELLED)
            records.tasks.set_progress(run.task.id, attempt.progress())

        try:
            await self._write(run, None, record, durable=True)
        except BaseException:
            attempt.scratch = []
            raise

    async def commit(self, run: Run, attempt: Attempt, work: Callable[[Records], JsonObject]) -> JsonObject:
        """The effect and the record of it are one, so the outcome's commit can make both durable."""

        def record(records: Records) -> JsonObject:
            if run.cancelled or records.tasks.cancel_requested(run.task.id):
                raise MelraError.of(CANCELLED)
            output = work(records) | {"execution": {"attempts": run.attempts, "retried": False}}
            records.tasks.set_progress(
                run.task.id, attempt.progress() | {"output": output, "committed": True}
            )
            return output

        # A fleet's database can crash and lose a commit while this process goes on to tell of it.
        return await self._write(run, None, record, durable=self._store.site is not None)

    async def hold(
        self, run: Run, progress: JsonObject, staged: Journalled, objection: Objection
    ) -> Executed:
        paths = [printable(staged.change_set.shown(path)) for path in objection.paths[:_HELD_PATHS_LISTED]]
        if self._surroundings.policy.approvals == "deny":
            refusal = nobody_to_ask(objection.reason, f" for {some_of(paths)}")
            return await self.fail(run, progress, refusal, Event.DENIED)
        if unshown := too_large_to_show(staged.change_set):
            return await self.fail(run, progress, unshown)
        hold = Hold(
            reason=objection.reason,
            paths=list(map(redact_text, paths)),
            change_set_digest=staged.change_set.digest,
        )
        output = output_without_changes(progress)
        held = run.task.after(
            Event.CHANGES_HELD,
            hold=hold,
            approval=challenge(run.task.id, run.plan, self._surroundings.policy, hold),
            attempts=run.attempts,
            result=redact(output)[0],
        )

        def record(records: Records) -> None:
            staged.record(records, held, "held")
            records.tasks.set_progress(held.id, progress)
            records.leases.release(run.lease)

        if failed := await self._journal(run, progress, held, record):
            return failed
        return Executed(held, output, diff=await diff_of(staged))

    async def apply(
        self, run: Run, progress: JsonObject, staged: Journalled, applier: Channel | None
    ) -> Executed:
        def record(records: Records) -> None:
            staged.record(records, run.task, "applying")
            records.tasks.set_progress(run.task.id, progress | {"applyingAt": stamp()})

        if failed := await self._journal(run, progress, None, record):
            return failed
        return await self._land(run, progress, staged, applier)

    async def apply_held(self, run: Run) -> Executed:
        try:
            progress, staged = await self.recorded(run.task)
        except PayloadCorrupt as error:
            return await self.fail(run, {}, error)
        if (
            staged is None
            or run.task.hold is None
            or staged.change_set.digest != run.task.hold.change_set_digest
        ):
            lost = MelraError(
                "journal_corrupt", "The approved change set is not in the journal.", "Ask again."
            )
            return await self.fail(run, progress, lost)
        async with AsyncExitStack() as held:
            if refusal := await self._take_turn(run, held):
                return await self.fail(
                    run, progress, refusal, Event.CANCELLED if run.cancelled else Event.FAILED
                )
            return await self._land(run, progress, staged, None)

    async def finish_applying(self, run: Run, progress: JsonObject, staged: Journalled) -> Executed:
        # Its supervisor may have stopped before doing so.
        await self.spend_approval(run)
        async with AsyncExitStack() as held:
            # The set stays in the journal, for the next try at recovery.
            if refusal := await self._take_turn(run, held):
                raise refusal
            # A held set began to land when its task was started again.
            begun_at = run.task.updated_at if run.task.hold else progress["applyingAt"]
            return await self._land(run, progress, staged, None, begun_at)

    async def _take_turn(self, run: Run, held: AsyncExitStack) -> MelraError | None:
        try:
            with run.scope:
                await held.enter_async_context(self._surroundings.landing)
                return None
        except MelraError as refusal:
            return refusal
        return MelraError.of(CANCELLED)

    async def recorded(self, task: Task) -> tuple[JsonObject, Journalled | None]:
        def read(records: Records) -> tuple[JsonObject, Journalled | None]:
            found = find_set(self._store, records, task.id)
            return records.tasks.progress(task.id), found[1] if found else None

        return await self._store.read(read)

    async def _journal(
        self, run: Run, progress: JsonObject, task: Task | None, record: Callable[[Records], None]
    ) -> Executed | None:
        """Store a set before any of it lands. If that cannot be done, the task has failed."""

        def unless_cancelled(records: Records) -> None:
            # Asked in the same transaction, so no cancellation that was recorded in time is missed.
            if run.cancelled or records.tasks.cancel_requested(run.task.id):
                raise _Withdrawn
            record(records)

        try:
            await self._write(run, task, unless_cancelled, durable=True)
        except _Withdrawn:
            return await self.fail(run, progress, CANCELLED, Event.CANCELLED)
        except StoreUnavailable as error:
            return await self.fail(run, progress, error)
        return None

    async def _land(
        self,
        run: Run,
        progress: JsonObject,
        staged: Journalled,
        applier: Channel | None,
        begun_at: str | None = None,
    ) -> Executed:
        """`begun_at` is for a set that a supervisor which has died was applying."""
        pool, warrant = self._surroundings.pool, partial(self._landing_warrant, run)
        try:
            if begun_at:
                await roll_forward(pool, staged, begun_at, warrant=warrant)
            else:
                async with turn_among_lanes(pool.site.home, run.plan, staged.change_set):
                    await land(pool, staged, applier, warrant=warrant)
        except (SandboxUnavailable, StoreUnavailable, LeaseLost):
            # The set stays in the journal, and recovery applies it when it can.
            raise
        except Unsettled as error:
            return await self.fail(run, progress, error, Event.OUTCOME_UNKNOWN)
        except MelraError as error:
            return await self.fail(run, progress, error)
        verifying = run.task.after(Event.CHANGES_APPLIED)

        def record(records: Records) -> None:
            records.journal.mark(verifying.id, "applied")

        await self._insist(run, lambda: self._write(run, verifying, record, durable=False))
        self._retention.grew(staged.change_set.content_bytes + len(staged.change_set.manifest))
        return await self.verify(run, progress, staged.change_set)

    async def verify(self, run: Run, progress: JsonObject, landed: ChangeSet | None) -> Executed:
        output: JsonObject = progress["output"]
        predicates = run.plan.request.required_evidence
        testimony = await hear_witness(self._surroundings, run.task, run.plan, output)
        changes = landed.changes if landed else ()
        evidence = await gather_evidence(
            self._surroundings, run.task, run.plan, predicates, output, changes, testimony.judged
        )
        evidence += testimony.besides
        succeeded = output.get("success", True) is True
        if not predicates:
            summary = "operation completed" if succeeded else "operation reported failure"
            evidence.insert(0, own_word("operation_completed", passed=succeeded, summary=summary))
        held = all(item.passed for item in evidence)
        event = Event.FAILED if not succeeded else Event.EVIDENCE_HELD if held else Event.EVIDENCE_MISSED
        return await self.finish(
            run, Outcome.after(progress, event, output=output, evidence=evidence, landed=landed)
        )

    async def fail(
        self, run: Run, progress: JsonObject, error: MelraError, event: Event = Event.FAILED
    ) -> Executed:
        return await self.finish(run, Outcome.unlanded(progress, event, error))

    async def finish(self, run: Run, outcome: Outcome) -> Executed:
        outcome = replace(outcome, recovered=True) if run.recovered else outcome
        if self._surroundings.after_change and run.plan.effect.mutates:
            await self._surroundings.after_change()

        def record(records: Records) -> Executed:
            attempts = run.attempts or run.task.attempts or 1
            decision = run.task.policy_decision
            if outcome.event == Event.DENIED and outcome.error:
                reason = redact_text(outcome.error.code)
                decision = decision.model_copy(update={"outcome": "deny", "reason": reason})
            executed = record_outcome(
                records, run.task, run.plan, outcome, attempts=attempts, policy_decision=decision
            )
            kept: JsonObject = {"sandbox": outcome.sandbox} if outcome.event == Event.OUTCOME_UNKNOWN else {}
            # A workflow's later steps may need it, in another process.
            if outcome.output and (not run.waiting or records.workflows.is_step(run.task.id)):
                kept["output"] = outcome.output
            records.tasks.set_progress(run.task.id, kept)
            records.leases.release(run.lease)
            return executed

        return await self._insist(run, lambda: self._write(run, None, record, durable=True))

    async def _write(
        self, run: Run, task: Task | None, record: Callable[[Records], T], *, durable: bool
    ) -> T:
        def fenced(records: Records) -> T:
            records.leases.require(run.lease)
            if task:
                records.tasks.replace(run.task, task)
            return record(records)

        try:
            result = await self._store.write(fenced, durable=durable)
        except Superseded:
            # Nobody else may write the task, so the database has lost a commit. Recovery takes it from there.
            raise LeaseLost(run.lease) from None
        run.task = task or run.task
        return result

    async def _insist(self, run: Run, write: Callable[[], Awaitable[T]]) -> T:
        """What has happened must be recorded. The caller is told of the delay, and the trying goes on."""
        while True:
            try:
                return await write()
            except StoreUnavailable as error:
                if self.closing:
                    raise
                fix = (
                    f"{error.fix} Do not plan it anew: task {run.task.id} has ended, and is recorded as soon"
                    " as the store allows. Ask for its status."
                )
                run.give(StoreUnavailable(error.code, error.cause, fix))
            await trio.sleep(_STORE_RETRY_SECONDS)


async def diff_of(staged: Journalled) -> JsonObject:
    text, truncated = await render_diff(staged, _DIFF_CHARS)
    return {"diff": text, "diffTruncated": truncated}
