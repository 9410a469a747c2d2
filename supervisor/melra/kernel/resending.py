"""A request that may already have had its effect is not sent again under a new task."""

from melra.contract.errors import MelraError
from melra.contract.operations import HttpOperation
from melra.contract.states import ACTIVE, Status
from melra.contract.task import Plan, Task
from melra.effects.http.addressing import Url
from melra.store.store import Records


def unsettled_twin(records: Records, task: Task, plan: Plan) -> MelraError | None:
    """Why not to start, if the same owner's same HTTP mutation is under way or has an unknown outcome."""
    asked = plan.request.operation
    # A job's own server is the agent's to crash and to try again.
    if not (isinstance(asked, HttpOperation) and plan.effect.mutates and plan.effect.footprint.hosts):
        return None
    for task_id in records.tasks.ids_in({*ACTIVE, Status.RECOVERY_REQUIRED}, task.workspace):
        other = records.tasks.get(task_id)
        alike = (other.owner, other.capability, other.target) == (task.owner, task.capability, task.target)
        if alike and other.id != task.id:
            earlier = records.tasks.plan(other).request.operation
            if isinstance(earlier, HttpOperation) and _is_same(asked, earlier):
                return MelraError(
                    f"duplicate_of_unsettled_task:{other.id}",
                    "That task may have sent the same request already.",
                    "Ask for its status. If its outcome is unknown, the user must settle it first.",
                )
    return None


def _is_same(one: HttpOperation, other: HttpOperation) -> bool:
    # Two keys say that two effects are meant. A key added to a resend says no such thing.
    if None not in (keys := (_key(one), _key(other))) and keys[0] != keys[1]:
        return False
    # Headers are left out: a resend may spell them otherwise, or carry a new trace id.
    first, second = ((Url.parsed(each.url), each.content or "") for each in (one, other))
    return first == second


def _key(operation: HttpOperation) -> str | None:
    headers = {name.lower(): value for name, value in (operation.headers or {}).items()}
    return operation.idempotency_key or headers.get("idempotency-key")
