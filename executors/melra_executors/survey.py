"""Know where the hidden files are, without walking the workspace before every command.

This is the one executor that stays. It walks once, and from then on looks again only at the folders
that inotify names. The kernel queues an event before the change that causes it returns, so an answer
is as fresh as a walk. Where inotify cannot be relied on, every answer is a walk.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from melra_executors import gitindex
from melra_executors.changes import DIRECTORY, ancestors, child, name_of, parent, within
from melra_executors.failure import Failure
from melra_executors.hiding import IGNORE_FILE, Hiding
from melra_executors.job import Job
from melra_executors.repositories import as_tracked, index_content, repository_of
from melra_executors.scratch import Scratch, may_be_scratch, named_as_scratch
from melra_executors.shielding import is_under
from melra_executors.tree import ABSENT, checked_length, outermost
from melra_executors.watching import Watcher

MAX_HIDDEN = 20_000


class _Folder(NamedTuple):
    below: list[str]
    hidden: list[str]
    scratch: list[str]


def survey(job: Job) -> None:
    job.confine(read=["."], past_permissions=True)
    known, request = _Survey(job), job.request
    while True:
        hidden = known.hidden()
        if len(hidden) > MAX_HIDDEN:
            raise Failure(
                "hidden_paths_too_many",
                f"More than {MAX_HIDDEN} paths are hidden one by one, so nothing ran.",
                "Hide their folders instead.",
            )
        scratch = [] if request["scratch"] is None else known.scratch(hidden, request["scratch"])
        indexes = known.indexes(hidden)
        tracked = known.tracked(hidden, indexes) if request["tracked"] else []
        job.tell({"hidden": hidden, "indexes": indexes, "scratch": scratch, "tracked": tracked})
        request, _ = job.pipe.receive()
        known.refresh()


class _Survey:
    def __init__(self, job: Job) -> None:
        self._tree = job.tree
        self._setup = job.setup
        self._tracking: dict[str, tuple[object, bool]] = {}
        self._start()

    def _start(self) -> None:
        self._hiding = Hiding(self._tree, self._setup["hidden"])
        self._watcher = Watcher(self._setup["root"])
        self._folders: dict[str, _Folder] = {}
        # The few folders that have something to report.
        self._notable: dict[str, _Folder] = {}
        self._scan(["."])

    def refresh(self) -> None:
        changes = self._watcher.changes()
        if changes is None or self._rules_changed(changes):
            self._watcher.close()
            self._start()
            return
        for folder, name, is_folder in changes:
            if is_folder:
                self._forget(child(folder, name))
        self._scan([folder for folder in {folder for folder, _, _ in changes} if folder in self._folders])

    def _rules_changed(self, changes: list[tuple[str, str, bool]]) -> bool:
        return any(name == IGNORE_FILE for _, name, _ in changes) or self._hiding.is_outdated()

    def _forget(self, top: str) -> None:
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            self._watcher.remove(folder)
            self._notable.pop(folder, None)
            self._hiding.forget(folder)
            if found := self._folders.pop(folder, None):
                waiting += found.below

    def _scan(self, waiting: list[str]) -> None:
        while waiting:
            folder = waiting.pop()
            self._watcher.add(folder)
            found = self._folders[folder] = self._look(folder)
            if found.hidden or found.scratch:
                self._notable[folder] = found
            else:
                self._notable.pop(folder, None)
            waiting += [below for below in found.below if below not in self._folders]

    def _look(self, folder: str) -> _Folder:
        found = _Folder([], [], [])
        try:
            if self._is_passed_over(folder):
                return found
            names = self._tree.names(folder)
        except OSError as error:
            # What cannot be listed may hold anything.
            return found if error.errno in ABSENT else _Folder([], [folder], [])
        has_rules = self._hiding.has_rules_for(folder)
        for name, kind in names:
            if has_rules and self._hiding.hides(child(folder, name), folder=kind == DIRECTORY):
                found.hidden.append(child(folder, name))
            elif kind == DIRECTORY and name != ".git":
                path = checked_length(child(folder, name))
                if may_be_scratch(self._setup, path):
                    found.scratch.append(path)
                found.below.append(path)
        return found

    def _is_passed_over(self, folder: str) -> bool:
        """What tools fetch is vast, and full of names like `*.pem`. It takes a rule that is meant for it."""
        return (
            folder != "."
            and named_as_scratch(self._setup, folder)
            and not self._hiding.mentions(name_of(folder))
            and not self._tree.status(child(folder, IGNORE_FILE))
        )

    def hidden(self) -> list[str]:
        return sorted(path for folder in self._notable.values() for path in folder.hidden)

    def scratch(self, hidden: list[str], to_be_made: list[str]) -> list[str]:
        scratch = Scratch(self._tree, self._setup, hidden)
        found = [path for each in self._notable.values() for path in each.scratch]
        found += [
            path for path in to_be_made if self._tree.is_folder(parent(path)) and not self._tree.status(path)
        ]
        scratch.expect(found)
        return outermost(path for path in found if path in scratch)

    def indexes(self, hidden: list[str]) -> list[tuple[str, str]]:
        """The working tree and the index of each repository that tracks something hidden."""
        by_repository: dict[tuple[str, str], set[bytes]] = {}
        for path in hidden:
            if repository := repository_of(self._tree, path):
                by_repository.setdefault(repository, set()).add(as_tracked(repository[0], path))
        return [
            repository for repository, paths in by_repository.items() if self._tracks(repository[1], paths)
        ]

    def tracked(self, hidden: list[str], indexes: list[tuple[str, str]]) -> list[str]:
        found = []
        for top, index in indexes:
            parsed = gitindex.parse(index_content(self._tree, index))
            names = {os.fsdecode(entry.path) for entry in parsed.entries} if parsed else set()
            names |= {folder for name in names for folder in ancestors(name)}
            found += [
                path for path in hidden if within(path, top) and os.fsdecode(as_tracked(top, path)) in names
            ]
        return found

    def _tracks(self, index: str, paths: set[bytes]) -> bool:
        status = self._tree.status(index)
        state = (status and (status.st_ino, status.st_ctime_ns, status.st_size), paths)
        if self._tracking.get(index, (None,))[0] != state:
            data, tracks = index_content(self._tree, index), False
            if b"link" in data or any(gitindex.may_track(data, path) for path in paths):
                parsed = gitindex.parse(data)
                tracks = parsed is not None and (
                    parsed.is_split or any(is_under(entry.path, paths) for entry in parsed.entries)
                )
            self._tracking[index] = state, tracks
        return self._tracking[index][1]
