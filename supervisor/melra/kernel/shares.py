"""What one caller may take of a supervisor that serves several."""

from datetime import timedelta

from melra.contract.errors import MelraError
from melra.contract.task import Task
from melra.contract.times import now, stamp
from melra.store.store import Records

MAX_PENDING = 200
# Half of the pool's sandboxes for commands.
MAX_RUNNING = 16
# A plan that was left behind this long ago is no longer held against its owner.
_PENDING_FOR = timedelta(minutes=30)


def require_room_to_plan(records: Records, task: Task) -> None:
    if records.tasks.count_pending(task.workspace, task.owner, stamp(now() - _PENDING_FOR)) >= MAX_PENDING:
        raise MelraError(
            "too_many_pending_tasks",
            f"{MAX_PENDING} of your tasks from the last half hour wait to be approved or executed.",
            "Execute or cancel some of them.",
        )


def no_room_to_run() -> MelraError:
    return MelraError(
        "too_many_running_tasks",
        f"{MAX_RUNNING} of your tasks are running, and none ended in time, so this one has not started.",
        "Execute it again when one has ended, or cancel one.",
    )
