"""A request that may already have had its effect is not sent again under a new task."""

from melra.contract.errors import MelraError
from melra.contract.states import ACTIVE, Status
from melra.contract.task import Plan, Task
from melra.effects.handler import Handler, Sender
from melra.store.store import Records


def unsettled_twin(records: Records, task: Task, plan: Plan, handler: Handler) -> MelraError | None:
    """Why not to start, if the same owner's same mutation is under way or has an unknown outcome."""
    # A job's own server is the agent's to crash and to try again.
    if not (plan.effect.mutates and plan.effect.footprint.hosts and isinstance(handler, Sender)):
        return None
    for task_id in records.tasks.ids_in({*ACTIVE, Status.RECOVERY_REQUIRED}, task.workspace):
        other = records.tasks.get(task_id)
        alike = (other.owner, other.capability, other.target) == (task.owner, task.capability, task.target)
        if (
            alike
            and other.id != task.id
            and handler.is_resend(plan.request, records.tasks.plan(other).request)
        ):
            return MelraError(
                f"duplicate_of_unsettled_task:{other.id}",
                "That task may have sent the same request already.",
                "Ask for its status. If its outcome is unknown, the user must settle it first.",
            )
    return None
