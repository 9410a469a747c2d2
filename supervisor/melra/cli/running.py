"""Execute a task from the command line, asking the person at the terminal when it needs approval."""

from melra.cli import opening, shell
from melra.cli.questions import ask
from melra.contract.errors import MelraError
from melra.contract.states import Status
from melra.contract.task import Task
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.kernel.operator import Operator
from melra.kernel.outcomes import Executed

_EXIT_CODES = {Status.VERIFIED_SUCCESS: 0, Status.AWAITING_APPROVAL: 3, Status.POLICY_BLOCKED: 4}


def exit_code(executed: Executed) -> int:
    return _EXIT_CODES.get(executed.task.status, 2)


async def run_asking(kernel: Kernel, task: Task, *, agreed: bool = False) -> Executed:
    """A task can need approval twice: to run, and then for protected changes. `agreed` answers both."""
    operator, caller = Operator(kernel.store, opening.operator_name()), Caller(task.owner)
    while True:
        try:
            executed = await kernel.execute(task.id, caller)
        except MelraError as error:
            if error.code != "approval_required":
                raise
            executed = await kernel.status(task.id, caller)
        if executed.task.status != Status.AWAITING_APPROVAL or not (agreed or shell.can_ask()):
            return executed
        question = await operator.question(task.id)
        if not (agreed or ask(question)):
            return Executed(await operator.deny(question))
        await operator.approve(question)
