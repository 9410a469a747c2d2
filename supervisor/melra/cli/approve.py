"""`melra approve`"""

from datetime import timedelta
from typing import Annotated

import trio
from cyclopts import Parameter

from melra.cli import inbox, opening, shell, standing
from melra.cli.questions import ask
from melra.contract.errors import MelraError
from melra.contract.times import span
from melra.kernel.approvals import CHANGED_SINCE_SHOWN
from melra.kernel.operator import Lasting, Operator, Question

_USUAL_DURATION, _MAX_DURATION = timedelta(days=1), timedelta(days=30)
_MAX_TIMES = 1_000_000


def approve(
    task: str | None = None,
    /,
    *,
    yes: bool = False,
    deny: bool = False,
    digest: str | None = None,
    duration: Annotated[str | None, Parameter(name="--for")] = None,
    times: int | None = None,
    target: str | None = None,
    show_standing: Annotated[bool, Parameter(name="--list")] = False,
    revoke: str | None = None,
) -> int:
    """Show a waiting task, and record a decision on it. This never runs the task.

    With no task it is the inbox of every workspace and agent, and stays open for more.

    Parameters
    ----------
    task
        Its id, or the start of it.
    yes
        Approve without asking.
    deny
        Refuse it, which cancels the task.
    digest
        Decide only on what was printed off a terminal with this `shownDigest`.
    duration
        Also approve the same agent's tasks like this one, for a span such as 30m.
    times
        The same, for this many tasks in all. It ends after a day, unless --for is given.
    target
        Widen that to a glob, such as `src/*`, or `command:npm` for any arguments.
    show_standing
        List the standing approvals.
    revoke
        End the standing approval with this id, or `all`.
    """
    lasting = _lasting(duration, times, target)
    if deny and (yes or lasting):
        raise MelraError("usage", "--deny contradicts --yes, --for and --times.", "Pass one of them.")
    if task is None and (yes or deny or digest or lasting):
        raise MelraError("usage", "A decision needs its task.", "Name it. `melra approve` lists them.")
    if sum(map(bool, (task is not None, show_standing, revoke is not None))) > 1:
        raise MelraError("usage", "A task, --list and --revoke are three requests.", "Make one at a time.")
    if task is not None:
        return trio.run(_decide, task, yes, deny, digest, lasting)
    if show_standing or revoke is not None:
        return trio.run(standing.list_or_revoke, revoke)
    return trio.run(inbox.attend)


def _lasting(duration: str | None, times: int | None, target: str | None) -> Lasting | None:
    if duration is None and times is None:
        if target is not None:
            raise MelraError("usage", "--target widens a standing approval.", "Add --for or --times.")
        return None
    length = _USUAL_DURATION if duration is None else span(duration)
    if not length or length > _MAX_DURATION:
        raise MelraError("usage", f"--for is {duration!r}.", "Write a span such as 30m or 8h, up to 30d.")
    if times is not None and not 1 <= times <= _MAX_TIMES:
        raise MelraError("usage", f"--times is {times}.", f"Choose from 1 to {_MAX_TIMES:,}.")
    return Lasting(length, times, target)


async def _decide(id_prefix: str, yes: bool, deny: bool, digest: str | None, lasting: Lasting | None) -> int:
    async with opening.existing_store() as store:
        operator = Operator(store, opening.operator_name())
        question = await operator.question(id_prefix, to_deny=deny)
        if digest not in (None, question.shown_digest):
            raise MelraError.of(CHANGED_SINCE_SHOWN)
        if deny:
            shell.print_json({"task": (await operator.deny(question)).present(with_phrase=False)})
            return 0
        # Nobody should be asked what their answer cannot decide.
        inbox.require_mode_of(question.task, store.site)
        await operator.require_unexpired(question)
        if lasting:
            await operator.require_standable(question, lasting)
        if not yes and not shell.can_ask():
            _print_for_a_program(question)
            return 3
        if not yes and not ask(question, standing.in_words(question, lasting) if lasting else ""):
            shell.tell("Nothing was recorded; the task still waits. --deny refuses it.")
            return 1
        seen = not yes or digest is not None
        shell.print_json({"decision": await operator.approve(question, lasting, seen=seen)})
        return 0


def _print_for_a_program(question: Question) -> None:
    shown = {
        "taskId": question.task.id,
        "renderDigest": question.render_digest,
        "shownDigest": question.shown_digest,
        "contract": question.contract,
    }
    diff = {} if question.diff is None else {"diff": question.diff}
    shell.print_json({**shown, **diff, "next": "Run this on a terminal, or add --yes or --deny."})
