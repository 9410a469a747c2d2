"""A task as a line of a list."""

import re
import shlex
from contextlib import suppress

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.states import Status
from melra.contract.subjects import subject
from melra.contract.task import Task
from melra.contract.times import stamp
from melra.kernel.approvals import is_cleared
from melra.serve.console.viewer import Viewer
from melra.store.store import Records
from melra.store.task_terms import goal_of

_MAX_CHARS = 240
# Between double quotes.
_SPECIAL = re.compile(r'["$`]|\\(?=["$`\\\n]|\Z)')


def rows(records: Records, viewer: Viewer, task_ids: list[str]) -> list[JsonObject]:
    """The index is not trusted to say whose a task is."""
    shown = []
    for task_id in task_ids:
        try:
            task = records.tasks.find(task_id)
        except MelraError as error:
            shown += [{"id": task_id, "status": "damaged", "subject": error.cause}] * viewer.is_operator
        else:
            shown += [row(records, task)] if task and viewer.sees(task) else []
    return shown


def row(records: Records, task: Task, max_chars: int = _MAX_CHARS) -> JsonObject:
    goal = None
    with suppress(MelraError):
        goal = goal_of(records.tasks.request(task.id, task.owner, task.workspace))
    return {
        "id": task.id,
        "status": task.status.value,
        "capability": task.capability,
        "owner": task.owner,
        "createdAt": task.created_at,
        "subject": cut(subject({"request": task.request, "target": task.target}, _quoted), max_chars),
        "goal": goal and cut(goal, max_chars),
        **_waiting(records, task),
    }


def cut(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"{text[:max_chars]}…"


def _quoted(word: str) -> str:
    """As a shell would take it, without the thicket that `shlex` makes of an apostrophe."""
    return '"{}"'.format(_SPECIAL.sub(r"\\\g<0>", word)) if "'" in word else shlex.quote(word)


def _waiting(records: Records, task: Task) -> JsonObject:
    """What a person can do about it. The console itself does nothing."""
    short = task.id[:8]
    if task.status == Status.RECOVERY_REQUIRED:
        return {"commands": [f"melra resolve {short} --applied", f"melra resolve {short} --not-applied"]}
    if task.status != Status.AWAITING_APPROVAL or task.approval is None:
        return {}
    # A decision that was forged must not hide the task, nor the rest of its list.
    with suppress(MelraError):
        if is_cleared(records, task):
            return {"waiting": "approved"}
    if task.approval.expires_at <= stamp():
        return {"waiting": "expired"}
    approve = "melra --mode enforced approve" if task.mode == "enforced" else "melra approve"
    return {"expiresAt": task.approval.expires_at, "commands": [f"{approve} {short}"]}
