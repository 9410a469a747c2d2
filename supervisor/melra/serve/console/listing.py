"""The list of tasks, and its search."""

import re
from collections.abc import Mapping

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.states import Status
from melra.serve.console.rows import rows
from melra.serve.console.viewer import Viewer
from melra.store.store import Records
from melra.store.task_index import TaskIndex, count
from melra.store.task_terms import label, words_of

PAGE_TASKS = 50
_MAX_QUERY_CHARS = 1000
# Statuses as a person sorts them.
GROUPS = {
    "verified": (Status.VERIFIED_SUCCESS,),
    "active": (Status.PLANNED, Status.RUNNING, Status.VERIFYING),
    "waiting": (Status.AWAITING_APPROVAL, Status.RECOVERY_REQUIRED),
    "failed": (Status.FAILED, Status.PARTIAL, Status.BUDGET_EXHAUSTED),
    "blocked": (Status.POLICY_BLOCKED,),
    "cancelled": (Status.CANCELLED,),
}


def terms_of_group(group: str) -> list[str]:
    return [label("status", status.value) for status in GROUPS[group]]


def task_list(records: Records, viewer: Viewer, query: Mapping[str, str]) -> JsonObject:
    """Newest first. `next` is the `before` of the following page."""
    index = records.tasks.index
    matches = index.among([*_terms(index, query), *viewer.terms])
    page = index.newest(matches, PAGE_TASKS + 1, number_in(query, "before"))
    return {
        "tasks": rows(records, viewer, [task_id for _, task_id in page[:PAGE_TASKS]]),
        "total": count(matches),
        "next": page[PAGE_TASKS - 1][0] if page[PAGE_TASKS:] else None,
    }


def _terms(index: TaskIndex, query: Mapping[str, str]) -> list[list[str]]:
    text, group = query.get("q", ""), query.get("status")
    if len(text) > _MAX_QUERY_CHARS:
        raise _invalid(f"The search is over {_MAX_QUERY_CHARS:,} characters long.", "Use a few words.")
    if group and group not in GROUPS:
        raise _invalid("There is no such status.", f"Use one of: {', '.join(GROUPS)}.")
    # The longest word is likely the rarest, and spares most reading. Signs alone, like `--`, match nothing.
    longest_first = sorted(words_of(text), key=len, reverse=True)
    words = list(map(index.terms_for, longest_first)) or [[]] * bool(text.strip())
    labels = [[label(name, query[name])] for name in ("kind", "owner") if query.get(name)]
    return [*words, *labels, *([terms_of_group(group)] if group else [])]


def number_in(query: Mapping[str, str], name: str) -> int | None:
    if not (given := query.get(name)):
        return None
    if not re.fullmatch(r"[0-9]{1,15}", given):
        raise _invalid(f"`{name}` is not a count.", "Go back to the first page.")
    return int(given)


def _invalid(cause: str, fix: str) -> MelraError:
    return MelraError("query_invalid", cause, fix)
