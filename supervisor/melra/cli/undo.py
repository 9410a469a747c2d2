"""`melra undo`"""

import trio

from melra.cli import opening, shell, spans
from melra.cli.running import exit_code, run_asking
from melra.contract.errors import MelraError
from melra.contract.request import parse_request
from melra.contract.states import PENDING, Status
from melra.kernel.caller import Caller
from melra.kernel.operator import Operator
from melra.kernel.outcomes import Executed
from melra.kernel.startup import open_kernel
from melra_executors.failure import printable
from melra_executors.repositories import folder_above, in_git_folder

_LISTED_PATHS = 40
_HOW_TO_APPROVE = "Run this on a terminal, or add --yes."


def undo(
    task: str | None = None, /, *, since: str | None = None, until: str | None = None, yes: bool = False
) -> int:
    """Take back what a task changed, or all that tasks changed in this workspace in a span of time.

    It changes nothing if that would destroy a later edit, and can itself be undone.

    Parameters
    ----------
    task
        Its id, or the start of it.
    since
        A span such as 8h, a date or a time. With no zone it is UTC.
    until
        Where the span ends, if not now.
    yes
        Do not ask, not even about protected paths.
    """
    spans.require_one(task, since, until)
    executed = trio.run(_undo, task, since, until, yes)
    if executed is None:
        shell.tell("Nothing was undone.")
        return 1
    done = executed.task
    if not shell.for_a_person():
        shown = executed.present(with_phrase=False)
        waits = done.status == Status.AWAITING_APPROVAL
        shell.print_json(shown | ({"next": _HOW_TO_APPROVE} if waits else {}))
    elif done.status == Status.VERIFIED_SUCCESS and executed.output:
        paths = _counted(executed.output["paths"], "path")
        print(f"Put back {paths}. `melra undo {done.id[:8]}` redoes the changes.")
        for folder in executed.output.get("keptFolders", ()):
            print(shell.visible(f"Kept {folder!r}, which holds what no task recorded."))
    elif done.status == Status.AWAITING_APPROVAL:
        shell.tell(f"The undo needs approval. {_HOW_TO_APPROVE}")
    elif done.advice:
        code = done.error or done.policy_decision.reason
        shell.complain(MelraError(code, done.advice.cause, done.advice.fix))
    else:
        shell.tell(f"The undo is {done.status}. `melra inspect {done.id[:8]}` shows it.")
    return exit_code(executed)


async def _undo(task: str | None, since: str | None, until: str | None, yes: bool) -> Executed | None:
    async with opening.existing_store() as store:
        chosen = await spans.choose(store, task, since, until)
        opening.require_here(store, chosen.site)
    spans.warn_of_gaps(chosen)
    operation = {"kind": "history", "action": "undo", **chosen.fields}
    async with open_kernel(opening.settings(chosen.workspace)) as kernel:
        caller = Caller(chosen.owner)
        planned, _ = await kernel.plan(parse_request({"goal": "melra undo", "operation": operation}), caller)
        if planned.status not in PENDING:
            return Executed(planned)
        if not yes and shell.can_ask():
            _list_paths(chosen)
            if not shell.confirm("Take these changes back?"):
                await kernel.cancel(planned.id, caller)
                return None
            # That answers for the plan alone. A held change is asked about with its diff.
            if planned.status == Status.AWAITING_APPROVAL:
                operator = Operator(kernel.store, opening.operator_name())
                await operator.approve(await operator.question(planned.id))
        return await run_asking(kernel, planned, agreed=yes)


def _list_paths(chosen: spans.Chosen) -> None:
    span = chosen.span
    # Git's objects stay, and neither its other files nor anything else may bury what is protected.
    changes = [change for change in span.net_changes if not folder_above(change.path, "objects")]
    protected = set(span.change_set.protected)
    changes.sort(key=lambda change: (change.path not in protected, in_git_folder(change.path)))
    for path, before, after in changes[:_LISTED_PATHS]:
        action = "remove " if before is None else "restore" if after is None else "revert "
        shell.tell(shell.visible(f"  {action} {printable(span.change_set.shown(path))}", keep=""))
    if len(changes) > _LISTED_PATHS:
        shell.tell(f"  and {len(changes) - _LISTED_PATHS} more, which `melra diff` shows")
    paths, tasks = _counted(len(changes), "path"), _counted(len(span.task_ids), "task")
    shell.tell(f"{paths}, from {tasks}, in {chosen.workspace}.")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
