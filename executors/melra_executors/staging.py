"""Hand a change set to the supervisor, with the content that its journal must keep."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator

from melra_executors.changes import (
    FILE,
    MAX_CHANGES,
    MAX_SET_PATH_CHARS,
    SYMLINK,
    Change,
    Entry,
    ancestors,
    is_folder,
    parent,
    within,
)
from melra_executors.failure import Failure
from melra_executors.job import Job
from melra_executors.pipe import CHUNK_BYTES
from melra_executors.protection import protected_changes
from melra_executors.scratch import may_be_scratch
from melra_executors.tree import Tree

_ROWS_PER_FRAME = 500

NewContent = Callable[[str, Entry], Iterable[bytes]]


def too_large(what: str) -> Failure:
    return Failure(
        "change_set_too_large",
        f"The changes hold {what}, so none of them was applied.",
        "Do the work in smaller steps.",
    )


def bounded(changes: Iterable[Change]) -> list[Change]:
    found, chars = [], 0
    for change in changes:
        found.append(change)
        chars += len(change.path)
        if len(found) > MAX_CHANGES or chars > MAX_SET_PATH_CHARS:
            raise too_large(f"more than {MAX_CHANGES} paths, or {MAX_SET_PATH_CHARS} characters of them")
    return sorted(found, key=lambda change: change.path.split("/"))


def some_of(paths: list[str]) -> str:
    return ", ".join(map(repr, paths[:5])) + (f" and {len(paths) - 5} more" if len(paths) > 5 else "")


def conflict(paths: list[str]) -> Failure:
    return Failure(
        "change_set_conflict",
        f"Someone else changed {some_of(paths)} meanwhile, so nothing was applied.",
        "Look at what is there now, then ask again.",
    )


def stage(
    job: Job,
    changes: list[Change],
    new_content: NewContent,
    rename: tuple[str, str] | None = None,
    also_protected: Iterable[str] = (),
) -> None:
    """What a rename carries from one name to the other is copied into the journal only to be shown."""
    shown = set(also_protected)
    if job.request["protected"] is not None:
        shown.update(protected_changes(job.tree, job.request["protected"], changes, new_content))
    protected = [change.path for change in changes if change.path in shown]

    source, destination = rename or ("", "")
    # A scratch folder may be emptied with no record, so it is no safe place for the only copy.
    if rename and any(
        may_be_scratch(job.setup, folder) for folder in (destination, *ancestors(destination)[:-1])
    ):
        source = ""
    news: dict[str, tuple[str, Entry]] = {}
    olds: dict[str, tuple[str, Entry]] = {}
    for path, before, after in (change for change in changes if not change.keeps_content):
        if after and after.type in (FILE, SYMLINK) and (path in shown or not within(path, destination)):
            news.setdefault(after.sha256, (path, after))
        if before and before.type in (FILE, SYMLINK) and not within(path, source):
            olds.setdefault(before.sha256, (path, before))

    room = job.request["maxJournalBytes"] - sum(entry.size for _, entry in news.values())
    if room < 0:
        raise too_large(f"more than the {job.request['maxJournalBytes']} bytes that the journal takes")
    olds = {sha256: found for sha256, found in olds.items() if sha256 not in news}
    undoable = sum(entry.size for _, entry in olds.values()) <= room
    kept = [(path, entry, new_content(path, entry)) for path, entry in news.values()]
    if undoable:
        kept += [(path, entry, job.tree.content(path, entry.type)) for path, entry in olds.values()]

    pending = bytearray()
    for path, entry, chunks in kept:
        for chunk in _unchanged(path, entry, chunks):
            pending += chunk
            while len(pending) >= CHUNK_BYTES:
                job.pipe.send({"type": "data"}, bytes(pending[:CHUNK_BYTES]))
                del pending[:CHUNK_BYTES]

    lists: dict[str, list[object]] = {
        "changes": list(changes),
        "contents": [(entry.sha256, entry.size) for _, entry, _ in kept],
        "protected": list(protected),
        "times": list(_times_before(job.tree, changes)),
    }
    while any(len(rows) > _ROWS_PER_FRAME for rows in lists.values()):
        job.pipe.send({"type": "rows", **{name: rows[:_ROWS_PER_FRAME] for name, rows in lists.items()}})
        for rows in lists.values():
            del rows[:_ROWS_PER_FRAME]
    job.pipe.send({"type": "staged", "undoable": undoable, **lists}, bytes(pending))


def _times_before(tree: Tree, changes: list[Change]) -> set[int]:
    """By these, recovery knows a path that nothing has touched since, whatever the clock has done."""
    made = {path for path, before, _ in changes if before is None}
    times = set()
    for path, before, _ in changes:
        if status := before and tree.status(path):
            times.add(status.st_ctime_ns)
            if is_folder(before):
                times.add(status.st_mtime_ns)
    for folder in set(map(parent, made)) - made:
        if status := tree.status(folder):
            times.add(status.st_ctime_ns)
    return times


def _unchanged(path: str, entry: Entry, chunks: Iterable[bytes]) -> Iterator[bytes]:
    digest, size = hashlib.sha256(), 0
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
        if size > entry.size:
            break
        yield chunk
    if digest.hexdigest() != entry.sha256:
        raise conflict([path])
