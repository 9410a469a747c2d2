"""Work out the change set that takes a span of earlier ones back, without destroying later work."""

from __future__ import annotations

import os
from collections.abc import Iterator

from melra_executors import gitindex
from melra_executors.changes import (
    DIRECTORY,
    OTHER,
    Change,
    Entry,
    ancestors,
    child,
    is_folder,
    name_of,
    same_state,
)
from melra_executors.failure import Failure
from melra_executors.job import Job
from melra_executors.repositories import folder_above, is_index, read_or_nothing
from melra_executors.scratch import Scratch
from melra_executors.staging import bounded, some_of, stage
from melra_executors.tree import outermost

_MAX_KEPT_LISTED = 100
_MAX_PACKED_REFS_BYTES = 256 << 20


def revert(job: Job) -> None:
    """The request has each path's first and last state, and the gaps in which someone else changed it."""
    job.confine(read=["."], past_permissions=True)
    done = [Change.from_row(row) for row in job.request["changes"]]
    reversal = _Reversal(job, done)
    changes = reversal.changes([Change.from_row(row) for row in job.request["gaps"]])
    hiding = job.hiding()
    hidden = [
        path
        for path, *states in changes
        if any(hiding.hidden_part(path, folder=is_folder(state)) for state in states if state)
    ]
    rename = job.request["rename"]
    whole = rename and len(changes) == len(done)
    job.tell({"renames": bool(whole), "kept": outermost(reversal.kept)[:_MAX_KEPT_LISTED]})
    stage(job, changes, reversal.content, tuple(rename) if whole else None, also_protected=hidden)


