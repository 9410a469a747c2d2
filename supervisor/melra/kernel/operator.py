"""What an operator does. The operator is whoever can write the home; each decision is signed."""

import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, NamedTuple

from melra.contract.canonical import JsonObject, digest
from melra.contract.errors import MelraError
from melra.contract.evidence import EvidenceItem
from melra.contract.operations import Operation
from melra.contract.standing import Standing, likeness
from melra.contract.states import Event, Status
from melra.contract.task import Plan, Task
from melra.contract.times import now, stamp
from melra.effects.previews import foresee
from melra.kernel import approvals
from melra.kernel.outcomes import Executed, Outcome, record_settlement, withdraw
from melra.receipts.redaction import redact
from melra.store.store import Records, Store
from melra.workspace.diffs import render_diff
from melra.workspace.journal import find_set

# About what the heading of one file's diff takes.
_BYTES_PER_PATH = 100


@dataclass(frozen=True)
class Question:
    """All that the operator is to be shown before deciding."""

    task: Task
    # The one in `contract`.
    operation: Operation
    contract: JsonObject
    render_digest: str
    diff: str | None
    # What the file held when its diff was made.
    base: str | None = None

    @property
    def shown_digest(self) -> str:
        """Of the contract, and of the file that the diff was made against."""
        return digest({"renderDigest": self.render_digest, "base": self.base})


class Lasting(NamedTuple):
    """How far a yes goes beyond its own task."""

    duration: timedelta
    times: int | None
    target: str | None


