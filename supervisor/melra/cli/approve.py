"""`melra approve`"""

import trio

from melra.cli import opening, shell
from melra.cli.questions import ask
from melra.contract.errors import MelraError
from melra.kernel.approvals import require_unexpired
from melra.kernel.operator import Operator


def approve(task: str, /, *, yes: bool = False, deny: bool = False) -> int:
    """Show a waiting task, and record a decision on it. This never runs the task.

    Parameters
    ----------
    task
        Its id, or the start of it.
    yes
        Approve without asking.
    deny
        Refuse it, which cancels the task.
    """
    if yes and deny:
        raise MelraError("usage", "--yes and --deny contradict each other.", "Pass one of them.")
    return trio.run(_approve, task, yes, deny)


async def _approve(id_prefix: str, yes: bool, deny: bool) -> int:
    async with opening.existing_store() as store:
        operator = Operator(store, opening.operator_name())
        question = await operator.question(id_prefix, to_deny=deny)
        if deny:
            shell.print_json({"task": (await operator.deny(question)).present(with_phrase=False)})
            return 0
        if question.task.approval:
            # Nobody should be asked what it is too late to answer.
            require_unexpired(question.task.approval.expires_at)
        if not yes and not shell.can_ask():
            shown = {
                "taskId": question.task.id,
                "renderDigest": question.render_digest,
                "contract": question.contract,
            }
            diff = {} if question.diff is None else {"diff": question.diff}
            shell.print_json({**shown, **diff, "next": "Run this on a terminal, or add --yes or --deny."})
            return 3
        if not yes and not ask(question):
            shell.tell("Nothing was recorded; the task still waits. --deny refuses it.")
            return 1
        shell.print_json({"decision": await operator.approve(question)})
        return 0
