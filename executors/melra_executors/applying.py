"""Land a change set in the workspace.

1. Check that every path is still as the set found it.
2. Write all new files and folders beside where they belong, and sync them. A full disk stops here.
3. Take Git's locks on its own files, and check again, quickly, that nobody touched those paths during step 2.
4. Rename it into place.

A failure before step 4 changes nothing. Every step can be done again, which is how recovery rolls
a begun apply forward. The supervisor holds the workspace's lock throughout.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from melra_executors.changes import (
    DIRECTORY,
    Change,
    Entry,
    ancestors,
    child,
    is_carried,
    is_folder,
    name_of,
    parent,
    same_content,
    same_state,
)
from melra_executors.drafts import SYNC_SINGLY_UP_TO, Drafts, rename
from melra_executors.failure import Failure, failure_of, os_failure
from melra_executors.gitlocks import GitLocks
from melra_executors.job import Job
from melra_executors.repositories import in_git_folder, is_locked_by_git
from melra_executors.staging import conflict, some_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

HALF_APPLIED = "changes_half_applied"


def apply(job: Job) -> None:
    """An applier for a set that another executor staged."""
    changes = [Change.from_row(row) for row in job.request["changes"]]
    job.confine(write=[change.path for change in changes], past_permissions=True)
    _Applier(job, job.request, changes).run()


def apply_when_told(job: Job) -> None:
    order, _ = job.pipe.receive()
    _Applier(job, order, [Change.from_row(row) for row in order["changes"]]).run()


class _Applier:
    def __init__(self, job: Job, order: Message, changes: list[Change]) -> None:
        self._job = job
        self._tree = job.tree
        self._changes = changes
        self._rename: list[str] | None = order["rename"]
        self._recovering: bool = order["recovering"]
        self._begun_ns: int | None = order["begunNs"]
        self._times_before = set(order.get("timesBefore", ()))
        self._drafts = Drafts(job.tree, order["id"], changes)
        self._git_locks = GitLocks(job.tree, order["id"], changes)
        self._seen: dict[str, os.stat_result | None] = {}

    def run(self) -> None:
        if self._recovering:
            self._git_locks.release()
        try:
            self._apply()
        finally:
            self._git_locks.release()
        self._job.answer({})

    def _apply(self) -> None:
        torn = self._drafts.clear_leftovers() if self._recovering else set()
        try:
            pending = self._check(torn)
            if self._begun_ns and not (torn or self._drafts.found_unfinished):
                self._require_unfinished(pending, self._begun_ns)
        except Failure:
            self._drafts.clear_sign()
            raise
        uncarried = [change for change in pending if not is_carried(change.path, self._rename)]
        try:
            self._drafts.receive(self._job.pipe, uncarried, self._seen)
            self._drafts.clear_sign()
            self._require_content(uncarried)
            self._git_locks.take()
            if touched := [change.path for change in pending if self._was_touched(change)]:
                raise conflict(touched)
        except BaseException:
            self._drafts.discard()
            raise
        try:
            self._land(uncarried, moves=len(uncarried) < len(pending))
            self._drafts.clear_markers(torn)
            self._sync({parent(change.path) for change in self._changes})
        except OSError as error:
            with suppress(OSError):
                self._drafts.discard()
            failure = failure_of(error)
            raise Failure(HALF_APPLIED, f"Only some changes landed. {failure.cause}", failure.fix) from None

    def _require_unfinished(self, pending: list[Change], begun_ns: int) -> None:
        """A set that landed whole and was then reverted looks like one that never did, but for its times."""

        def is_from_before(time_ns: int) -> bool:
            # Only for a set that an earlier release staged must the clock be trusted.
            return time_ns in self._times_before if self._times_before else time_ns < begun_ns

        def was_renamed(folder: str) -> bool:
            # That moves a folder's change time alone, and nothing of what it holds.
            status = self._seen.get(folder)
            return bool(
                status and is_from_before(status.st_mtime_ns) and not is_from_before(status.st_ctime_ns)
            )

        def is_untouched(path: str) -> bool:
            if self._rename and is_carried(path, self._rename):
                path = self._rename[0]
            status = self._seen[path] or self._tree.status(self._tree.nearest_folder(path))
            return bool(status and is_from_before(status.st_ctime_ns)) and not any(
                map(was_renamed, ancestors(path))
            )

        # For a folder that is there, all that is left is its mode, or its removal once it is empty.
        weighty = [
            path
            for path, old, new in pending
            if not (
                same_state(old, new) or (self._tree.is_folder(path) and (is_folder(old) or is_folder(new)))
            )
        ]
        if weighty and not any(map(is_untouched, weighty)):
            raise Failure(
                "changes_may_have_landed",
                f"{some_of(weighty)} may have been changed and then put back, so nothing was applied.",
                "Look at the files.",
            )

    def _check(self, torn: set[str]) -> list[Change]:
        """The changes that are still to be made."""
        named = {change.path: change for change in self._changes}
        moved = bool(self._rename and self._recovering and not self._tree.status(self._rename[0]))
        pending, conflicts = [], []
        for change in self._changes:
            path, before, after = change
            status = self._seen[path] = self._tree.status(path)
            current = status and self._tree.entry_of(path, status)
            if is_carried(path, self._rename):
                # A rename is whole: all that it carries is as before, or all is as after.
                done, as_expected = moved, same_state(current, after if moved else before)
            else:
                done = same_state(current, after) and not same_state(before, after) and path not in torn
                as_expected = done or path in torn or self._may_change(change, current)
            if not done:
                pending.append(change)
            if not as_expected:
                conflicts.append(path)
            elif is_folder(current) and not is_folder(after):
                held = (child(path, name) for name, _ in self._tree.names(path))
                conflicts += [below for below in held if below not in named]
        folders = {parent(change.path) for change in pending}
        conflicts += [name for name in folders - named.keys() if not self._tree.is_folder(name)]
        if conflicts:
            raise conflict(conflicts)
        for folder in folders:
            self._require_writable(folder)
        return pending

    def _may_change(self, change: Change, current: Entry | None) -> bool:
        if same_state(current, change.before):
            return True
        if not self._recovering:
            return False
        # States that a landing passes through.
        if current is None:
            return is_folder(change.before) != is_folder(change.after)
        return same_content(current, change.after)

    def _require_writable(self, folder: str) -> None:
        # Removals need no draft, so nothing else would find this out before step 4.
        if self._tree.is_folder(folder):
            with self._tree.folder(folder) as fd:
                if not os.access(".", os.W_OK, dir_fd=fd, effective_ids=True):
                    raise os_failure(errno.EACCES, folder)

    def _require_content(self, pending: list[Change]) -> None:
        for change in pending:
            has_content = change.after is not None and change.after.sha256 and not change.keeps_content
            if has_content and change.path not in self._drafts:
                raise Failure(
                    "journal_incomplete",
                    f"The journal lacks the content of {change.path!r}, so nothing was applied.",
                    "Ask for the change again.",
                )

    def _was_touched(self, change: Change) -> bool:
        # A folder that stays may gain names, our own drafts among them.
        stays = is_folder(change.before) and is_folder(change.after)

        def mark(status: os.stat_result | None) -> tuple[int, int] | None:
            return status and (status.st_ino, 0 if stays else status.st_ctime_ns)

        return mark(self._seen[change.path]) != mark(self._tree.status(change.path))

    def _land(self, changes: list[Change], *, moves: bool) -> None:
        # A Git that reads meanwhile finds each object before what names it, and a pack before losing it.
        swapped = {
            c.path for c in changes if c.before and c.after and is_folder(c.before) != is_folder(c.after)
        }
        gits = {each for c in changes if in_git_folder(c.path) for each in (c.path, *ancestors(c.path))}
        removed_last = []
        for path, before, after in reversed(changes):
            if before and after is None and path in gits and swapped.isdisjoint(ancestors(path)):
                removed_last.append((path, before))
            elif before and (after is None or path in swapped):
                self._remove(path, before)
        for path, _, after in sorted(
            changes, key=lambda c: is_locked_by_git(c.path) and not is_folder(c.after)
        ):
            self._tree.pulse()
            if path in self._drafts:
                self._drafts.put_in_place(path)
            elif after and after.sha256:
                self._drafts.set_attributes(path, after)
        for path, before in removed_last:
            self._remove(path, before)
        if moves and self._rename:
            self._move(*self._rename)
        for path, _, after in reversed(changes):
            if after and after.type == DIRECTORY:
                self._set_folder_mode(path, after.mode)

    def _move(self, source: str, destination: str) -> None:
        replaced, moved = self._seen[destination], self._seen[source]
        if replaced and moved and os.path.samestat(replaced, moved):
            # Between two names of one file, a rename does nothing.
            with self._tree.folder(parent(source)) as fd:
                os.unlink(name_of(source), dir_fd=fd)
        else:
            rename(self._tree, source, destination, replace=replaced is not None)

    def _remove(self, path: str, before: Entry) -> None:
        self._tree.pulse()
        if self._tree.status(path) and self._tree.is_folder(path) == is_folder(before):
            with self._tree.folder(parent(path)) as fd:
                (os.rmdir if is_folder(before) else os.unlink)(name_of(path), dir_fd=fd)

    def _set_folder_mode(self, path: str, mode: int) -> None:
        self._tree.pulse()
        with self._tree.open(path, os.O_RDONLY | os.O_DIRECTORY) as fd:
            current = os.fstat(fd).st_mode & 0o7777
            if current & 0o777 != mode:
                os.fchmod(fd, current & ~0o777 | mode)

    def _sync(self, folders: set[str]) -> None:
        if len(folders) > SYNC_SINGLY_UP_TO:
            self._tree.sync()
            return
        for folder in filter(self._tree.is_folder, folders):
            with self._tree.open(folder, os.O_RDONLY | os.O_DIRECTORY) as fd:
                os.fsync(fd)
