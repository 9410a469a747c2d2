"""`melra inspect`"""

import trio

from melra.cli import opening, shell
from melra.contract.canonical import JsonObject
from melra.store.store import Records


def inspect(task: str, /) -> None:
    """Print a task with its receipts and certificate.

    Parameters
    ----------
    task
        Its id, or the start of it.
    """
    shell.print_json(trio.run(_inspect, task))


async def _inspect(id_prefix: str) -> JsonObject:
    async with opening.existing_store() as store:
        return await store.read(lambda records: task_document(records, id_prefix))


def task_document(records: Records, id_prefix: str) -> JsonObject:
    task = records.tasks.starting_with(id_prefix)
    certificate = records.tasks.certificate(task.id)
    document = {
        "task": task.present(with_phrase=False),
        "receipts": records.chain.of_task(task.id, "receipt"),
    }
    return document | ({"certificate": certificate} if certificate else {})
