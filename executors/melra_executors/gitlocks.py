"""Take Git's own locks while its files are replaced, so that a Git outside cannot write in between."""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress

from melra_executors.changes import Change, is_folder, name_of, parent
from melra_executors.failure import Failure
from melra_executors.repositories import folder_above, is_locked_by_git
from melra_executors.staging import conflict
from melra_executors.tree import ABSENT, Tree

_WAIT_SECONDS = 3.0
_MAX_PACKED_BYTES = 64 << 20


class GitLocks:
    def __init__(self, tree: Tree, set_id: str, changes: list[Change]) -> None:
        self._tree = tree
        # A lock is a link to this name, which is how recovery knows it from one of Git's.
        self._mark = f".melra-{set_id[:8]}".encode()
        named = {change.path: change for change in changes}
        self._new_refs = [
            (git, path, after.mtime_ns)
            for path, before, after in changes
            if before is None and after and after.mtime_ns and (git := folder_above(path, "refs"))
            if f"{git}/packed-refs" not in named
        ]
        self._locks = [
            f"{path}.lock"
            for path in named
            if is_locked_by_git(path)
            # A lock must not be in the way of the set itself.
            and f"{path}.lock" not in named
            and (parent(path) not in named or is_folder(named[parent(path)].after))
        ]

    def take(self) -> None:
        deadline = time.monotonic() + _WAIT_SECONDS
        for lock in self._locks:
            while not self._try(lock):
                if time.monotonic() > deadline:
                    raise Failure(
                        "git_locked",
                        f"Another Git holds {lock!r}, so nothing was applied.",
                        "Let it finish, or delete the file if no Git is running. Then ask again.",
                    )
                self._tree.pulse()
                time.sleep(0.01)
        if packed := [path for git, path, since in self._new_refs if self._was_packed(git, path, since)]:
            raise conflict(packed)

    def _was_packed(self, git: str, ref: str, since_ns: int) -> bool:
        """A branch that has moved and been packed has no file again, as when the set was made."""
        status = self._tree.status(f"{git}/packed-refs")
        if status is None or status.st_ctime_ns <= since_ns or self._tree.status(ref):
            return False
        with suppress(OSError):
            listed = self._tree.read(f"{git}/packed-refs", _MAX_PACKED_BYTES)
            return listed is None or os.fsencode(f" {ref[len(git) + 1 :]}\n") in listed
        return True

    def _try(self, lock: str) -> bool:
        try:
            with self._tree.folder(parent(lock)) as fd:
                os.symlink(self._mark, os.fsencode(name_of(lock)), dir_fd=fd)
        except FileExistsError:
            return False
        except OSError as error:
            # Its folder is still to be made, and a new file never replaces one that appears meanwhile.
            if error.errno not in (*ABSENT, errno.ENAMETOOLONG):
                raise
        return True

    def release(self) -> None:
        for lock in self._locks:
            with suppress(OSError):
                if self._tree.link_target(lock) == self._mark:
                    with self._tree.folder(parent(lock)) as fd:
                        os.unlink(name_of(lock), dir_fd=fd)
