"""`melra tasks`"""

import difflib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from melra.cli import shell, tables
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.states import Status
from melra.contract.subjects import subject
from melra.store.home import find_home
from melra.store.overview import open_overview
from melra.store.sharing import place

_MAX_LIMIT = 500


def tasks(*, limit: int = 20, status: str | None = None, workspace: Path | None = None) -> None:
    """List the latest tasks, newest first.

    Parameters
    ----------
    limit
        How many, up to 500.
    status
        Only those with this status, such as awaiting_approval.
    workspace
        Only those of this workspace; `.` is the current folder.
    """
    check_filters(limit, status, list(map(str, Status)))
    with open_overview(find_home(os.environ), os.environ) as overview:
        found = overview.latest(limit, status, os.path.realpath(workspace) if workspace else None)
    if not shell.for_a_person():
        shell.print_json({"tasks": found})
    elif not found:
        print("No tasks.")
    else:
        print_latest(found, "TASK", ["EFFECT", "ON"], lambda task: [task["capability"], subject(task)])


def print_latest(
    found: Sequence[JsonObject], noun: str, titles: Sequence[str], cells: Callable[[JsonObject], list[str]]
) -> None:
    """Tasks or runs. `titles` and `cells` are the columns after those that both have."""
    several = len({(each.get("site"), each["workspace"]) for each in found}) > 1
    tables.print_table(
        [noun, "WHEN", "STATUS", *["WORKSPACE"] * several, *titles],
        (
            [
                *(each["id"][:8], tables.age(each["createdAt"]), each["status"]),
                *[place(each.get("site"), os.path.basename(each["workspace"])[:24])] * several,
                *cells(each),
            ]
            for each in found
        ),
        status=2,
    )


def check_filters(limit: int, status: str | None, statuses: Sequence[str]) -> None:
    if not 1 <= limit <= _MAX_LIMIT:
        raise MelraError("usage", f"--limit is {limit}.", f"Choose from 1 to {_MAX_LIMIT}.")
    if status is not None and status not in statuses:
        near = difflib.get_close_matches(status.lower(), statuses, 1, 0.5)
        fix = f"The nearest is {near[0]}." if near else f"Use one of: {', '.join(statuses)}."
        raise MelraError("usage", f"{status!r} is not a status.", fix)
