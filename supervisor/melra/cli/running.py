"""Execute a task from the command line, asking the person at the terminal when it needs approval."""

import signal
from collections.abc import AsyncIterator

import trio

from melra.cli import opening, shell
from melra.cli.questions import ask
from melra.cli.signals import ending_signals
from melra.contract.errors import MelraError, sole_error
from melra.contract.states import Status
from melra.contract.task import Task
from melra.kernel.approvals import UNANSWERED
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.kernel.operator import Operator
from melra.kernel.outcomes import Executed

_EXIT_CODES = {Status.VERIFIED_SUCCESS: 0, Status.AWAITING_APPROVAL: 3, Status.POLICY_BLOCKED: 4}
JOB_HAS_ENDED = "melra: warning: a job ends with its supervisor, and so this one has. Use `melra serve`."


def exit_code(executed: Executed) -> int:
    return _EXIT_CODES.get(executed.task.status, 2)


async def run_asking(kernel: Kernel, task: Task, *, agreed: bool = False) -> Executed:
    """A task can need approval twice: to run, and then for protected changes. `agreed` answers both."""
    operator = Operator(kernel.store, opening.operator_name())
    caller = Caller(task.owner, task.boundary or "none")
    while True:
        try:
            executed = await _until_terminated(kernel, task, caller)
        except MelraError as error:
            if error.code not in UNANSWERED:
                raise
            executed = await kernel.status(task.id, caller)
        if executed.task.status != Status.AWAITING_APPROVAL or not (agreed or shell.can_ask()):
            return executed
        question = await operator.question(task.id)
        if not (agreed or ask(question)):
            return Executed(await operator.deny(question))
        await operator.approve(question, seen=not agreed)


async def _until_terminated(kernel: Kernel, task: Task, caller: Caller) -> Executed:
    """A signal cancels the task, so that its end is recorded."""

    async def cancel_on(signals: AsyncIterator[int]) -> None:
        await anext(signals)
        await kernel.cancel(task.id, caller)

    try:
        with trio.open_signal_receiver(*ending_signals(signal.SIGHUP)) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(cancel_on, signals)
                executed = await kernel.execute(task.id, caller)
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise sole_error(group) from None
    return executed
