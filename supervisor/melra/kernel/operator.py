"""What an operator does. The operator is whoever can write the home; each decision is signed."""

from dataclasses import dataclass

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.evidence import EvidenceItem
from melra.contract.states import Event, Status
from melra.contract.task import Plan, Task
from melra.contract.times import stamp
from melra.kernel import approvals
from melra.kernel.outcomes import Executed, Outcome, record_settlement, withdraw
from melra.store.store import Records, Store
from melra.workspace.diffs import render_diff
from melra.workspace.journal import find_set


@dataclass(frozen=True)
class Question:
    """All that the operator is to be shown before deciding."""

    task: Task
    contract: JsonObject
    render_digest: str
    diff: str | None


class Operator:
    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._name = name

    async def question(self, id_prefix: str, *, to_deny: bool = False) -> Question:
        task = await self._store.read(lambda records: records.tasks.starting_with(id_prefix))
        plan = await self._store.read(lambda records: _waiting(records, task, to_deny))
        found = await self._store.read(lambda records: find_set(self._store, records, task.id))
        diff = (await render_diff(found[1]))[0] if found else None
        return Question(task, approvals.contract(task, plan), approvals.render_digest(task, plan), diff)

    async def approve(self, question: Question) -> JsonObject:
        """Records the decision and runs nothing: the next `execute` needs no phrase."""
        return await self._store.write(lambda records: self._decide(records, question, "approve")[1])

    async def deny(self, question: Question) -> Task:
        def record(records: Records) -> Task:
            task, _ = self._decide(records, question, "deny")
            denied = MelraError("approval_denied", "The operator said no.", "Do not ask for the same again.")
            return withdraw(records, task, denied)

        return await self._store.write(record)

    def _decide(self, records: Records, question: Question, decision: str) -> tuple[Task, JsonObject]:
        task = records.tasks.get(question.task.id)
        plan = _waiting(records, task, decision == "deny")
        asked = approvals.open_challenge(task, plan)
        if approvals.render_digest(task, plan) != question.render_digest:
            raise MelraError(
                "approval_render_mismatch", "The task changed after it was shown.", "Look at it again."
            )
        if decision == "approve":
            approvals.require_unexpired(asked.expires_at)
        about = {"approvalId": asked.approval_id, "renderDigest": question.render_digest}
        return task, self._sign(records, task, decision, about)

    async def resolve(self, task_id: str, *, applied: bool) -> Executed:
        def record(records: Records) -> Executed:
            task = records.tasks.get(task_id)
            if task.status != Status.RECOVERY_REQUIRED:
                raise MelraError(
                    f"task_not_recovery_required:{task.status}",
                    f"The task is {task.status}, so its outcome is not in doubt.",
                    "`melra inspect` shows it.",
                )
            self._sign(records, task, "applied" if applied else "not_applied", {})
            said = f"{self._name} found that the effect {'was' if applied else 'was not'} applied"
            evidence = [
                EvidenceItem(type="operator_resolution", passed=applied, summary=said, strength="attested")
            ]
            outcome = Outcome(Event.EVIDENCE_HELD, evidence=evidence)
            if not applied:
                error = MelraError(
                    "resolved_not_applied", "The operator found no trace of it.", "Plan it again."
                )
                outcome = Outcome(Event.FAILED, error=error, evidence=evidence)
            return record_settlement(records, task, records.tasks.plan(task), outcome)

        return await self._store.write(record)

    def _sign(self, records: Records, task: Task, decision: str, about: JsonObject) -> JsonObject:
        who = {"channel": "out_of_band", "approver": self._name, "decidedAt": stamp()}
        fields = {"taskId": task.id, "decision": decision, **about, **who}
        return records.chain.add("decision", task.workspace, task.owner, fields)


def _waiting(records: Records, task: Task, to_deny: bool) -> Plan:
    """An approval can be taken back until the task has started."""
    if task.status != Status.AWAITING_APPROVAL:
        raise MelraError(
            f"task_not_awaiting_approval:{task.status}",
            f"The task is {task.status}, so there is nothing to decide.",
            "`melra inspect` shows it.",
        )
    plan = records.tasks.plan(task)
    if not to_deny and approvals.operator_decision(records, task, approvals.open_challenge(task, plan)):
        raise MelraError(
            "approval_already_decided",
            "The task has been approved.",
            "Execute it, or take that back with --deny.",
        )
    return plan
