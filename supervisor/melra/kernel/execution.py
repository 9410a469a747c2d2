"""Carry a started task to its outcome.

execute → record the change set → decide on it → apply → verify → record the outcome
"""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial

import trio

from melra.contract.effect import Effect
from melra.contract.errors import MelraError
from melra.contract.states import Event
from melra.effects.handler import Attempt, Handler, Stopped, Surroundings
from melra.kernel.breaker import Breaker
from melra.kernel.outcomes import Executed
from melra.kernel.planning import Planner
from melra.kernel.run import CANCELLED, Run
from melra.kernel.settling import Settler
from melra.policy.holds import Objection, object_to_changes
from melra.policy.lane_refusals import LaneRefusal
from melra.sandbox.channel import ExecutorFault
from melra.store.database import StoreUnavailable
from melra.store.spent import PUT_BACK
from melra.workspace.landing import UNKNOWN_FIX

_RETRY_PAUSE_SECONDS = 0.02


class _Denied(MelraError):
    """The policy changed while the effect ran, and no longer allows it."""


class Execution:
    def __init__(
        self, surroundings: Surroundings, handlers: Mapping[str, Handler], planner: Planner, settler: Settler
    ) -> None:
        self._surroundings = surroundings
        self._handlers = handlers
        self._planner = planner
        self._settler = settler
        # One for each owner, so that no caller can open a circuit on another.
        self._breakers = defaultdict[str, Breaker](lambda: Breaker(surroundings.policy.circuit_breaker))

    async def carry_out(self, run: Run) -> Executed:
        try:
            if not await self._settler.spend_approval(run):
                raise MelraError.of(PUT_BACK)
        except StoreUnavailable:
            # Recovery goes on from what was recorded.
            raise
        except MelraError as refusal:
            return await self._settler.fail(run, {}, refusal)
        if run.task.hold:
            return await self._settler.apply_held(run)
        async with AsyncExitStack() as resources:
            task, checkpoint = run.task, partial(self._settler.checkpoint, run)
            approval = task.approved_by
            attempt = Attempt(
                task.id,
                task.owner,
                run.plan,
                # A standing approval has shown nobody this task's paths.
                approval is not None and approval.channel != "standing",
                resources,
                checkpoint,
                partial(self._settler.commit, run),
                partial(self._reconsider, run),
                shown_base=approval.base_sha256 if approval else None,
                warrant=partial(self._settler.warrant, run),
            )
            failure = await self._perform(run, attempt)
            progress = attempt.progress()
            if failure:
                event, error = failure
                if attempt.escaped:
                    event, error = Event.OUTCOME_UNKNOWN, _unknown(error)
                return await self._settler.fail(run, progress, error, event)
            staged = attempt.staged
            if staged is None or not staged.change_set.changes:
                return await self._settler.verify(run, progress, None)
            shown = attempt.named if attempt.approved else ()
            changes = staged.change_set
            final = not (attempt.approved or changes.undoable)
            if objection := object_to_changes(
                self._surroundings.policy, changes.changes, changes.protected, shown, unasked_and_final=final
            ):
                return await self._settler.hold(run, progress, staged, objection)
            if run.newly_asks:
                everything = Objection(run.newly_asks, [change.path for change in changes.changes])
                return await self._settler.hold(run, progress, staged, everything)
            return await self._settler.apply(run, progress, staged, attempt.applier)

    async def _reconsider(self, run: Run) -> None:
        verdict = await self._planner.second_thoughts(run.task, run.plan)
        if verdict and verdict.advice:
            raise _Denied(verdict.decision.reason, verdict.advice.cause, verdict.advice.fix)
        if verdict and verdict.decision.outcome == "confirm" and not run.task.approved_by:
            run.newly_asks = verdict.decision.reason

    async def _perform(self, run: Run, attempt: Attempt) -> tuple[Event, MelraError] | None:
        """Run the effect within its budget. Returns how it ended, unless it ended well."""
        effect, budget = run.plan.effect, run.plan.request.budget
        breaker = self._breakers[run.task.owner]
        breaker.settings = self._surroundings.policy.circuit_breaker
        try:
            breaker.require_closed(effect)
        except MelraError as refusal:
            return Event.FAILED, refusal
        run.scope.deadline = trio.current_time() + budget.max_duration_ms / 1000
        try:
            with run.scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                await self._with_retries(run, attempt, 0 if effect.mutates else budget.max_retries)
        except (_Denied, LaneRefusal) as denial:
            return Event.DENIED, denial
        except MelraError as error:
            if error.code == CANCELLED.code:
                return Event.CANCELLED, error
            # What a program does once it has started says nothing of whether it can be started.
            if attempt.output is not None or isinstance(error, Stopped):
                breaker.ran(effect)
            elif not isinstance(error, StoreUnavailable):
                breaker.failed(effect, self._sign_of_mending(effect, error))
            return Event.FAILED, error
        finally:
            if attempt.output is not None:
                attempt.output["execution"] = {"attempts": run.attempts, "retried": run.attempts > 1}
        if not run.scope.cancelled_caught:
            breaker.ran(effect)
            return None
        if run.cancelled:
            return Event.CANCELLED, CANCELLED
        return Event.BUDGET_SPENT, MelraError(
            "task_budget_exhausted",
            f"The task was ended after its budget of {budget.max_duration_ms} ms.",
            "Raise `budget.maxDurationMs` if it needs longer.",
        )

    def _sign_of_mending(self, effect: Effect, error: MelraError) -> Callable[[], bool]:
        """Agents wait for a file by reading it. Once it is there, earlier misses say nothing."""
        missing = effect.footprint.read if error.code.startswith("ENOENT") else []
        return lambda: any(os.path.lexists(f"{self._surroundings.paths.root}/{path}") for path in missing)

    async def _with_retries(self, run: Run, attempt: Attempt, retries: int) -> None:
        handler = self._handlers[run.plan.request.operation.kind]
        while True:
            run.attempts += 1
            try:
                return await handler.perform(attempt)
            except ExecutorFault:
                # Only a broken executor is worth another try: a refusal would be the same again.
                if run.attempts > retries:
                    raise
            await trio.sleep(_RETRY_PAUSE_SECONDS * run.attempts)


def _unknown(error: MelraError) -> MelraError:
    cause = f"{error.cause} It could act directly on files, a host or an agent, so what it did is unknown."
    return MelraError(f"effect_outcome_unknown:{error.code}", cause, UNKNOWN_FIX)
