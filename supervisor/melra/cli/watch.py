"""`melra watch`"""

import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from melra.cli import shell, tables
from melra.cli.summaries import subject
from melra.contract.canonical import JsonObject
from melra.contract.states import ACTIVE, PENDING, Status
from melra.store.home import database_path, find_home
from melra.store.overview import Overview, open_overview

_LOOK_SECONDS = 0.2
_OPEN = frozenset(map(str, (*PENDING, *ACTIVE, Status.RECOVERY_REQUIRED)))


def watch(*, workspace: Path | None = None) -> None:
    """Print a line whenever a task appears or changes its status, until interrupted.

    Parameters
    ----------
    workspace
        Only those of this workspace; `.` is the current folder.
    """
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    home, only = find_home(os.environ), workspace and os.path.realpath(workspace)
    had_store = database_path(home).exists()
    if not had_store:
        shell.tell(f"Waiting for a first task in {home}.")
    while not database_path(home).exists():
        time.sleep(_LOOK_SECONDS)
    with open_overview(home) as overview:
        place, known = (overview.end(), overview.statuses_in(_OPEN)) if had_store else (0, {})
        shell.tell("Watching. Ctrl-C ends it.")
        for task, previous in _changes(overview, place, known):
            if only in (None, task["workspace"]):
                print(_line(task, previous), flush=True)


def _changes(
    overview: Overview, place: int, known: dict[str, str]
) -> Iterator[tuple[JsonObject, str | None]]:
    """A status that lasts less than one look may go unseen. The last one never does."""
    while True:
        now = overview.statuses_in(_OPEN)
        moved = [task_id for task_id, status in known.items() if now.get(task_id) != status]
        new = overview.after(place)
        # Pruning can free the highest places for use again.
        place = new[-1][0] if new else min(place, overview.end())
        for task in (*map(overview.task, moved), *(task for _, task in new)):
            if task and (previous := known.get(task["id"])) != task["status"]:
                known[task["id"]] = task["status"]
                yield task, previous
        known = {task_id: status for task_id, status in known.items() if status in _OPEN}
        time.sleep(0 if new else _LOOK_SECONDS)


def _line(task: JsonObject, previous: str | None) -> str:
    if shell.for_a_person():
        at = datetime.fromisoformat(task["updatedAt"]).astimezone().strftime("%H:%M:%S")
        what = shell.visible(f"{task['capability']:<15}  {subject(task)[:200]}", keep="")
        return f"{at}  {task['id'][:8]}  {tables.tinted(task['status'].ljust(17))}  {what}"
    event = {
        "type": "task",
        "at": task["updatedAt"],
        "id": task["id"],
        "status": task["status"],
        **({"previous": previous} if previous else {}),
        "operation": task["capability"],
        "target": task["target"],
        "workspace": task["workspace"],
        **{name: task["policyDecision"][name] for name in ("effect", "risk")},
    }
    return json.dumps(event)
