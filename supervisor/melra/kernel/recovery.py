"""Settle a task whose supervisor died. MELRA looks again; it never runs a mutation again.

| What was recorded             | What follows                                                |
|-------------------------------|-------------------------------------------------------------|
| a read                        | it is planned once more                                     |
| intent, writes to an overlay  | nothing reached the workspace, so it failed                 |
| intent, direct writes, hosts  | unknown, so it is parked until `reconciliation` or a person |
| a change to memory            | it is verified                                              |
| a change set, being applied   | the apply is rolled forward, then verified                  |
| the same, and since reverted  | it may have landed once already, so it is parked            |
| a change set, applied         | it is verified                                              |
| a change set, now unreadable  | unknown, so it is parked                                    |
"""

from melra.contract.errors import MelraError
from melra.contract.evidence import ResultPredicate
from melra.contract.states import ACTIVE, Event, Status
from melra.contract.task import Advice, Plan, Task
from melra.effects.handler import Surroundings
from melra.kernel.evidence import gather_evidence
from melra.kernel.outcomes import Executed, Outcome, record_settlement
from melra.kernel.run import CANCELLED, Run, lease_name
from melra.kernel.settling import Settler
from melra.store.sealing import PayloadCorrupt
from melra.store.store import Records
from melra.workspace.landing import UNKNOWN_FIX

_READ_INTERRUPTED = MelraError(
    "interrupted_read_ready_for_retry", "The supervisor stopped during this read.", "Execute it again."
)
_DISCARDED = MelraError(
    "interrupted_mutation_not_applied",
    "The supervisor stopped before any change had reached the workspace or memory, scratch folders aside.",
    "Plan it again if it is still wanted.",
)
_UNKNOWN = MelraError(
    "interrupted_mutation_requires_reconciliation",
    "The supervisor stopped during an effect with no change set, so what it did is unknown.",
    UNKNOWN_FIX,
)
_JOURNAL_LOST = MelraError(
    _UNKNOWN.code,
    "The supervisor stopped while applying changes, and the journal's record of them is damaged.",
    UNKNOWN_FIX,
)


class Recovery:
    def __init__(self, surroundings: Surroundings, settler: Settler) -> None:
        self._surroundings = surroundings
        self._store = surroundings.store
        self._workspace = surroundings.paths.root
        self._settler = settler

    async def orphans(self) -> list[str]:
        def find(records: Records) -> list[str]:
            active = records.tasks.ids_in(ACTIVE, self._workspace)
            return [task_id for task_id in active if not records.leases.is_held(lease_name(task_id))]

        return await self._store.read(find)

    async def adopt(self, task_id: str) -> Run | None:
        """Take the lease, unless another process was quicker."""

        def take(records: Records) -> Run | None:
            task = records.tasks.get(task_id)
            if task.status not in ACTIVE or (task.site, task.workspace) != (
                self._store.site,
                self._workspace,
            ):
                return None
            lease = records.leases.acquire(lease_name(task_id), task.workspace, task.owner)
            return lease and Run(task, records.tasks.plan(task), lease, recovered=True)

        return await self._store.write(take, durable=False)

    async def settle(self, run: Run) -> Executed:
        if not run.plan.effect.mutates:
            planned = await self._store.write(lambda records: _plan_again(records, run), durable=False)
            return planned or await self._settler.fail(run, {}, CANCELLED, Event.CANCELLED)
        try:
            progress, staged = await self._settler.recorded(run.task)
        except PayloadCorrupt:
            return await self._settler.fail(run, {}, _JOURNAL_LOST, Event.OUTCOME_UNKNOWN)
        if progress.get("committed"):
            return await self._settler.verify(run, progress, None)
        if staged and run.task.status == Status.VERIFYING:
            return await self._settler.verify(run, progress, staged.change_set)
        # A set that was only held is never applied, whatever its row has come to say.
        if staged and (run.task.hold or "applyingAt" in progress):
            return await self._settler.finish_applying(run, progress, staged)
        if staged or run.task.status == Status.VERIFYING or run.task.hold:
            return await self._settler.fail(run, progress, _JOURNAL_LOST, Event.OUTCOME_UNKNOWN)
        if run.plan.effect.footprint.has_a_way_out:
            return await self._settler.fail(run, progress, _UNKNOWN, Event.OUTCOME_UNKNOWN)
        return await self._settler.fail(run, progress, _DISCARDED)

    async def reconcile(self, task: Task, plan: Plan) -> Executed:
        """Try to settle a parked task by its `reconciliation` predicates. The effect does not run."""
        predicates = plan.request.reconciliation
        asked = plan.request.operation.to_json()
        known = {"taskId": task.id} | {
            name: asked[name] for name in ("url", "method", "idempotencyKey") if name in asked
        }
        evidence = await gather_evidence(self._surroundings, task, plan, predicates, known)
        # The result was lost, so only a look at the world can say anything.
        looks = [
            item
            for item, each in zip(evidence, predicates, strict=True)
            if not isinstance(each, ResultPredicate)
        ]
        if not predicates:
            undecided = MelraError(
                "reconciliation_not_declared", "The request gave no way to tell.", UNKNOWN_FIX
            )
        elif looks and all(item.passed for item in evidence):
            return await self._record(task, plan, Outcome(Event.EVIDENCE_HELD, evidence=evidence))
        elif looks and not any(item.passed or item.inconclusive for item in looks):
            absent = MelraError(
                "reconciliation_confirms_effect_not_applied", "The effect left no trace.", "Plan it again."
            )
            return await self._record(task, plan, Outcome(Event.FAILED, error=absent, evidence=evidence))
        else:
            cause = "The predicates disagree, or could not tell."
            undecided = MelraError("reconciliation_inconclusive", cause, UNKNOWN_FIX)
        parked = task.revised(error=undecided.code, advice=Advice.of(undecided))
        await self._store.write(lambda records: records.tasks.replace(task, parked), durable=False)
        return Executed(parked)

    async def _record(self, task: Task, plan: Plan, outcome: Outcome) -> Executed:
        return await self._store.write(lambda records: record_settlement(records, task, plan, outcome))


def _plan_again(records: Records, run: Run) -> Executed | None:
    """None if the read was cancelled, and its supervisor died before hearing of it."""
    records.leases.require(run.lease)
    if records.tasks.cancel_requested(run.task.id):
        return None
    error = _READ_INTERRUPTED
    planned = run.task.after(Event.READ_INTERRUPTED, error=error.code, advice=Advice.of(error))
    records.tasks.replace(run.task, planned)
    records.grants.refund(planned.id)
    records.leases.release(run.lease)
    return Executed(planned)
