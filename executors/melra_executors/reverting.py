"""Work out the change set that takes a span of earlier ones back, without destroying later work."""

from __future__ import annotations

from collections.abc import Iterator

from melra_executors import gitindex
from melra_executors.changes import (
    OTHER,
    Change,
    Entry,
    ancestors,
    child,
    is_folder,
    same_content,
    same_state,
)
from melra_executors.failure import Failure
from melra_executors.job import Job
from melra_executors.repositories import folder_above, is_index
from melra_executors.staging import bounded, some_of, stage


def revert(job: Job) -> None:
    """The request has each path's first and last state, and the gaps in which someone else changed it."""
    job.confine(read=["."], past_permissions=True)
    done = [Change.from_row(row) for row in job.request["changes"]]
    reversal = _Reversal(job, done)
    changes = reversal.changes([Change.from_row(row) for row in job.request["gaps"]])
    hiding = job.hiding()
    hidden = [c.path for c in changes if hiding.hidden_part(c.path, folder=is_folder(c.before or c.after))]
    rename = job.request["rename"]
    whole = rename and len(changes) == len(done)
    job.tell({"renames": bool(whole), "kept": reversal.kept[:100]})
    stage(job, changes, reversal.content, tuple(rename) if whole else None, also_protected=hidden)


class _Reversal:
    def __init__(self, job: Job, done: list[Change]) -> None:
        self._job = job
        self._tree = job.tree
        self._done = done
        self._journalled = set(job.request["journalled"])
        # What was moved is not in the journal, but it is in the workspace under its new name.
        self._in_workspace: dict[str, str] = {}
        self.kept: list[str] = []

    def changes(self, gaps: list[Change]) -> list[Change]:
        edited = [gap.path for gap in gaps if not self._comes_to_the_same(*gap)]
        wanted = []
        for path, first, last in self._done:
            now = self._tree.entry(path)
            if now and now.sha256:
                self._in_workspace[now.sha256] = path
            if same_state(now, first) or same_state(first, last) or (first and first.type == OTHER):
                continue
            if not self._comes_to_the_same(path, last, now):
                edited.append(path)
            # The time is now and not then, or build tools would take their output for current.
            wanted.append(Change(path, now, first and first._replace(mtime_ns=0)))
        wanted = self._sparing_objects(wanted)
        if edited := [path for path in dict.fromkeys(edited) if not folder_above(path, "objects")]:
            raise _later_edits(edited)
        return bounded(self._with_folders(self._sparing_filled_folders(wanted)))

    def _comes_to_the_same(self, path: str, left: Entry | None, found: Entry | None) -> bool:
        if same_state(left, found) or (is_folder(left) and is_folder(found)):
            return True
        # An editor's `git status` writes the index again, with nothing staged.
        if not (left and found and is_index(path) and self._has(left) and self._has(found)):
            return False
        return gitindex.same_staging(*(b"".join(self.content(path, entry)) for entry in (left, found)))

    def _sparing_objects(self, wanted: list[Change]) -> list[Change]:
        """A later commit may be made of an earlier one's objects, so they go only with their repository."""
        gone = {change.path for change in wanted if change.after is None}
        return [
            change
            for change in wanted
            if change.after or (git := folder_above(change.path, "objects")) is None or git in gone
        ]

    def _sparing_filled_folders(self, wanted: list[Change]) -> list[Change]:
        gone = {change.path for change in wanted if change.after is None}
        for path, now, first in sorted(wanted, reverse=True):
            held = self._tree.names(path) if is_folder(now) and not is_folder(first) else ()
            if any(child(path, name) not in gone for name, _ in held):
                if first:
                    raise _later_edits([path])
                gone.remove(path)
                self.kept.append(path)
        return [change for change in wanted if change.after or change.path in gone]

    def _with_folders(self, wanted: list[Change]) -> list[Change]:
        named = {change.path for change in wanted}
        above = {folder for change in wanted if change.after for folder in ancestors(change.path)[:-1]}
        if missing := [folder for folder in sorted(above - named) if not self._tree.is_folder(folder)]:
            raise _later_edits(missing)
        return wanted

    def _has(self, entry: Entry) -> bool:
        return entry.sha256 in self._journalled or entry.sha256 in self._in_workspace

    def content(self, path: str, entry: Entry) -> Iterator[bytes]:
        if entry.sha256 not in self._journalled:
            here = self._in_workspace.get(entry.sha256)
            if here is None or not same_content(self._tree.entry(here), entry):
                raise _later_edits([path])
            yield from self._tree.content(here, entry.type)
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
