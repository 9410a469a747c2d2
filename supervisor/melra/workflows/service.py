"""Plan a workflow, and advance it. Every door comes through here, and every effect goes to the kernel."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace

import trio

from melra.contract.canonical import digest
from melra.contract.errors import MelraError, sole_error
from melra.contract.states import Status
from melra.contract.times import stamp
from melra.contract.workflow import Definition
from melra.contract.workflow_run import FINISHED, HALTED, Advanced, ApprovalAnswer, Input, WorkflowRun, halted
from melra.kernel.approvals import IN_BAND_REFUSED, Answer, check_answer
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.store.store import Records
from melra.store.workflows import Origin
from melra.workflows.checking import require_plannable
from melra.workflows.graph import Graph
from melra.workflows.inputs import in_band_refused, require_acceptable
from melra.workflows.ledger import Entry
from melra.workflows.runs import Runs
from melra.workflows.turn import Turn, lease_name
from melra.workflows.waves import take_wave
from melra_executors.failure import printable

# For each caller of a supervisor that serves several.
MAX_OPEN_RUNS = 200
_RECOVERABLE = ("planned", "running", "awaiting_approval")


class Workflows(Runs):
    """One caller's runs, in the kernel's workspace. It holds no state, so each call may make its own."""

    def __init__(self, kernel: Kernel, caller: Caller) -> None:
        self._workspace = str(kernel.governance.settings.workspace)
        super().__init__(kernel.store, self._workspace, caller.owner)
        self._kernel = kernel
        self._caller = caller

    @property
    def _origin(self) -> Origin:
        settings, in_fleet = self._kernel.governance.settings, self._store.site is not None
        return Origin(
            client=self._caller.client,
            boundary=self._caller.boundary,
            lane=digest(settings.lane.limits.to_json()) if settings.lane else None,
            is_unhinged=settings.policy.unhinged,
            policy_path=printable(str(settings.policy_path)) if settings.policy_path else None,
            policy_is_named=bool(settings.environment.get("MELRA_POLICY")),
            host=self._store.keys.host_id if in_fleet else None,
            policy_digest=self._kernel.governance.digest if in_fleet else None,
        )

    async def plan(self, definition: Definition) -> WorkflowRun:
        """Starts a new run, also of a definition that is stored already. Nothing runs."""
        graph, created = Graph(definition), stamp()
        await require_plannable(self._kernel, self._caller, graph)
        head = WorkflowRun(
            id=str(uuid.uuid4()),
            workspace=self._workspace,
            site=self._store.site,
            owner=self._caller.owner,
            mode=self._kernel.governance.policy.mode,
            definition_id=definition.id,
            definition_version=definition.version,
            status="draft",
            state_version=0,
            nodes={},
            trace_id=str(uuid.uuid4()),
            created_at=created,
            updated_at=created,
        )
        return await self._ledger.create(graph, head, self._origin, self._require_room)

    def _require_room(self, records: Records) -> None:
        counts = records.workflows.counts(*self._whose) if self._caller.shares else {}
        if sum(count for status, count in counts.items() if status not in FINISHED) >= MAX_OPEN_RUNS:
            cause = f"{MAX_OPEN_RUNS} of your workflow runs have not finished."
            raise MelraError("too_many_open_workflows", cause, "Advance or cancel some of them.")

    async def advance(
        self,
        run_id: str,
        approvals: Sequence[ApprovalAnswer] = (),
        inputs: Sequence[Input] = (),
        *,
        until_blocked: bool = False,
        wait_seconds: float = float("inf"),
        stops: Callable[[], bool] = lambda: False,
    ) -> Advanced:
        """One wave, or with `until_blocked` all that need nobody.

        A step that outlasts the wait goes on. Its node comes back as `running`, and the next advance waits
        for it. A call whose answers are refused changes nothing. Once it `stops`, no further step is planned.
        """
        deadline = trio.current_time() + wait_seconds
        await self._kernel.governance.refresh()
        if self._kernel.governance.policy.mode == "enforced" and (approvals or inputs):
            raise MelraError.of(IN_BAND_REFUSED) if approvals else in_band_refused(run_id)
        turn = await self._ledger.change(
            run_id, lambda entry: self._begin(entry, approvals, inputs, deadline), durable=False
        )
        if isinstance(turn, WorkflowRun):
            return Advanced(turn, [], [])
        turn.is_called_off = stops
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(turn.keep_lease)
                await _take_waves(turn, until_blocked=until_blocked)
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise sole_error(group) from None
        finally:
            await turn.give_up_lease()
        return await self._store.read(lambda records: self._outcome(records, turn))

    def _begin(
        self, entry: Entry, approvals: Sequence[ApprovalAnswer], inputs: Sequence[Input], deadline: float
    ) -> Turn | WorkflowRun:
        run, records = entry.progress.head, entry.records
        if run.status in FINISHED:
            # The process that finished it may have died before letting go.
            if not records.leases.is_held(lease_name(run.id)):
                records.leases.revoke(lease_name(run.id))
            return entry.progress.run
        self._require_advanceable(run, entry.origin)
        answers = {
            each.approval_id.lower(): Answer(each.phrase, each.approval_id.lower()) for each in approvals
        }
        _check_answers(entry, answers)
        given: dict[str, str] = {}
        for each in inputs:
            require_acceptable(entry, each.node_id, each.value)
            if given.setdefault(each.node_id, each.value) != each.value:
                cause = f"Node {each.node_id} is given two answers."
                raise MelraError(f"workflow_input_invalid:{each.node_id}", cause, "Give one.")
        if (lease := records.leases.acquire(lease_name(run.id), run.workspace, run.owner)) is None:
            raise MelraError(
                "workflow_lease_held",
                "Another call is advancing this run, so this one did nothing.",
                "Ask for its status, and advance it again when that call has ended.",
            )
        # A receipt claims a boundary only if the run's planner was behind it too.
        boundary = self._caller.boundary if self._caller.boundary == entry.origin.boundary else "none"
        caller = replace(self._caller, client=entry.origin.client, boundary=boundary)
        turn = Turn(self._kernel, caller, self._ledger, entry.progress, lease, deadline)
        turn.answers, turn.inputs = answers, given
        if run.status in _RECOVERABLE and records.workflows.was_touched_elsewhere(run.id):
            entry.move("recovered", "running" if run.status == "planned" else run.status)
        elif run.status == "planned":
            entry.move("status_changed", "running")
            turn.events += entry.events
        return turn

    def require_as_planned(self, run: WorkflowRun, origin: Origin) -> None:
        """For a worker, which nobody has asked to advance this run under stricter terms than its own."""
        self._require_advanceable(run, origin)
        if origin.is_unhinged and not self._origin.is_unhinged:
            cause = "The run was planned with --unsafe-local, and this supervisor has a policy."
            raise MelraError("workflow_policy_mismatch", cause, "Advance it where it was planned.")

    def _require_advanceable(self, run: WorkflowRun, origin: Origin) -> None:
        if run.status in HALTED:
            raise halted(run.status)
        # Or an agent could answer an enforced run's questions through a supervisor that lets it.
        if run.mode != (mode := self._kernel.governance.policy.mode):
            raise MelraError(
                "workflow_mode_mismatch",
                f"The run was planned in {run.mode} mode, and this supervisor is in {mode} mode.",
                "Advance it where it was planned, or plan it again.",
            )
        here = self._origin
        if here.is_unhinged and not origin.is_unhinged:
            raise MelraError(
                "workflow_policy_mismatch",
                "The run was planned under a policy, and this supervisor has --unsafe-local.",
                "Advance it without that flag, MELRA_UNHINGED or the policy's `unhinged`, or plan it again.",
            )
        if origin.lane != here.lane:
            cause = "The run was planned under other limits on what may be written than this supervisor has."
            raise MelraError("workflow_lane_mismatch", cause, "Advance it where it was planned.")
        if origin.host != here.host:
            if origin.policy_digest != here.policy_digest:
                raise MelraError(
                    "workflow_policy_mismatch",
                    "The run was planned on another host, under another policy than this host has.",
                    "Advance it on that host, or give this one the policy that it had then.",
                )
        # Or an operator's shell would run an agent's steps, and keep their output, under a looser policy.
        elif origin.policy_path != here.policy_path and (origin.policy_is_named or here.policy_is_named):
            setting = f"set to {origin.policy_path}" if origin.policy_is_named else "unset"
            raise MelraError(
                "workflow_policy_mismatch",
                f"The run was planned with MELRA_POLICY {setting}, and this supervisor has another policy.",
                "Advance it with the same setting, or plan it again.",
            )

    def _outcome(self, records: Records, turn: Turn) -> Advanced:
        # A task that waited may have been withdrawn since.
        tasks = [
            records.tasks.get(task.id) if task.status == Status.AWAITING_APPROVAL else task
            for task in turn.tasks.values()
        ]
        return Advanced(self._ledger.open(records, turn.run_id).progress.run, tasks, turn.events)


async def _take_waves(turn: Turn, *, until_blocked: bool) -> None:
    while True:
        recorded = len(turn.events)
        await take_wave(turn)
        goes_on = turn.progress.head.status == "running" and len(turn.events) > recorded
        if not (until_blocked and goes_on) or turn.is_over:
            return


def _check_answers(entry: Entry, answers: dict[str, Answer]) -> None:
    """An answer to a challenge that is past is let be, since a call that was cut off gets sent again."""
    progress, records, unknown = entry.progress, entry.records, set(answers)
    for name in progress.waiting if answers else ():
        for asked in progress.nodes[name].challenges:
            if answer := answers.get(asked.approval_id):
                check_answer(asked, answer)
                unknown.discard(asked.approval_id)
    for task_id, _ in records.workflows.task_ids(progress.head.id, list(Status)) if unknown else ():
        task = records.tasks.get(task_id)
        unknown -= {each.approval_id for each in (task.approval, task.approved_by) if each}
    if unknown:
        raise MelraError(
            "approval_id_mismatch",
            f"No task of this run has the challenge {min(unknown)}, so nothing ran.",
            "Use the `approval` that the waiting node has now.",
        )