class Operator:
    def __init__(
        self, store: Store, name: str, channel: Literal["out_of_band", "elicitation"] = "out_of_band"
    ) -> None:
        self.site = store.site
        self._store = store
        self._name = name
        self._channel = channel

    async def inbox(self) -> list[Task]:
        """The tasks of every workspace and agent that wait for a decision, oldest first."""

        def waiting(records: Records) -> list[Task]:
            return [task for task in records.tasks.challenged() if not approvals.is_cleared(records, task)]

        return await self._store.read(waiting)

    async def held_bytes(self, task: Task) -> int:
        found = await self._store.read(lambda records: find_set(self._store, records, task.id))
        states = (state for _, *both in (found[1].change_set.changes if found else ()) for state in both)
        return sum(state.size + _BYTES_PER_PATH for state in states if state)

    async def question(self, id_prefix: str, *, to_deny: bool = False) -> Question:
        task = await self._store.read(lambda records: records.tasks.starting_with(id_prefix))
        plan = await self._store.read(lambda records: _waiting(records, task, to_deny))
        diff = base = None
        if found := await self._store.read(lambda records: find_set(self._store, records, task.id)):
            diff, _ = await render_diff(found[1])
        elif task.site != self._store.site:
            pass  # What is at that path here is something else, so the request is all that is shown.
        elif foreseen := await foresee(self._store, task, plan):
            diff, base = foreseen
        contract, render_digest = approvals.contract(task, plan), approvals.render_digest(task, plan)
        return Question(task, plan.request.operation, contract, render_digest, diff, base)

    async def approve(
        self, question: Question, lasting: Lasting | None = None, *, seen: bool = True
    ) -> JsonObject:
        """Records the decision and runs nothing: the next `execute` needs no phrase.

        If the diff was `seen`, the approval holds only while the file is as that diff had it.
        """

        def record(records: Records) -> JsonObject:
            task, plan, about = _still_asked(records, question, to_deny=False)
            if seen and question.base:
                about["baseSha256"] = question.base
            if lasting:
                terms = self._terms(task, plan, lasting)
                records.standing.add(terms)
                about["standing"] = redact(terms.present(1))[0]
            return self._sign(records, task, "approve", about)

        return await self._store.write(record)

    async def deny(self, question: Question) -> Task:
        def record(records: Records) -> Task:
            task, _, about = _still_asked(records, question, to_deny=True)
            self._sign(records, task, "deny", about)
            # A yes that is taken back takes with it all that it stood for.
            for terms, _ in records.standing.in_force(task):
                if terms.task_id == task.id:
                    self._end(records, terms)
            return withdraw(records, task, approvals.DENIED)

        return await self._store.write(record)

    async def require_unexpired(self, question: Question) -> None:
        task = question.task
        if asked := task.approval:
            await self._store.read(
                lambda records: approvals.require_unexpired(records, task, asked.expires_at)
            )

    async def require_standable(self, question: Question, lasting: Lasting) -> None:
        task = question.task
        self._terms(task, await self._store.read(lambda records: records.tasks.plan(task)), lasting)

    def _terms(self, task: Task, plan: Plan, lasting: Lasting) -> Standing:
        terms = Standing(
            id=str(uuid.uuid4()),
            task_id=task.id,
            workspace=task.workspace,
            site=task.site,
            owner=task.owner,
            mode=task.mode,
            boundary=task.boundary,
            effect=plan.effect,
            likeness=likeness(plan),
            target=lasting.target,
            expires_at=stamp(now() + lasting.duration),
            times=lasting.times,
            approver=self._name,
            decided_at=stamp(),
        )
        if task.hold:
            raise MelraError(
                "standing_approval_not_for_held_changes",
                "Each held change set is another diff, so a yes to one cannot stand for the next.",
                "Approve it without --for and --times.",
            )
        if not terms.covers(task, plan):
            raise MelraError(
                "standing_approval_target_mismatch",
                f"{lasting.target!r} does not match this task's own target, {plan.effect.target!r}.",
                "Write a glob that does. `*` matches any run of characters.",
            )
        return terms

    async def standing(self) -> list[JsonObject]:
        found = await self._store.read(lambda records: records.standing.in_force())
        return [redact(terms.present(uses))[0] for terms, uses in found]

    async def revoke(self, id_prefix: str) -> list[str]:
        """End one standing approval, or `all`. Tasks that have started go on."""
        prefix = id_prefix.strip().lower()

        def record(records: Records) -> list[str]:
            found = [
                terms
                for terms, _ in records.standing.in_force()
                if prefix == "all" or (prefix and terms.id.startswith(prefix))
            ]
            if prefix != "all" and len(found) != 1:
                raise MelraError(
                    f"standing_approval_{'ambiguous' if found else 'not_found'}",
                    f"{len(found)} standing approvals in force have an id that starts with {prefix[:64]!r}.",
                    "`melra approve --list` shows them.",
                )
            for terms in found:
                self._end(records, terms)
            return [terms.id for terms in found]

        return await self._store.write(record)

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

    def _end(self, records: Records, terms: Standing) -> None:
        records.standing.end(terms.id)
        revoked = {"decision": "revoke", "standingId": terms.id, **self._who()}
        records.chain.add("decision", terms.workspace, terms.owner, revoked)

    def _who(self) -> JsonObject:
        return {"channel": self._channel, "approver": self._name, "decidedAt": stamp()}

    def _sign(self, records: Records, task: Task, decision: str, about: JsonObject) -> JsonObject:
        fields = {"taskId": task.id, "decision": decision, **about, **self._who()}
        return records.chain.add("decision", task.workspace, task.owner, fields)


def _still_asked(records: Records, question: Question, *, to_deny: bool) -> tuple[Task, Plan, JsonObject]:
    task = records.tasks.get(question.task.id)
    plan = _waiting(records, task, to_deny)
    asked = approvals.open_challenge(task, plan)
    if approvals.render_digest(task, plan) != question.render_digest:
        raise MelraError.of(approvals.CHANGED_SINCE_SHOWN)
    if not to_deny:
        approvals.require_unexpired(records, task, asked.expires_at)
    return task, plan, {"approvalId": asked.approval_id, "renderDigest": question.render_digest}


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
