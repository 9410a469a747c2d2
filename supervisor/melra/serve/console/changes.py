"""What one task changed, or all tasks in a span of time, a page of files at a time."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.states import Status
from melra.contract.task import Task
from melra.contract.times import moment, stamp
from melra.effects.files.previews import preview
from melra.kernel.kernel import Kernel
from melra.serve.console.files import File, file_diff, files_of, hidden_among, shown_diff
from melra.serve.console.listing import number_in
from melra.serve.console.task import find_task
from melra.serve.console.viewer import Viewer
from melra.store.journal import Row
from melra.workspace.history import joined
from melra.workspace.journal import Journalled, find_set
from melra_executors.failure import printable
from melra_executors.repositories import is_index

PAGE_FILES = 20
MAX_SETS = 10_000
_LISTED_TASKS = 5


async def of_task(kernel: Kernel, viewer: Viewer, task_id: str, query: Mapping[str, str]) -> JsonObject:
    task = await kernel.store.read(lambda records: find_task(records, viewer, task_id))
    row = await kernel.store.read(lambda records: records.journal.row(task.id))
    page = await _page(kernel, [row] if row else [], query)
    # A preview reads the file as it is now, which nobody has allowed the task's owner to do.
    if row is None and task.status == Status.AWAITING_APPROVAL and viewer.is_operator:
        return page | await _proposed(kernel, task)
    return page | {"state": row and row.state}


async def of_span(kernel: Kernel, viewer: Viewer, query: Mapping[str, str]) -> JsonObject:
    since = moment(query.get("since") or "24h")
    until = moment(query["until"]) if query.get("until") else stamp()
    rows = await kernel.store.read(
        lambda records: records.journal.landed_between(viewer.workspace, viewer.owner, since, until)
    )
    if len(rows) > MAX_SETS:
        cause = f"More than {MAX_SETS:,} tasks changed files in that time."
        raise MelraError("change_set_too_large", cause, "Take a shorter span, or use `melra diff --since`.")
    return await _page(kernel, rows, query) | {"since": since, "until": until}


async def _page(kernel: Kernel, rows: Sequence[Row], query: Mapping[str, str]) -> JsonObject:
    sets = await _sets(kernel, rows)
    span = await trio.to_thread.run_sync(joined, sets, [], [])
    files, of_git = await trio.to_thread.run_sync(files_of, span)
    wanted = query.get("path", "").casefold()
    chosen = [file for file in files if wanted in file.change.path.casefold()]
    start = number_in(query, "from") or 0
    page = chosen[start : start + PAGE_FILES]
    hidden = await hidden_among(kernel, [file.change.path for file in page])
    authors, gaps = _authors(sets, page), {gap.path for gap in span.gaps if not is_index(gap.path)}
    return {
        "files": [
            await file_diff(span, file, is_hidden=file.change.path in hidden)
            | {
                "taskIds": authors[file.change.path][-_LISTED_TASKS:],
                "alsoByOthers": file.change.path in gaps,
            }
            for file in page
        ],
        "from": start,
        "pageSize": PAGE_FILES,
        "matching": len(chosen),
        "kinds": Counter(file.kind for file in files),
        "ofGit": of_git,
        "tasks": len(sets),
        "expired": sum(row.state == "expired" for row in rows),
        "wroteDirectly": sum(row.wrote_directly for row in rows),
        "inDoubt": sum(row.state == "applying" for row in rows),
    }


async def _sets(kernel: Kernel, rows: Sequence[Row]) -> list[Journalled]:
    """One at a time, so that effects go on meanwhile."""
    sets = []
    for row in rows:
        if found := await kernel.store.read(partial(find_set, kernel.store, task_id=row.task_id)):
            sets.append(found[1])
        await trio.lowlevel.checkpoint()
    return sets


def _authors(sets: Sequence[Journalled], files: Sequence[File]) -> dict[str, list[str]]:
    paths, authors = {file.change.path for file in files}, defaultdict(list)
    for each in sets:
        for change in each.change_set.changes:
            if change.path in paths:
                authors[change.path].append(each.task_id)
    return authors


async def _proposed(kernel: Kernel, task: Task) -> JsonObject:
    """What `melra approve` would show of a write or an edit."""
    plan = await kernel.plan_of(task)
    if (foreseen := await trio.to_thread.run_sync(preview, task.workspace, plan)) is None:
        return {}
    path = plan.effect.footprint.write[0]
    kind = "created" if foreseen.diff.startswith("--- /dev/null\n") else "modified"
    content = {"withheld": "hidden"} if await hidden_among(kernel, [path]) else shown_diff(foreseen.diff)
    file = {"path": printable(path), "kind": kind, **content}
    return {"state": "proposed", "files": [file], "matching": 1, "kinds": {kind: 1}}
