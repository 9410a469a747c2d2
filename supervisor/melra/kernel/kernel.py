"""The kernel's face. Every door builds a task and comes through here; there is no second path."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.request import Request
from melra.contract.states import ACTIVE, PENDING, Status
from melra.contract.task import Plan, Task
from melra.contract.times import now, stamp
from melra.effects.handler import Surroundings
from melra.kernel import custom
from melra.kernel.admission import Admission
from melra.kernel.approvals import IN_BAND_REFUSED, UNANSWERED, Answer, contract, is_cleared
from melra.kernel.caller import Caller
from melra.kernel.execution import Execution
from melra.kernel.governance import Governance
from melra.kernel.lanes import rules_in_words
from melra.kernel.notifying import Notifier
from melra.kernel.outcomes import Executed, output_without_changes, withdraw
from melra.kernel.planning import Alongside, Planner
from melra.kernel.recovery import Recovery
from melra.kernel.run import Run
from melra.kernel.runs import Runs
from melra.kernel.settling import diff_of
from melra.kernel.shares import MAX_RUNNING, no_room_to_run
from melra.policy.decide import Verdict
from melra.store.leases import Lease
from melra.store.store import Records
from melra.store.tasks import Superseded, not_found
from melra.workspace.journal import find_set

_PLANS_REMEMBERED = 32
_POLL_SECONDS = 0.05
# A cancellation, or the end of a challenge, is not announced.
_DECISION_LOOK_SECONDS = 1.0
_RECOVERY_WAIT_SECONDS = 20.0


class Kernel:
    def __init__(
        self,
        surroundings: Surroundings,
        workspace: str,
        governance: Governance,
        planner: Planner,
        admission: Admission,
        execution: Execution,
        recovery: Recovery,
        runs: Runs,
        notifier: Notifier,
    ) -> None:
        self.surroundings = surroundings
        self.store = surroundings.store
        self.governance = governance
        self._workspace = workspace
        self._planner = planner
        self._admission = admission
        self._execution = execution
        self._recovery = recovery
        self._runs = runs
        self._notifier = notifier
        self._shares: defaultdict[str, trio.Semaphore] = defaultdict(lambda: trio.Semaphore(MAX_RUNNING))
        # A plan does not change before its task has ended, and most are executed at once.
        self._plans: OrderedDict[str, Plan] = OrderedDict()
        self._just_planned: Task | None = None

    @property
    def description(self) -> JsonObject:
        """What `melra_capabilities` says of the operations and the policy."""
        lane = self.governance.settings.lane
        return {
            "operations": self._planner.operations,
            "policy": self.governance.describe(),
            "customEvidence": sorted(custom.installed()),
            **({"lane": lane.limits.to_json() | {"rules": rules_in_words(lane)}} if lane else {}),
        }

    async def plan(
        self, request: Request, caller: Caller, *, asks: bool = False, alongside: Alongside | None = None
    ) -> tuple[Task, Plan]:
        """One that `asks` needs approval even where policy would allow it."""
        request = request.through(caller.client) if caller.client else request
        task, plan = await self._planner.plan(request, caller, asks=asks, alongside=alongside)
        self._plans[task.id] = plan
        self._just_planned = task if task.status == Status.PLANNED else None
        if len(self._plans) > _PLANS_REMEMBERED:
            self._plans.popitem(last=False)
        await self._announce(task)
        return task, plan

    async def _announce(self, task: Task) -> None:
        if self.governance.policy.notify_command and task.status == Status.AWAITING_APPROVAL:
            self._notifier.tell(task, not_yet=not await self.needs_a_person(task))

    async def needs_a_person(self, task: Task) -> bool:
        """Not once the operator has decided on it, or while a standing approval covers it."""
        if task.status != Status.AWAITING_APPROVAL:
            return False
        if await self.store.read(lambda records: is_cleared(records, task)):
            return False
        self._notifier.catch_up(task)
        return True

    async def await_decision(self, task_id: str, caller: Caller, wait_seconds: float) -> Task:
        """Returns once nobody need be waited for, the challenge has ended, or the time is up."""
        deadline = trio.current_time() + wait_seconds
        heard = 0
        while True:
            task = await self.current(task_id, caller)
            is_open = task.approval and task.approval.expires_at > stamp()
            if trio.current_time() >= deadline or not (is_open and await self.needs_a_person(task)):
                return task
            seconds = min(deadline - trio.current_time(), _DECISION_LOOK_SECONDS)
            heard = await self.store.wait_for_news(heard, max(0, seconds))

    async def rehearse(self, request: Request, caller: Caller) -> JsonObject:
        """What `plan` would decide, with nothing recorded."""
        proposal = await self._planner.propose(request, caller.owner)
        verdict = await self.store.read(lambda records: self._planner.decide(records, proposal, now()))
        task = self._planner.new_task(Plan(request=proposal.request, effect=proposal.effect), verdict, caller)
        shown = task.present(with_phrase=True)
        optional = {
            "challenge": shown.get("approval"),
            "advice": shown.get("advice"),
            "grant": verdict.grant and verdict.grant.id,
        }
        return {
            "decision": shown["policyDecision"],
            **{name: value for name, value in optional.items() if value},
            "classified": proposal.effect.to_json(),
        }

    async def foresee(
        self, request: Request, caller: Caller, *, asks: bool
    ) -> tuple[Verdict, MelraError | None]:
        """What `plan` would decide now, and what in the world as it now is would stand in the way."""
        request = request.through(caller.client) if caller.client else request
        proposal = await self._planner.propose(request, caller.owner)
        verdict = await self.store.read(lambda records: self._planner.decide(records, proposal, now()))
        return self._planner.asking(verdict) if asks else verdict, proposal.obstacle

    async def execute(
        self,
        task_id: str,
        caller: Caller,
        answer: Answer | None = None,
        wait_seconds: float = float("inf"),
        under: Lease | None = None,
    ) -> Executed:
        """Work that outlasts the wait goes on, and comes back as `running`.

        It starts only while the caller still has the lease that it works `under`.
        """
        if answer and self.governance.policy.mode == "enforced":
            raise MelraError.of(IN_BAND_REFUSED)
        deadline = trio.current_time() + wait_seconds
        while True:
            # It need not be read again: if it has moved on, recording intent finds that out.
            task, self._just_planned = self._just_planned, None
            if task is None or (task.id, task.owner) != (task_id, caller.owner):
                task = await self.current(task_id, caller)
            if task.status == Status.POLICY_BLOCKED:
                return Executed(task)
            if task.status not in (*PENDING, Status.RECOVERY_REQUIRED):
                raise MelraError(
                    f"task_not_executable:{task.status}",
                    f"The task is {task.status}, and a task runs at most once.",
                    "Ask for its status, or plan a new one.",
                )
            plan = self._plans.get(task.id) or await self.plan_of(task)
            try:
                if task.status == Status.RECOVERY_REQUIRED:
                    await self.governance.refresh()
                    return await self._recovery.reconcile(task, plan)
                admitted = await self._admit(task, plan, answer, caller, deadline, under)
            except Superseded:
                continue
            except MelraError as error:
                if error.code in UNANSWERED:
                    self._notifier.catch_up(task)
                raise
            if isinstance(admitted, Executed):
                await self._announce(admitted.task)
                return admitted
            self._runs.start(admitted, self._execution.carry_out)
            return await self._await(admitted, max(0, deadline - trio.current_time()))

    async def _admit(
        self,
        task: Task,
        plan: Plan,
        answer: Answer | None,
        caller: Caller,
        deadline: float,
        under: Lease | None,
    ) -> Run | Executed:
        give_back, admitted = await self._take_place(caller, deadline), None
        try:
            admitted = await self._admission.admit(task, plan, answer, caller, under)
        finally:
            if isinstance(admitted, Run):
                admitted.on_end = give_back
            else:
                give_back()
        return admitted

    async def _take_place(self, caller: Caller, deadline: float) -> Callable[[], None]:
        if not caller.shares:
            return lambda: None
        share = self._shares[caller.owner]
        try:
            share.acquire_nowait()
        except trio.WouldBlock:
            with trio.move_on_at(deadline) as waiting:
                await share.acquire()
            if waiting.cancelled_caught:
                raise no_room_to_run() from None
        return share.release

    async def _await(self, run: Run, wait_seconds: float) -> Executed:
        run.waiting += 1
        try:
            with trio.move_on_after(wait_seconds):
                await run.answered.wait()
        except BaseException:
            # The caller has taken the call back.
            run.cancel()
            raise
        finally:
            run.waiting -= 1
        if isinstance(run.answer, MelraError):
            raise run.answer
        return run.answer or Executed(run.task)

    async def status(self, task_id: str, caller: Caller, wait_seconds: float = 0) -> Executed:
        """With the output, if the call that started the task did not stay for it."""
        deadline = trio.current_time() + wait_seconds
        while (
            task := await self.current(task_id, caller)
        ).status in ACTIVE and trio.current_time() < deadline:
            run = self._runs.find(task.id)
            with trio.move_on_at(deadline):
                if run and not run.answer:
                    await run.answered.wait()
                else:
                    await trio.sleep(_POLL_SECONDS)
        if task.status in ACTIVE:
            return Executed(task)
        progress, found = await self.store.read(
            lambda records: (
                records.tasks.progress(task.id),
                task.hold and find_set(self.store, records, task.id),
            )
        )
        diff = await diff_of(found[1]) if found and task.status in PENDING else None
        return Executed(task, output_without_changes(progress), diff=diff)

    async def cancel(self, task_id: str, caller: Caller) -> Task:
        """End a pending task, or signal a running one. Any other is returned as it is."""
        task_id = (await self.current(task_id, caller)).id

        def record(records: Records) -> Task:
            task = records.tasks.get(task_id)
            if task.status in ACTIVE:
                records.tasks.request_cancel(task_id)
            return withdraw(records, task, None) if task.status in PENDING else task

        # Signalled first: stopping an effect must not wait on the store.
        if run := self._runs.find(task_id):
            run.cancel()
        return await self.store.write(record)

    async def receipts(self, caller: Caller, task_id: str | None, receipt_id: str | None) -> JsonObject:
        def find(records: Records) -> JsonObject:
            receipt = records.chain.receipt(receipt_id.lower()) if receipt_id else None
            task = records.tasks.find(receipt["taskId"] if receipt else (task_id or "").lower())
            if receipt_id and not (receipt and task and self._is_callers(task, caller)):
                raise MelraError(
                    "receipt_not_found", f"There is no receipt {receipt_id} here.", "Check the id."
                )
            if task is None or not self._is_callers(task, caller):
                return {"receipts": []}
            certificate = records.tasks.certificate(task.id)
            found = {"receipts": [receipt] if receipt else records.chain.of_task(task.id, "receipt")}
            return found | ({"certificate": certificate} if certificate else {})

        return await self.store.read(find)

    async def plan_of(self, task: Task) -> Plan:
        return await self.store.read(lambda records: records.tasks.plan(task))

    async def current(self, task_id: str, caller: Caller) -> Task:
        """The task as it stands, once any run of it whose supervisor died has been settled."""
        task_id = task_id.lower()
        task = await self.store.read(lambda records: records.tasks.find(task_id))
        if task is None or not self._is_callers(task, caller):
            raise not_found(task_id)
        if task.status in ACTIVE and not self._runs.find(task_id):
            for run in await self._runs.recover(only=task_id):
                with trio.move_on_after(_RECOVERY_WAIT_SECONDS):
                    await run.answered.wait()
                if isinstance(run.answer, MelraError):
                    raise run.answer
            task = await self.store.read(lambda records: records.tasks.get(task_id))
        return task

    def _is_callers(self, task: Task, caller: Caller) -> bool:
        return (task.site, task.workspace, task.owner) == (self.store.site, self._workspace, caller.owner)


def present_plan(task: Task, plan: Plan) -> JsonObject:
    shown = task.present(with_phrase=True)
    authorization = {"authorization": shown["approval"]} if task.approval else {}
    return shown | {"request": plan.request.to_json(), "contract": contract(task, plan) | authorization}
