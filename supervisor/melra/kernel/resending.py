"""A request that may already have had its effect is not sent again under a new task."""

from melra.contract.errors import MelraError
from melra.contract.operations import HttpOperation
from melra.contract.states import ACTIVE, Status
from melra.contract.task import Plan, Task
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
    if one.idempotency_key and other.idempotency_key and one.idempotency_key != other.idempotency_key:
        return False
    first, second = ((each.url, each.content or "", each.headers or {}) for each in (one, other))
    return first == second
