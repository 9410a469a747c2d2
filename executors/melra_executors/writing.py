"""File effects that change the workspace.

Each works out its change set, hands it over, and applies it only when the supervisor has put it
in the journal and says so.
"""

from __future__ import annotations

import errno
import hashlib
import os
from collections.abc import Iterator

from melra_executors.applying import apply_when_told
from melra_executors.changes import DIRECTORY, FILE, SYMLINK, Change, Entry, ancestors, is_folder, parent
from melra_executors.editing import Miss, edited, too_large
from melra_executors.failure import Failure, destination_exists, os_failure
from melra_executors.hiding import Hiding
from melra_executors.job import Job
from melra_executors.pipe import CHUNK_BYTES
from melra_executors.staging import bounded, conflict, stage
from melra_executors.tree import Tree


def write(job: Job) -> None:
    path = job.request["path"]
    _confine(job, path)
    _replace(job, path, _file_as_expected(job, path), job.blob)


def edit(job: Job) -> None:
    path, limit = job.request["path"], job.request["maxBytes"]
    _confine(job, path)
    before = _file_as_expected(job, path)
    data = job.tree.read(path, limit)
    if data is None:
        raise too_large(repr(path), limit)
    if before is None or hashlib.sha256(data).hexdigest() != before.sha256:
        raise conflict([path])
    try:
        content, replacements = edited(path, data, job.request["edits"], limit, job.pipe.pulse)
    except Miss as miss:
        job.tell(miss.found)
        raise
    job.tell({"replacements": replacements})
    _replace(job, path, before, content)


def _file_as_expected(job: Job, path: str) -> Entry | None:
    before = job.tree.entry(path)
    if before and before.type != FILE:
        reasons = {DIRECTORY: errno.EISDIR, SYMLINK: errno.ELOOP}
        raise os_failure(reasons.get(before.type, errno.EINVAL), path)
    if (expected := job.request.get("expectedSha256")) and not (before and before.sha256 == expected):
        raise Failure(
            "file_sha256_mismatch",
            f"{path!r} {'has changed' if before else 'is gone'} since it had that hash. Nothing was written.",
            "Read it again.",
        )
    return before


def _replace(job: Job, path: str, before: Entry | None, content: bytes) -> None:
    mode = before.mode if before else 0o666 & ~job.setup["umask"]
    after = Entry(FILE, mode, len(content), hashlib.sha256(content).hexdigest())
    _carry_out(job, [*_missing_folders(job, path), Change(path, before, after)], content)


def mkdir(job: Job) -> None:
    path = job.request["path"]
    _confine(job, path)
    if job.tree.is_folder(path):
        _carry_out(job, [])
    elif job.tree.status(path):
        raise os_failure(errno.EEXIST, path)
    else:
        _carry_out(job, [*_missing_folders(job, path), _new_folder(job, path)])


def delete(job: Job) -> None:
    path = job.request["path"]
    hiding = job.hiding(parent(path))
    _confine(job, path)
    if not job.request["recursive"] and job.tree.is_folder(path) and job.tree.names(path):
        raise os_failure(errno.ENOTEMPTY, path)
    _carry_out(job, bounded(Change(name, entry, None) for name, entry in _subtree(job.tree, hiding, path)))


def move(job: Job) -> None:
    source, destination = job.request["path"], job.request["destination"]
    hiding = job.hiding(parent(source))
    _confine(job, source, destination)
    tree = job.tree
    replaced = tree.entry(destination)
    if replaced and (not job.request["overwrite"] or is_folder(replaced) or tree.is_folder(source)):
        raise destination_exists(destination)

    def changes() -> Iterator[Change]:
        yield from _missing_folders(job, destination)
        for path, entry in _subtree(tree, hiding, source):
            yield Change(path, entry, None)
            yield Change(destination + path[len(source) :], replaced, entry)

    moved = bounded(changes())
    ends = [tree.status(source), tree.status(tree.nearest_folder(destination))]
    if len({status.st_dev for status in ends if status}) > 1:
        raise os_failure(errno.EXDEV, destination)
    _carry_out(job, moved, rename=(source, destination))


def _confine(job: Job, *paths: str) -> None:
    # Finding what is protected reads Git's configuration, wherever in the workspace that is.
    job.confine(write=paths, read=[] if job.request["protected"] is None else ["."])


def _carry_out(
    job: Job, changes: list[Change], content: bytes = b"", rename: tuple[str, str] | None = None
) -> None:
    def new_content(path: str, entry: Entry) -> Iterator[bytes]:
        if rename:
            yield from job.tree.content(rename[0] + path[len(rename[1]) :], entry.type)
        else:
            yield from (content[at : at + CHUNK_BYTES] for at in range(0, len(content), CHUNK_BYTES))

    stage(job, changes, new_content, rename)
    apply_when_told(job)


def _new_folder(job: Job, path: str) -> Change:
    return Change(path, None, Entry(DIRECTORY, 0o777 & ~job.setup["umask"]))


def _missing_folders(job: Job, path: str) -> list[Change]:
    missing = []
    for folder in ancestors(path)[:-1]:
        try:
            with job.tree.folder(folder):
                break
        except FileNotFoundError:
            missing.append(_new_folder(job, folder))
    return missing[::-1]


def _subtree(tree: Tree, hiding: Hiding, top: str) -> Iterator[tuple[str, Entry]]:
    with tree.open(top, os.O_PATH | os.O_NOFOLLOW) as fd:
        entry = tree.entry_of(top, os.fstat(fd))
    yield top, entry
    for path, kind in tree.walk(top) if is_folder(entry) else ():
        if hiding.hides(path, folder=kind == DIRECTORY):
            raise Failure(
                "path_holds_hidden",
                f"{top!r} holds the hidden {path!r}, so nothing changed.",
                "Use a command, such as `rm -r` or `mv`, which leaves hidden files where they are.",
            )
        if below := tree.entry(path):
            yield path, below
