"""`melra undo`"""

import trio

from melra.cli import opening, shell, spans
from melra.cli.running import exit_code, run_asking
from melra.contract.errors import MelraError
from melra.contract.request import parse_request
from melra.contract.states import PENDING, Status
from melra.kernel.caller import Caller
from melra.kernel.outcomes import Executed
from melra.kernel.startup import open_kernel
from melra.workspace.history import Span
from melra_executors.changes import same_state
from melra_executors.failure import printable

_LISTED_PATHS = 40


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
        Do not ask, whatever the policy says.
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
        shell.print_json(shown | ({"next": "Run this on a terminal, or add --yes."} if waits else {}))
    elif done.status == Status.VERIFIED_SUCCESS and executed.output:
        print(f"Put back {executed.output['paths']} paths. `melra undo {done.id[:8]}` redoes the changes.")
        for folder in executed.output.get("keptFolders", ()):
            print(shell.visible(f"Kept {folder!r}, which has gained other files."))
    elif done.advice:
        code = done.error or done.policy_decision.reason
        shell.complain(MelraError(code, done.advice.cause, done.advice.fix))
    else:
        shell.tell(f"The undo is {done.status}. `melra inspect {done.id[:8]}` shows it.")
    return exit_code(executed)


async def _undo(task: str | None, since: str | None, until: str | None, yes: bool) -> Executed | None:
    async with opening.existing_store() as store:
        chosen = await spans.choose(store, task, since, until)
    spans.warn_of_gaps(chosen.span)
    operation = {"kind": "history", "action": "undo", **chosen.fields}
    async with open_kernel(opening.settings(chosen.workspace)) as kernel:
        caller = Caller(chosen.owner)
        planned, _ = await kernel.plan(parse_request({"goal": "melra undo", "operation": operation}), caller)
        if planned.status not in PENDING:
            return Executed(planned)
        if not yes and shell.can_ask():
            _list_paths(chosen.span)
            if not (yes := shell.confirm("Take these changes back?")):
                await kernel.cancel(planned.id, caller)
                return None
        return await run_asking(kernel, planned, agreed=yes)


def _list_paths(span: Span) -> None:
    changes = [change for change in span.change_set.changes if not same_state(change.before, change.after)]
    # What is protected must not be lost among the rest.
    protected = set(span.change_set.protected)
    changes.sort(key=lambda change: change.path not in protected)
    for path, before, after in changes[: max(_LISTED_PATHS, len(protected))]:
        action = "remove " if before is None else "restore" if after is None else "revert "
        shell.tell(shell.visible(f"  {action} {printable(span.change_set.shown(path))}", keep=""))
    shell.tell(f"{len(changes)} paths, from {len(span.task_ids)} tasks.")
