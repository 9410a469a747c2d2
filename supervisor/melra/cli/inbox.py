"""The operator's inbox: what every agent waits for."""

import os
from datetime import timedelta

import trio

from melra.cli import opening, questions, shell
from melra.cli.standing import in_words
from melra.cli.workflows.answering import open_questions, present_question
from melra.contract.errors import MelraError
from melra.contract.task import Task
from melra.kernel.operator import Lasting, Operator, Question
from melra.kernel.settings import home_policy, strictest_mode
from melra.store.database import StoreUnavailable
from melra.store.home import find_home
from melra.store.membership import has_store
from melra.workflows.operator import WorkflowOperator

_LOOK_SECONDS = 0.3
# Finding the questions of workflows unseals every waiting run.
_QUESTIONS_SECONDS = 3
# One agent's diff must not keep the others waiting.
_MAX_HELD_BYTES = 2 << 20
# A second Enter, meant for the last question, must not answer the next.
_READING_SECONDS = 0.3
_RULE_COLUMNS = 60
_FOR_A_WHILE = Lasting(timedelta(minutes=30), None, None)


def require_mode_of(task: Task, site: str | None) -> None:
    """A jail sets enforced mode itself, so its operator has no setting to carry to another terminal."""
    needs_it = task.mode == "enforced" and task.boundary != "jail"
    if needs_it and _own_mode(task, site) != "enforced":
        raise MelraError(
            "approval_needs_enforced_mode",
            "The task is an enforced supervisor's, and this command is in developer mode.",
            "Run `melra --mode enforced approve`, or set `mode` in the policy.",
        )


def _own_mode(task: Task, site: str | None) -> str:
    if task.site == site:
        return opening.settings(task.workspace).mode
    return strictest_mode([shell.flags.mode, os.environ.get("MELRA_MODE"), home_policy(os.environ)[0].mode])


async def attend() -> int:
    home = find_home(os.environ)
    if not (shell.can_ask() and shell.for_a_person()):
        waiting = await _waiting() if has_store(home, os.environ) else []
        asked = list(map(present_question, await open_questions()))
        shown = {"tasks": [task.present(with_phrase=False) for task in waiting]}
        shell.print_json(shown | ({"questions": asked} if asked else {}))
        return 0
    shell.tell("This is the inbox of every agent. Ctrl-C ends it.")
    while not has_store(home, os.environ):  # noqa: ASYNC110  # Another process makes it.
        await trio.sleep(_LOOK_SECONDS)
    async with opening.existing_store() as store:
        name = opening.operator_name()
        await _ask_until_quit(Operator(store, name), WorkflowOperator(store, name))
    return 0


async def _waiting() -> list[Task]:
    async with opening.existing_store() as store:
        return await Operator(store, opening.operator_name()).inbox()


async def _ask_until_quit(operator: Operator, workflows: WorkflowOperator) -> None:
    passed: set[str] = set()
    told: set[tuple[str, str]] = set()
    turns: dict[tuple[str | None, str, str], float] = {}
    is_idle, is_cut_off, next_look = False, False, trio.current_time()
    while True:
        try:
            if trio.current_time() >= next_look:
                await _point_to_questions(workflows, told)
                next_look = trio.current_time() + _QUESTIONS_SECONDS
            waiting = [each for each in await operator.inbox() if _challenge_of(each) not in passed]
            is_cut_off = False
        except StoreUnavailable as error:
            if not is_cut_off:
                shell.complain(error)
            waiting, is_cut_off = [], True
        if not waiting:
            if not is_idle:
                shell.tell("Waiting for the next task.")
            is_idle = True
            await trio.sleep(_LOOK_SECONDS)
            continue
        # Agents take turns, so that one with many tasks does not bury another's.
        task, is_idle = (
            min(waiting, key=lambda each: turns.get((each.site, each.workspace, each.owner), 0)),
            False,
        )
        turns[task.site, task.workspace, task.owner] = trio.current_time()
        passed.add(_challenge_of(task))
        try:
            if not await _ask_about(operator, task, len(waiting) - 1):
                return
        except MelraError as error:
            shell.tell(f"Task {task.id[:8]} was not decided.")
            shell.complain(error)


async def _point_to_questions(workflows: WorkflowOperator, told: set[tuple[str, str]]) -> None:
    """Without their prompts: here an agent's words could pass for a question of ours."""
    for run, node_id, _, _ in await workflows.questions():
        if (run.id, node_id) not in told:
            told.add((run.id, node_id))
            shell.tell(f"Workflow {run.id[:8]} waits for input. `melra workflow answer` shows the question.")


def _challenge_of(task: Task) -> str:
    return task.approval.approval_id if task.approval else task.id


async def _ask_about(operator: Operator, task: Task, others: int) -> bool:
    """False if the person has had enough."""
    require_mode_of(task, operator.site)
    if task.hold and await operator.held_bytes(task) > _MAX_HELD_BYTES:
        shell.tell(f"Its changes are too large to show here. `melra approve {task.id[:8]}` shows them.")
        return True
    question = await operator.question(task.id)
    shell.tell("\n" + f" Task {task.id[:8]} ".center(_RULE_COLUMNS, "="))
    questions.show(question)
    await trio.sleep(_READING_SECONDS)
    answer = _choice(question, others)
    if answer == "quit":
        return False
    if answer == "yes":
        await operator.approve(question)
        shell.tell("Approved.")
    elif answer == "always":
        standing = (await operator.approve(question, _FOR_A_WHILE))["standing"]
        shell.tell(f"Approved, and it stands. `melra approve --revoke {standing['id'][:8]}` ends that.")
    elif answer == "no":
        await operator.deny(question)
        shell.tell("Denied.")
    else:
        shell.tell(f"Skipped. `melra approve {task.id[:8]}` shows it again.")
    return True


def _choice(question: Question, others: int) -> str:
    """A slip of the finger decides nothing, and does not lose the question."""
    choices = ["yes", "no", *([] if question.task.hold else ["always"]), "skip", "quit"]
    if "always" in choices:
        shell.tell(f"\n`always` also approves, {in_words(question, _FOR_A_WHILE)}.")
    offered = ", ".join(f"[{each[0]}]{each[1:]}" for each in choices)
    queue = f" ({others} more waiting)" if others else ""
    while (answer := shell.answer_to(f"{questions.prompt(question)} {offered}{queue}:")) is not None:
        for each in choices:
            if answer in (each, each[0]):
                return each
    return "quit"
