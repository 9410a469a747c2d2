"""Execute a task, getting it approved on the way if there is someone to ask or to wait for."""

import trio

from melra.contract.errors import MelraError
from melra.contract.states import PENDING, Status
from melra.contract.task import Task
from melra.contract.times import stamp
from melra.kernel.approvals import DENIED, UNANSWERED
from melra.kernel.operator import Operator
from melra.kernel.outcomes import Executed
from melra.serve.eliciting import Eliciting, Reply
from melra.serve.tool import Session

# The operator got there first.
_DECIDED_ELSEWHERE = ("approval_already_decided", "task_not_awaiting_approval:")


async def see_through(
    session: Session, task: Task, wait_seconds: float, *, patient: bool, insists: bool = False
) -> Executed:
    """A task can need approval twice: to run, and then for protected changes.

    A `patient` call waits for the operator. One that `insists` is refused if no approval comes, and any
    other gets the task back as it is.
    """
    kernel, caller, deadline = session.kernel, session.caller, trio.current_time() + wait_seconds
    reply, waits = session.reply, patient and task.mode == "enforced"
    # What the caller is told if it goes no further.
    so_far = await kernel.status(task.id, caller) if reply else None if insists else Executed(task)

    def left() -> float:
        return max(0, deadline - trio.current_time())

    if waits and task.error == DENIED.code:
        return await kernel.status(task.id, caller)
    while True:
        unanswered = await kernel.needs_a_person(task)
        if reply or (unanswered and (waits or session.eliciting)):
            if session.eliciting:
                await _elicit(session, session.eliciting, task, reply, left())
            task, reply = await kernel.await_decision(task.id, caller, left() if waits else 0), None
            if task.status not in PENDING:
                return await kernel.status(task.id, caller, left())
            unanswered = await kernel.needs_a_person(task)
        if unanswered and so_far and (task.hold or not insists):
            return so_far
        try:
            so_far = await kernel.execute(task.id, caller, None, left())
        except MelraError as error:
            # Another task may have just taken the last use of the standing approval that covered this one.
            if error.code in UNANSWERED and not unanswered and await kernel.needs_a_person(task):
                continue
            raise
        if (task := so_far.task).status != Status.AWAITING_APPROVAL:
            return so_far
        insists = False


async def _elicit(
    session: Session, client: Eliciting, task: Task, reply: Reply | None, seconds: float
) -> None:
    operator = Operator(session.kernel.store, client.approver, "elicitation")
    try:
        is_open = task.approval is not None and task.approval.expires_at > stamp()
        if reply is None and seconds and is_open and task.mode == "developer":
            reply = await client.ask(await operator.question(task.id), seconds)
        if reply and reply.agreed is not None:
            await (operator.approve if reply.agreed else operator.deny)(reply.question)
    except MelraError as error:
        if not error.code.startswith(_DECIDED_ELSEWHERE):
            raise
