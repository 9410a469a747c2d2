"""`melra watch`"""

import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import get_args

from melra.cli import shell, tables
from melra.contract.canonical import JsonObject
from melra.contract.states import ACTIVE, PENDING, Status
from melra.contract.subjects import subject
from melra.contract.workflow_run import FINISHED, RunStatus
from melra.store.database import StoreUnavailable
from melra.store.home import find_home
from melra.store.overview import Overview, open_overview
from melra.store.run_overview import RunOverview

_LOOK_SECONDS = 0.2
_OPEN_TASKS = frozenset(map(str, (*PENDING, *ACTIVE, Status.RECOVERY_REQUIRED)))
_OPEN_RUNS = frozenset(get_args(RunStatus)).difference(FINISHED)


def watch(*, workspace: Path | None = None) -> None:
    """Print a line whenever a task or a workflow appears or changes its status, until interrupted.

    Parameters
    ----------
    workspace
        Only those of this workspace; `.` is the current folder.
    """
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    home, only = find_home(os.environ), workspace and os.path.realpath(workspace)
    had_store = _exists(home)
    if not had_store:
        shell.tell(f"Waiting for a first task in {home}.")
    while not _exists(home):
        time.sleep(_LOOK_SECONDS)
    with open_overview(home, os.environ) as overview:
        watched = (
            (_Watched(overview, _OPEN_TASKS, from_now=had_store), _task_line),
            (_Watched(RunOverview(overview), _OPEN_RUNS, from_now=had_store), _run_line),
        )
        shell.tell("Watching. Ctrl-C ends it.")
        is_cut_off = False
        while True:
            changes = 0
            try:
                for each, line in watched:
                    for record, previous in each.look():
                        changes += 1
                        if not only or (record.get("site"), record["workspace"]) == (overview.site, only):
                            print(line(record, previous), flush=True)
                is_cut_off = False
            except StoreUnavailable as error:
                if not is_cut_off:
                    shell.complain(error)
                is_cut_off = True
            time.sleep(0 if changes else _LOOK_SECONDS)


def _exists(home: Path) -> bool:
    with open_overview(home, os.environ) as overview:
        return overview.exists


class _Watched:
    """A status that lasts less than one look may go unseen. The last one never does."""

    def __init__(self, source: Overview | RunOverview, unfinished: frozenset[str], *, from_now: bool) -> None:
        self._source, self._unfinished = source, unfinished
        self._place, self._known = (source.end(), source.statuses_in(unfinished)) if from_now else (0, {})

    def look(self) -> Iterator[tuple[JsonObject, str | None]]:
        """What has appeared or changed, each with its previous status."""
        source, known = self._source, self._known
        now = source.statuses_in(self._unfinished)
        moved = [each for each, status in known.items() if now.get(each) != status]
        found = list(map(source.find, moved))
        new = source.after(self._place)
        # Pruning can free the highest places for use again.
        self._place = new[-1][0] if new else min(self._place, source.end())
        for record in (*found, *(record for _, record in new)):
            if record and (previous := known.get(record["id"])) != record["status"]:
                known[record["id"]] = record["status"]
                yield record, previous
        self._known = {each: status for each, status in known.items() if status in self._unfinished}


def _for_a_person(record: JsonObject, kind: str, about: str) -> str:
    at = datetime.fromisoformat(record["updatedAt"]).astimezone().strftime("%H:%M:%S")
    site = f"{record['site']}  " if "site" in record else ""
    what = shell.visible(f"{site}{kind:<15}  {about[:200]}", keep="")
    return f"{at}  {record['id'][:8]}  {tables.tinted(record['status'].ljust(17))}  {what}"


def _event(kind: str, record: JsonObject, previous: str | None) -> JsonObject:
    event = {"type": kind, "at": record["updatedAt"], "id": record["id"], "status": record["status"]}
    optional = {"previous": previous, "site": record.get("site")}
    return event | {name: value for name, value in optional.items() if value}


def _task_line(task: JsonObject, previous: str | None) -> str:
    if shell.for_a_person():
        return _for_a_person(task, task["capability"], subject(task))
    facts = {
        "operation": task["capability"],
        "target": task["target"],
        "workspace": task["workspace"],
        **{name: task["policyDecision"][name] for name in ("effect", "risk")},
    }
    return json.dumps(_event("task", task, previous) | facts)


def _run_line(run: JsonObject, previous: str | None) -> str:
    if shell.for_a_person():
        return _for_a_person(run, "workflow", run["definitionId"])
    facts = {name: run[name] for name in ("definitionId", "workspace")}
    return json.dumps(_event("workflow", run, previous) | facts)
