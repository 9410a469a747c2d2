"""Make each of the mesh's mutations a task of the kernel's, with its intent on disk and a signed receipt."""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from melra.contract.canonical import JsonObject
from melra.contract.effect import Effect, Footprint
from melra.contract.errors import MelraError, sole_error
from melra.contract.evidence import ResultEquals
from melra.contract.operations import MeshOperation
from melra.contract.request import Budget, Request
from melra.contract.wire import DAY_MS
from melra.effects.handler import Attempt, Stopped, operation_as
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.policy.decide import Proposal

T = TypeVar("T")


@dataclass
class Doing:
    task_id: str
    # For the receipt. Never a prompt, an answer or a token.
    observed: JsonObject = field(default_factory=dict)
    # Why it is not known what the effect did, though it has a result to give.
    doubt: MelraError | None = None
    # Whether being cut short now would leave nothing in doubt: it has made nothing, or has tidied up.
    is_tidy: bool = False

    async def commit(self, reservation: Awaitable[T]) -> T:
        """Once the write that commits it to acting has been made, being cut short leaves doubt."""
        reserved = await reservation
        self.is_tidy = False
        return reserved

    async def unwind(self, unwinding: Awaitable[bool]) -> None:
        """`unwinding` says whether it has taken back all that was made."""
        self.is_tidy = await unwinding


@dataclass
class Mutation(Generic[T]):
    action: str
    controller_id: str
    targets: Sequence[str]
    # The `state` that it observes if it has worked.
    aim: str
    work: Callable[[Doing], Awaitable[T]]
    authority: str = "controller_fence"
    # Why it is not authorised. That is recorded as a denial.
    obstacle: MelraError | None = None
    ends_something: bool = False
    # Whether it makes nothing that lasts, except after `Doing.commit`.
    starts_tidy: bool = False
    results: list[T] = field(default_factory=list)
    error: MelraError | None = None


class MeshHandler:
    kind = "mesh"
    actions: tuple[str, ...] = ()

    def __init__(self) -> None:
        # What a task needs that must not be stored.
        self._calls: dict[str, Mutation[Any]] = {}

    async def carry_out(self, kernel: Kernel, caller: Caller, mutation: Mutation[T]) -> T:
        call_id = str(uuid.uuid4())
        named = {"callId": call_id, "controllerId": mutation.controller_id}
        request = Request.model_validate(
            {
                "goal": mutation.action,
                "operation": {"kind": "mesh", "action": mutation.action, **named},
                "requiredEvidence": [ResultEquals(type="result_equals", path="state", value=mutation.aim)],
                "budget": Budget.model_validate({"maxDurationMs": DAY_MS}),
            }
        )
        self._calls[call_id] = mutation
        try:
            task, _ = await kernel.plan(request, caller)
            task = (await kernel.execute(task.id, caller)).task
        finally:
            del self._calls[call_id]
        if mutation.results:
            return mutation.results[0]
        cause, fix = (
            (task.advice.cause, task.advice.fix) if task.advice else ("It did not run.", "Ask again.")
        )
        raise mutation.error or MelraError(task.error or task.policy_decision.reason, cause, fix)

    def _mutation_of(self, request: Request) -> Mutation[Any]:
        if (mutation := self._calls.get(operation_as(MeshOperation, request).call_id)) is None:
            raise Stopped("task_cancelled", "Its caller has gone.", "Call the mesh's tool again.")
        return mutation

    async def propose(self, request: Request, owner: str) -> Proposal:
        mutation = self._mutation_of(request)
        effect = Effect(
            capability=f"mesh.{mutation.action}",
            effect="destructive" if mutation.ends_something else "mutate",
            risk="medium",
            target=",".join(mutation.targets),
            footprint=Footprint(mesh=list(mutation.targets)),
        )
        return Proposal(
            request, effect, tuple(mutation.targets), mutation.obstacle, authority=mutation.authority
        )

    async def perform(self, attempt: Attempt) -> None:
        mutation = self._mutation_of(attempt.plan.request)
        doing = Doing(attempt.task_id, is_tidy=mutation.starts_tidy)
        attempt.sandbox, attempt.output, attempt.escaped = {"backend": "supervisor"}, doing.observed, True
        try:
            mutation.results.append(await mutation.work(doing))
        except BaseException as caught:
            if not isinstance(error := sole_error(caught), MelraError):
                attempt.escaped = not doing.is_tidy
                raise
            mutation.error = error
        attempt.escaped = doing.doubt is not None
        if failure := doing.doubt or mutation.error:
            raise Stopped.of(failure)
