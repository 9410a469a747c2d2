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
from melra_executors.changes import DIRECTORY, FILE, SYMLINK, Change, Entry, ancestors, is_folder
from melra_executors.failure import destination_exists, os_failure
from melra_executors.job import Job
from melra_executors.staging import bounded, stage
from melra_executors.tree import Tree


def write(job: Job) -> None:
    path, content = job.request["path"], job.blob
    _confine(job, path)
    before = job.tree.entry(path)
    if before and before.type != FILE:
        reasons = {DIRECTORY: errno.EISDIR, SYMLINK: errno.ELOOP}
        raise os_failure(reasons.get(before.type, errno.EINVAL), path)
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
    _confine(job, path)
    if not job.request["recursive"] and job.tree.is_folder(path) and job.tree.names(path):
        raise os_failure(errno.ENOTEMPTY, path)
    _carry_out(job, bounded(Change(name, entry, None) for name, entry in _subtree(job.tree, path)))


def move(job: Job) -> None:
    source, destination = job.request["path"], job.request["destination"]
    _confine(job, source, destination)
    tree = job.tree
    replaced = tree.entry(destination)
    if replaced and (not job.request["overwrite"] or is_folder(replaced) or tree.is_folder(source)):
        raise destination_exists(destination)

    def changes() -> Iterator[Change]:
        yield from _missing_folders(job, destination)
        for path, entry in _subtree(tree, source):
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
            yield content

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


def _subtree(tree: Tree, top: str) -> Iterator[tuple[str, Entry]]:
    with tree.open(top, os.O_PATH | os.O_NOFOLLOW) as fd:
        entry = tree.entry_of(top, os.fstat(fd))
    yield top, entry
    for path, _ in tree.walk(top) if is_folder(entry) else ():
        if below := tree.entry(path):
            yield path, below
