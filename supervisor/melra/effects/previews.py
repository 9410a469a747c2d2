"""What a request would do, for the person who decides on it. An operator has the store, and no handlers."""

import trio

from melra.contract.operations import FileOperation, MemoryOperation
from melra.contract.task import Plan, Task
from melra.effects.files.previews import Preview, preview
from melra.memory.previews import losses
from melra.store.store import Store


async def foresee(store: Store, task: Task, plan: Plan) -> Preview | None:
    """None where the request itself is all that there is to show."""
    operation, identity = plan.request.operation, plan.request.claimed_identity
    if isinstance(operation, FileOperation):
        return await trio.to_thread.run_sync(preview, task.workspace, plan)
    if isinstance(operation, MemoryOperation):
        lost = await store.read(lambda records: losses(records, store.home, task, identity, operation))
        return Preview(lost, None) if lost else None
    return None
