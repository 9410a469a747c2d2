"""`melra resolve`"""

import trio

from melra.cli import opening, shell
from melra.contract.errors import MelraError
from melra.contract.states import ACTIVE
from melra.kernel.operator import Operator
from melra.kernel.startup import open_kernel


def resolve(task: str, /, *, applied: bool = False, not_applied: bool = False) -> None:
    """Settle a task whose outcome is unknown, once you have looked.

    Parameters
    ----------
    task
        Its id, or the start of it.
    applied
        The effect happened.
    not_applied
        It did not.
    """
    if applied == not_applied:
        raise MelraError("usage", "Say what you found.", "Pass one of --applied and --not-applied.")
    trio.run(_resolve, task, applied)


async def _resolve(id_prefix: str, applied: bool) -> None:
    async with opening.existing_store() as store:
        task = await store.read(lambda records: records.tasks.starting_with(id_prefix))
        if task.status in ACTIVE and task.site == store.site:
            # Its supervisor may be dead, with none started since. Starting one recovers it.
            async with open_kernel(opening.settings(task.workspace)):
                pass
        executed = await Operator(store, opening.operator_name()).resolve(task.id, applied=applied)
    shell.print_json(executed.present(with_phrase=False))
