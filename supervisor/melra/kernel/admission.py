"""Between a plan and its run: decide again, check the approval, and record intent.

The last of these is one transaction, which succeeds for only one of any number of racing callers.
"""

import uuid
from dataclasses import replace

from melra.contract.effect import Effect
from melra.contract.errors import MelraError
from melra.contract.states import Event, Status
from melra.contract.task import Advice, Approval, Plan, Task
from melra.contract.times import now, stamp
from melra.kernel.approvals import Answer, challenge, require_approval
from melra.kernel.caller import Caller
from melra.kernel.governance import Governance
from melra.kernel.lanes import ANOTHER_LANE
from melra.kernel.outcomes import (
    Executed,
    issue_certificate,
    record_held_outcome,
    storable_advice,
    storable_decision,
)
from melra.kernel.planning import Planner
from melra.kernel.resending import unsettled_twin
from melra.kernel.run import Run, lease_name
from melra.policy.decide import Proposal, Verdict
from melra.store.leases import Lease, surely_held_until
from melra.store.spent import PUT_BACK, is_spent
from melra.store.store import Records, Store
from melra.store.tasks import Superseded

_FOOTPRINT_CHANGED = MelraError(
    "footprint_changed",
    "The request would now touch something other than what was planned, as when a link has changed.",
    "Plan it again.",
)


class Admission:
    def __init__(self, store: Store, governance: Governance, planner: Planner) -> None:
        self._store = store
        self._governance = governance
        self._planner = planner

    async def admit(
        self, task: Task, plan: Plan, answer: Answer | None, caller: Caller, under: Lease | None
    ) -> Run | Executed:
        """Raises `Superseded` if the task has moved on since it was read."""
        proposal = await self._proposal_now(task, plan)
        handler = self._planner.handler_of(plan.request)
        # Or a receipt could claim one mode, and its effect have run under the other.
        if task.mode != (mode := self._governance.policy.mode):
            raise MelraError(
                "task_mode_mismatch",
                f"The task was planned in {task.mode} mode, and this supervisor is in {mode} mode.",
                "Execute it where it was planned, or plan it again.",
            )

        def start(records: Records) -> Run | Verdict:
            if under:
                records.leases.require(under)
            records.workflows.require_not_halted(task.id)
            if task.site and plan.effect.mutates:
                self._require_unstarted(records, task)
            verdict = self._planner.decide(records, proposal, now(), task.id)
            outcome = verdict.decision.outcome
            if outcome == "deny" or (outcome == "confirm" and task.status == Status.PLANNED):
                return verdict
            if not self._governance.policy.unhinged and (
                twin := unsettled_twin(records, task, plan, handler)
            ):
                denied = verdict.decision.model_copy(update={"outcome": "deny", "reason": twin.code})
                return Verdict(denied, Advice.of(twin))
            approval = None
            if task.status == Status.AWAITING_APPROVAL:
                approval = require_approval(
                    records, task, plan, self._governance.policy, answer, caller.owner
                )
            # The receipt claims a boundary only if the caller was behind it both times.
            seen = (
                task
                if task.boundary in (None, caller.boundary)
                else task.model_copy(update={"boundary": None})
            )
            return self._record_intent(records, seen, plan, verdict, approval)

        # Intent must be on disk before the world can change. A new change set is journalled durably
        # before any of it lands, and that commit takes this one with it.
        held_until = surely_held_until()
        admitted = await self._store.write(
            start, durable=bool(plan.effect.reaches_past_its_change_set or task.hold)
        )
        if isinstance(admitted, Run):
            admitted.held_until = held_until
            return admitted
        return await self._store.write(lambda records: self._turn_back(records, task, plan, admitted))

    def _require_unstarted(self, records: Records, task: Task) -> None:
        spent = task.approval and is_spent(self._store.home, task.approval.approval_id)
        if spent or records.chain.of_task(task.id, "receipt"):
            # It may only have lost a race.
            if records.tasks.get(task.id).revision != task.revision:
                raise Superseded
            raise MelraError.of(PUT_BACK)

    async def _proposal_now(self, task: Task, plan: Plan) -> Proposal:
        proposal = await self._planner.propose(plan.request, task.owner)
        if proposal.effect.footprint.lane != plan.effect.footprint.lane:
            raise MelraError.of(ANOTHER_LANE)
        if task.hold:
            # The command has run. What is left is its change set, which the applier checks.
            return replace(proposal, effect=plan.effect, obstacle=None)
        if proposal.obstacle is None and not _is_as_planned(proposal.effect, plan.effect):
            return replace(proposal, obstacle=_FOOTPRINT_CHANGED)
        return proposal

    def _record_intent(
        self, records: Records, task: Task, plan: Plan, verdict: Verdict, approval: Approval | None
    ) -> Run:
        # Nothing starts that could not be given a receipt.
        records.chain.head()
        if task.hold:
            running = task.after(Event.STARTED, hold=task.hold.model_copy(update={"approved_by": approval}))
        else:
            running = task.after(
                Event.STARTED,
                approved_by=approval,
                started_at=stamp(),
                policy_decision=verdict.decision,
                policy_digest=self._governance.digest,
                error=None,
                advice=None,
            )
        records.tasks.replace(task, running)
        lease = records.leases.acquire(lease_name(task.id), task.workspace, task.owner)
        if lease is None:
            raise Superseded
        if task.hold:
            records.journal.mark(task.id, "applying")
        elif plan.effect.footprint.has_a_way_out:
            records.tasks.set_progress(
                task.id, {"sandbox": {"backend": self._governance.policy.sandbox.backend}}
            )
        if verdict.grant and verdict.grant.is_metered:
            records.grants.reserve(
                verdict.grant.id, task, plan.request.spend.amount if plan.request.spend else 0
            )
        return Run(running, plan, lease)

    def _turn_back(self, records: Records, task: Task, plan: Plan, verdict: Verdict) -> Executed:
        """Policy has become stricter since the plan, or the world has changed."""
        decided = {
            "policy_decision": storable_decision(verdict.decision),
            "policy_digest": self._governance.digest,
        }
        if verdict.advice is None:
            asked = task.after(
                Event.ASKED, approval=challenge(task.id, plan, self._governance.policy), **decided
            )
            records.tasks.replace(task, asked)
            return Executed(asked)
        if task.hold:
            refusal = MelraError(verdict.decision.reason, verdict.advice.cause, verdict.advice.fix)
            return record_held_outcome(records, task, Event.DENIED, refusal, **decided)
        advice = storable_advice(verdict.advice)
        blocked = task.after(Event.DENIED, advice=advice, certificate_id=str(uuid.uuid4()), **decided)
        records.tasks.replace(task, blocked)
        records.grants.refund(task.id)
        self._planner.record_denial(records, blocked, plan)
        return Executed(blocked, certificate=issue_certificate(records, blocked, []))


def _is_as_planned(effect: Effect, planned: Effect) -> bool:
    """A scratch folder that has appeared since changes nothing: a job gets only those of its plan."""
    scratch = planned.footprint.scratch
    if effect.footprint.scratch and set(effect.footprint.scratch) >= set(scratch or ()):
        footprint = effect.footprint.model_copy(update={"scratch": scratch})
        effect = effect.model_copy(update={"footprint": footprint})
    return effect == planned