class _Reversal:
    def __init__(self, job: Job, done: list[Change]) -> None:
        self._job = job
        self._tree = job.tree
        self._done = done
        self._made = {change.path for change in done if change.before is None}
        self._now = {change.path: job.tree.entry(change.path) for change in done}
        self._journalled = set(job.request["journalled"])
        # What was moved is not in the journal, but it is in the workspace under its new name.
        self._in_workspace = {
            now.sha256: (path, now.type) for path, now in self._now.items() if now and now.sha256
        }
        self._wanted: dict[str, Change] = {}
        # Paths that cannot be put back as they were without loss.
        self._edited: set[str] = set()
        self.kept: list[str] = []

    def changes(self, gaps: list[Change]) -> list[Change]:
        between: dict[str, list[Entry | None]] = {}
        for path, left, found in gaps:
            between.setdefault(path, []).extend((left, found))
        for path, first, last in self._done:
            self._consider(path, [first, *between.get(path, ()), last])
        self._spare_objects()
        self._spare_scratch()
        if self._edited:
            raise _later_edits(sorted(self._edited))
        self._provide_folders()
        self._spare_filled_folders()
        return bounded(self._wanted.values())

    def _consider(self, path: str, states: list[Entry | None]) -> None:
        """`states` are in pairs: how tasks found the path, and how they left it for someone else."""
        turns = [pair for pair in zip(states[::2], states[1::2], strict=True) if not self._alike(path, *pair)]
        if not turns:
            return
        first, last, now = turns[0][0], turns[-1][1], self._now[path]
        if same_state(first, last) or (first and first.type == OTHER):
            return
        if same_state(now, first):
            if last and now is None and self._was_packed(path, last):
                self._edited.add(path)
            return
        for (_, left), found in zip(turns, [*(start for start, _ in turns[1:]), now], strict=True):
            # The mode of a folder that is to go is nobody's work.
            goes = is_folder(left) and is_folder(found) and not is_folder(first)
            if not (goes or self._alike(path, left, found) or self._alike(path, first, found)):
                self._edited.add(path)
        if first and first.sha256 and not self._has(first):
            self._edited.add(path)
        # The time is now and not then, or build tools would take their output for current.
        self._wanted[path] = Change(path, now, first and first._replace(mtime_ns=0))

    def _alike(self, path: str, one: Entry | None, other: Entry | None) -> bool:
        if same_state(one, other):
            return True
        # `git status` writes the index again, with nothing staged.
        if not (one and other and is_index(path) and self._has(one) and self._has(other)):
            return False
        return gitindex.same_staging(*(b"".join(self.content(path, entry)) for entry in (one, other)))

    def _was_packed(self, path: str, last: Entry) -> bool:
        """`git gc` takes a branch's file away, which looks as if the branch had been taken back."""
        if (git := folder_above(path, "refs")) is None or last.sha256 not in self._journalled:
            return False
        line = b"%s %s\n" % (b"".join(self.content(path, last)).strip(), os.fsencode(path[len(git) + 1 :]))
        return line in read_or_nothing(self._tree, child(git, "packed-refs"), _MAX_PACKED_REFS_BYTES)

    def _spare_objects(self) -> None:
        """A later commit may be made of an earlier one's objects, so they go only with their repository."""
        gone = {path for path, change in self._wanted.items() if change.after is None}
        for path in list(self._wanted):
            git = folder_above(path, "objects")
            if git and (path in self._edited or (path in gone and git not in gone)):
                del self._wanted[path]
                self._edited.discard(path)

    def _spare_scratch(self) -> None:
        """Tools fill these unrecorded. One that is not as tasks left it stays whole, and blocks nothing."""
        homeless = [
            path
            for path, change in self._wanted.items()
            if change.after and not self._made.isdisjoint(ancestors(path))
        ]
        suspects = {each for path in (*self._edited, *homeless) for each in ancestors(path)[:-1]}
        suspects.update(
            p for p in (*self._edited, *homeless) if p in self._wanted and self._stays_a_folder(p)
        )
        scratch = Scratch(self._tree, self._job.setup, [])
        spared = {folder for folder in suspects if folder in scratch}
        left = {p: change for p, change in self._wanted.items() if spared.isdisjoint((p, *ancestors(p)))}
        # With nothing else to take back, a refusal says more than silence.
        if left or not self._edited:
            self._edited -= self._wanted.keys() - left.keys()
            self._wanted = left
            self.kept += filter(self._tree.is_folder, spared)

    def _stays_a_folder(self, path: str) -> bool:
        return all(state is None or is_folder(state) for state in self._wanted[path][1:])

    def _provide_folders(self) -> None:
        """What someone else put in a task's new folder comes back, and so that folder must be there."""
        restored = (path for path, change in self._wanted.items() if change.after)
        for folder in sorted({folder for path in restored for folder in ancestors(path)[:-1]}):
            change, there = self._wanted.get(folder), self._tree.is_folder(folder)
            if is_folder(change.after) if change else there:
                continue
            if folder not in self._made or (self._now[folder] and not there):
                raise _later_edits([folder])
            if there:
                del self._wanted[folder]
            else:
                mode = 0o777 & ~self._job.setup["umask"]
                self._wanted[folder] = Change(folder, None, Entry(DIRECTORY, mode))
            self.kept.append(folder)

    def _spare_filled_folders(self) -> None:
        gone = {path for path, change in self._wanted.items() if change.after is None}
        for path, now, first in sorted(self._wanted.values(), reverse=True):
            held = self._tree.names(path) if is_folder(now) and not is_folder(first) else ()
            if gained := {name for name, _ in held if child(path, name) not in gone}:
                # A repository that has been worked in is no use without the files that `git init` made.
                if first or (name_of(path) == ".git" and gained != {"objects"}):
                    raise _later_edits([path])
                gone.remove(path)
                del self._wanted[path]
                self.kept.append(path)

    def _has(self, entry: Entry) -> bool:
        return entry.sha256 in self._journalled or entry.sha256 in self._in_workspace

    def content(self, _path: str, entry: Entry) -> Iterator[bytes]:
        if entry.sha256 not in self._journalled:
            yield from self._tree.content(*self._in_workspace[entry.sha256])
            return
        offset = 0
        while offset < entry.size:
            self._job.pipe.send({"type": "want", "sha256": entry.sha256, "offset": offset})
            piece = self._job.pipe.receive()[1]
            offset += len(piece)
            yield piece


def _later_edits(paths: list[str]) -> Failure:
    return Failure(
        "undo_conflict",
        f"{some_of(paths)} changed afterwards, and undoing would destroy that. Nothing was undone.",
        "Undo the later tasks first, or all together with `since`. `melra diff` shows what changed.",
    )
