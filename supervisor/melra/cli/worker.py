"""`melra worker`"""

import json
import logging
import signal
from collections.abc import AsyncIterator

import trio

from melra.cli import opening, shell, tables
from melra.cli.signals import ending_signals
from melra.contract.errors import MelraError
from melra.contract.workflow_run import WorkflowRun
from melra.kernel.startup import open_kernel
from melra.workflows.worker import Worker

_MAX_RUNS = 64


def worker(*, runs: int = 4, until_idle: bool = False) -> None:
    """Advance this workspace's workflow runs as they become able to go on, until interrupted.

    It approves nothing. The first signal lets running steps end, and a second cancels them.

    Parameters
    ----------
    runs
        How many runs to advance at once, up to 64.
    until_idle
        End once every run has finished, or needs a person or another kind of supervisor.
    """
    if not 1 <= runs <= _MAX_RUNS:
        raise MelraError("usage", f"--runs is {runs}.", f"Choose from 1 to {_MAX_RUNS}.")
    logging.getLogger("melra").addHandler(_Telling(logging.WARNING))
    trio.run(_work, runs, until_idle)


class _Telling(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        shell.tell(shell.visible(f"melra: {self.format(record)}"))


async def _work(runs: int, until_idle: bool) -> None:
    settings = opening.settings()
    async with open_kernel(settings, warm=True, keeps_policy=True) as kernel:
        working = Worker(kernel, runs, _report)

        async def stop_on(signals: AsyncIterator[int], scope: trio.CancelScope) -> None:
            await anext(signals)
            shell.tell("melra: stopping once the running steps have ended. Another signal cancels them.")
            working.stop()
            await anext(signals)
            scope.cancel()

        with trio.open_signal_receiver(*ending_signals(signal.SIGINT, signal.SIGHUP)) as signals:
            where = f" at the site {kernel.store.site}" if kernel.store.site else ""
            shell.tell(shell.visible(f"melra: working on the runs of {settings.workspace}{where}."))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_on, signals, nursery.cancel_scope)
                await working.work(until_idle=until_idle)
                nursery.cancel_scope.cancel()


def _report(run: WorkflowRun) -> None:
    if shell.for_a_person():
        about = shell.visible(f"{run.definition_id}  {run.error or ''}".rstrip(), keep="")
        print(f"{run.id[:8]}  {tables.tinted(run.status.ljust(17))}  {about}", flush=True)
    else:
        event = {"type": "workflow", "at": run.updated_at, "id": run.id, "status": run.status}
        facts = {"definitionId": run.definition_id} | ({"error": run.error} if run.error else {})
        print(json.dumps(event | facts), flush=True)
