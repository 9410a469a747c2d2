"""Plan a request: classify it, decide on it, and record the task. Nothing runs."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from melra.contract.canonical import digest
from melra.contract.errors import MelraError
from melra.contract.evidence import Custom, FilePredicate
from melra.contract.request import Request
from melra.contract.states import PENDING, Status
from melra.contract.task import Advice, Plan, Task
from melra.contract.times import now, stamp
from melra.effects.handler import Handler, Surroundings
from melra.effects.http.confirming import reach_of_checks
from melra.kernel import custom
from melra.kernel.approvals import challenge, has_lapsed
from melra.kernel.caller import Caller
from melra.kernel.governance import Governance
from melra.kernel.lanes import within_lane
from melra.kernel.outcomes import storable_advice, storable_decision
from melra.kernel.shares import require_room_to_plan
from melra.policy.decide import Proposal, Verdict, decide, nobody_to_ask
from melra.receipts.redaction import redact, redact_text
from melra.store.database import forged
from melra.store.store import Records
from melra.store.tasks import Idempotency

_FIRST_STATUS = {"allow": Status.PLANNED, "confirm": Status.AWAITING_APPROVAL, "deny": Status.POLICY_BLOCKED}
_ASKED_FOR = "workflow_approval_required"

# Work for the transaction that records a new task. If it raises, there is no task.
Alongside = Callable[[Records, Task], None]


class Planner:
    def __init__(
        self, surroundings: Surroundings, governance: Governance, handlers: Mapping[str, Handler]
    ) -> None:
        self._surroundings = surroundings
        self._store = surroundings.store
        self._workspace = surroundings.paths.root
        self._governance = governance
        self._handlers = handlers

    @property
    def operations(self) -> dict[str, list[str]]:
        return {kind: list(handler.actions) for kind, handler in self._handlers.items()}

    def handler_of(self, request: Request) -> Handler:
        if (handler := self._handlers.get(kind := request.operation.kind)) is None:
            cause = f"This supervisor has no {kind} effects."
            raise MelraError(f"operation_capability_unavailable:{kind}", cause, "Ask where it was planned.")
        return handler

    async def propose(self, request: Request, owner: str) -> Proposal:
        await self._governance.refresh()
        proposal = self._with_checks(await self.handler_of(request).propose(request, owner), request, owner)
        guard = self._surroundings.guard
        return await within_lane(guard, proposal) if guard else proposal

    def _with_checks(self, proposal: Proposal, request: Request, owner: str) -> Proposal:
        footprint = proposal.effect.footprint
        predicates = (*request.required_evidence, *request.reconciliation)
        for predicate in predicates:
            if isinstance(predicate, Custom):
                custom.require_installed(predicate)
        try:
            for predicate in predicates:
                if isinstance(predicate, FilePredicate):
                    self._surroundings.verifier.probe_for(predicate)
            if checks := reach_of_checks(self._surroundings, predicates, owner):
                footprint = footprint.model_copy(update={"checks": checks})
        except MelraError as refusal:
            proposal = replace(proposal, obstacle=proposal.obstacle or refusal)
        if not self._surroundings.pool.backend.confines:
            # In the footprint, so that an approval shows it, and one given for a sandbox does not cover it.
            footprint = footprint.model_copy(update={"unconfined": True})
        if footprint is proposal.effect.footprint:
            return proposal
        return replace(proposal, effect=proposal.effect.model_copy(update={"footprint": footprint}))

    def decide(self, records: Records, proposal: Proposal, at: datetime, task_id: str = "") -> Verdict:
        policy, day_ago = self._governance.policy, stamp(at - timedelta(days=1))
        # Only what a limit goes by, since a grant with no limit on its uses may have had any number.
        counted = [grant.id for grant in policy.capabilities if grant.max_operations]
        summed = [grant.id for grant in policy.capabilities if grant.provider]
        uses = {name: records.grants.count(name, besides_task=task_id) for name in counted}
        spent = {name: records.grants.spent_since(name, day_ago, besides_task=task_id) for name in summed}
        return decide(policy, proposal, uses, at, spent)

    async def second_thoughts(self, task: Task, plan: Plan) -> Verdict | None:
        """The verdict on a running task's changes, if the policy is not the one that it started under."""
        await self._governance.refresh()
        if self._governance.digest == task.policy_digest:
            return None
        proposal = Proposal(plan.request, plan.effect, (plan.effect.target,), undoable=True)
        return await self._store.read(lambda records: self.decide(records, proposal, now(), task.id))

    def asking(self, verdict: Verdict) -> Verdict:
        """The verdict, for a request whose author wants a person's approval whatever policy allows."""
        if verdict.decision.outcome != "allow":
            return verdict
        if self._governance.policy.approvals == "deny":
            refusal = nobody_to_ask(_ASKED_FOR)
            denied = verdict.decision.model_copy(update={"outcome": "deny", "reason": refusal.code})
            return Verdict(denied, Advice.of(refusal))
        asked = verdict.decision.model_copy(update={"outcome": "confirm", "reason": _ASKED_FOR})
        return replace(verdict, decision=asked)

    async def plan(
        self, request: Request, caller: Caller, *, asks: bool = False, alongside: Alongside | None = None
    ) -> tuple[Task, Plan]:
        owner = caller.owner
        proposal = await self.propose(request, owner)
        if self._governance.policy.capabilities:
            verdict = await self._store.read(lambda records: self.decide(records, proposal, now()))
        else:
            verdict = decide(self._governance.policy, proposal, {}, now())
        plan = Plan(request=proposal.request, effect=proposal.effect)
        task = self.new_task(plan, self.asking(verdict) if asks else verdict, caller)
        key = request.idempotency_key
        idempotency = Idempotency(digest(key), digest(request.to_json())) if key else None

        def record(records: Records) -> tuple[Task, Plan]:
            if idempotency and (earlier := self._earlier(records, owner, idempotency)):
                return self._replayed(records, earlier, key)
            if caller.shares and task.status in PENDING:
                require_room_to_plan(records, task)
            records.tasks.add(task, plan, idempotency)
            if alongside:
                alongside(records, task)
            if task.status == Status.POLICY_BLOCKED:
                self.record_denial(records, task, plan)
            return task, plan

        # A plan that is lost with the power has done nothing. A denial is an entry of the chain.
        return await self._store.write(record, durable=task.status == Status.POLICY_BLOCKED)

    def new_task(self, plan: Plan, verdict: Verdict, caller: Caller) -> Task:
        task_id, created = str(uuid.uuid4()), stamp()
        asks = verdict.decision.outcome == "confirm"
        return Task(
            id=task_id,
            workspace=self._workspace,
            site=self._store.site,
            owner=caller.owner,
            mode=self._governance.policy.mode,
            boundary=None if caller.boundary == "none" else caller.boundary,
            capability=plan.effect.capability,
            target=redact_text(plan.effect.target),
            request=redact(plan.request.to_json())[0],
            status=_FIRST_STATUS[verdict.decision.outcome],
            policy_decision=storable_decision(verdict.decision),
            policy_digest=self._governance.digest,
            advice=storable_advice(verdict.advice),
            approval=challenge(task_id, plan, self._governance.policy) if asks else None,
            created_at=created,
            updated_at=created,
        )

    def _earlier(self, records: Records, owner: str, idempotency: Idempotency) -> Task | None:
        found = records.tasks.by_key(self._workspace, owner, idempotency.key_digest)
        if found and found[1] != idempotency.request_digest:
            raise MelraError(
                "idempotency_key_conflict",
                f"That key belongs to task {found[0].id}, whose request is different.",
                "Send the same request, or use a new key.",
            )
        return found[0] if found else None

    def _replayed(self, records: Records, task: Task, key: str | None) -> tuple[Task, Plan]:
        """A challenge that has lapsed is put anew, or the key would be spent with nothing done."""
        plan = records.tasks.plan(task)
        if task.site and plan.request.idempotency_key != key:
            raise forged("idempotency key")
        if task.status == Status.AWAITING_APPROVAL and has_lapsed(records, task, self._governance.policy):
            asked = task.revised(approval=challenge(task.id, plan, self._governance.policy, task.hold))
            records.tasks.replace(task, asked)
            return asked, plan
        return task, plan

    def record_denial(self, records: Records, task: Task, plan: Plan) -> None:
        denial = {
            "taskId": task.id,
            "capability": task.capability,
            "principal": redact_text(str(plan.request.claimed_identity)),
            "effect": plan.effect.effect,
            "target": task.target,
            "inputDigest": digest(plan.request.operation.to_json()),
            "reason": task.policy_decision.reason,
            "policyVersion": task.policy_decision.policy_version,
            "policyDigest": self._governance.digest,
        }
        records.chain.add("denial", task.workspace, task.owner, denial)
