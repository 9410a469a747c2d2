"""`melra run`"""

from pathlib import Path

import trio

from melra.cli import opening, shell
from melra.cli.running import JOB_HAS_ENDED, exit_code, run_asking
from melra.contract.errors import MelraError
from melra.contract.request import Request
from melra.contract.states import PENDING, Status
from melra.kernel.caller import Caller
from melra.kernel.outcomes import Executed
from melra.kernel.startup import open_kernel


def run(*, request: Path | None = None, task: str | None = None) -> int:
    """Plan and execute one request. Exits 0 if verified, 2 if not, 3 if it needs approval, 4 if blocked.

    Parameters
    ----------
    request
        A JSON file. Without it, the request is read from stdin.
    task
        Execute a task that is already planned, such as one that has since been approved.
    """
    if request and task:
        raise MelraError("usage", "--request and --task both name what to run.", "Pass one of them.")
    executed = trio.run(_resume, task) if task else trio.run(_plan_and_run, opening.read_request(request))
    shown = executed.present(with_phrase=False)
    if executed.task.status == Status.AWAITING_APPROVAL:
        short = executed.task.id[:8]
        shown["next"] = f"Run `melra approve {short}`, then `melra run --task {short}`."
        shown["task"] = executed.task.present(with_phrase=True)
    shell.print_json(shown)
    if executed.task.capability == "terminal.start" and executed.output:
        shell.tell(JOB_HAS_ENDED)
    return exit_code(executed)


async def _plan_and_run(request: Request) -> Executed:
    async with open_kernel(opening.settings()) as kernel:
        task, _ = await kernel.plan(request, Caller.local())
        if task.status in PENDING:
            return await run_asking(kernel, task)
        # Blocked, or the earlier task of an idempotency key, which is reported and not run again.
        found = await kernel.receipts(Caller.local(), task.id, None)
        return Executed(task, None, (found["receipts"] or [None])[-1], found.get("certificate"))


async def _resume(id_prefix: str) -> Executed:
    async with opening.existing_store() as store:
        task = await store.read(lambda records: records.tasks.starting_with(id_prefix))
        opening.require_here(store, task.site)
    async with open_kernel(opening.settings(task.workspace, task.mode)) as kernel:
        return await run_asking(kernel, task)
