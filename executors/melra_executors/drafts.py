"""Drafts: new content, written beside its target under a name that recovery can work out again."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from melra_executors import linux
from melra_executors.changes import FILE, SYMLINK, Change, Entry, ancestors, child, parent
from melra_executors.failure import Failure
from melra_executors.pipe import Pipe
from melra_executors.tree import Descriptor, Tree

# Past this many, one sync of the whole filesystem is quicker than one for each.
SYNC_SINGLY_UP_TO = 32
_OVERWRITING = ".overwriting"


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


class Drafts:
    def __init__(self, tree: Tree, set_id: str, changes: list[Change]) -> None:
        self._tree = tree
        self._names = {change.path: f".melra-{set_id[:8]}-{index}" for index, change in enumerate(changes)}
        self._written: dict[str, str] = {}
        self._in_place: dict[str, Entry] = {}
        self._new: set[str] = set()
        self._sync_singly = True

    def __contains__(self, path: str) -> bool:
        return path in self._written

    def clear_leftovers(self) -> set[str]:
        """Remove an earlier applier's drafts. Returns the paths that it was overwriting in place."""
        torn = set()
        for path, name in self._names.items():
            self._tree.pulse()
            for folder in ancestors(path):
                self._unlink(child(folder, name))
            if self._tree.status(child(parent(path), name + _OVERWRITING)):
                torn.add(path)
        return torn

    def clear_markers(self, finished: set[str]) -> None:
        for path in finished:
            self._unlink(child(parent(path), self._names[path] + _OVERWRITING))

    def receive(self, pipe: Pipe, pending: list[Change], seen: dict[str, os.stat_result | None]) -> None:
        self._sync_singly = len(pending) <= SYNC_SINGLY_UP_TO
        wanted: dict[str, list[tuple[str, Entry]]] = {}
        for change in pending:
            path, after, status = change.path, change.after, seen[change.path]
            if after is None or not after.sha256:
                continue
            if not change.keeps_content:
                wanted.setdefault(after.sha256, []).append((path, after))
            elif status and status.st_nlink > 1:
                # Its other names may lie outside the workspace, and must keep their mode and time.
                self._write(path, after, status, self._tree.content(path, after.type))

        while (sha256 := pipe.receive()[0].get("sha256")) is not None:
            chunks = _content_frames(pipe)
            source: tuple[str, str] | None = None
            for path, after in wanted.get(sha256, ()):
                self._write(path, after, seen[path], self._tree.content(*source) if source else chunks)
                source = source or (self._written[path], after.type)
            for _ in chunks:
                pass
        if not self._sync_singly:
            linux.sync_filesystem(self._tree.root)

    def _write(self, path: str, after: Entry, old: os.stat_result | None, chunks: Iterable[bytes]) -> None:
        folder, name = self._tree.nearest_folder(path), self._names[path]
        self._written[path] = child(folder, name)
        if old is None:
            self._new.add(path)
        chunks = _matching(path, after, chunks)
        try:
            with self._tree.folder(folder) as where:
                if after.type == SYMLINK:
                    os.symlink(b"".join(chunks), os.fsencode(name), dir_fd=where)
                    return
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with Descriptor(os.open(name, flags, 0o600, dir_fd=where)) as fd:
                    _write_all(fd, chunks)
                    if old and stat.S_ISREG(old.st_mode):
                        self._inherit(fd, path, old, after)
                    _set_attributes(fd, after)
                    if self._sync_singly:
                        os.fsync(fd)
        except OSError as error:
            error.filename = path
            raise

    def _inherit(self, fd: int, path: str, old: os.stat_result, after: Entry) -> None:
        """Give a draft the owner and the extended attributes, such as an ACL, of the file it replaces."""
        with self._tree.open(path, os.O_RDONLY | os.O_NONBLOCK) as original, suppress(OSError):
            for attribute in os.listxattr(original):
                if attribute.startswith(("user.", "system.")):
                    os.setxattr(fd, attribute, os.getxattr(original, attribute))
        draft = os.fstat(fd)
        if (draft.st_uid, draft.st_gid) == (old.st_uid, old.st_gid):
            return
        try:
            os.fchown(fd, old.st_uid, old.st_gid)
        except OSError:
            # A sandbox knows one user and one group. Any other is kept by writing the file in place.
            if old.st_nlink > 1 or not self._can_write(path):
                raise Failure(
                    "file_owner_not_kept",
                    f"{path!r} has another owner or group, which replacing it would lose.",
                    "Run MELRA as its owner, or delete the file first.",
                ) from None
            self._in_place[path] = after

    def _can_write(self, path: str) -> bool:
        try:
            with self._tree.open(path, os.O_WRONLY | os.O_NONBLOCK):
                return True
        except PermissionError:
            return False

    def put_in_place(self, path: str) -> None:
        draft = self._written[path]
        with self._tree.folder(parent(draft)) as source, self._tree.folder(parent(path)) as target:
            if path in self._in_place:
                self._overwrite(path, draft, target)
                return
            flags = linux.RENAME_NOREPLACE if path in self._new else 0
            try:
                linux.rename(source, name_of(draft), target, name_of(path), flags)
            except OSError as error:
                # Network filesystems refuse the flag.
                if error.errno != errno.EINVAL:
                    raise
                linux.rename(source, name_of(draft), target, name_of(path), 0)

    def _overwrite(self, path: str, draft: str, folder: int) -> None:
        # The marker tells recovery that a file which is neither old nor new is our doing.
        marker = draft + _OVERWRITING
        linux.rename(folder, name_of(draft), folder, name_of(marker), 0)
        with self._tree.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK) as fd:
            _write_all(fd, self._tree.content(marker))
            with suppress(PermissionError):
                _set_attributes(fd, self._in_place[path])
            os.fsync(fd)
        self._unlink(marker)

    def set_attributes(self, path: str, after: Entry) -> None:
        """For a file whose content is already right."""
        status = self._tree.status(path)
        if after.type != FILE or status is None:
            return
        if (status.st_mode & 0o777, status.st_mtime_ns) != (after.mode, after.mtime_ns):
            with self._tree.open(path, os.O_RDONLY | os.O_NONBLOCK) as fd:
                _set_attributes(fd, after)
                if not after.mtime_ns:
                    os.utime(fd)

    def discard(self) -> None:
        for draft in self._written.values():
            self._unlink(draft)

    def _unlink(self, path: str) -> None:
        if self._tree.status(path):
            with self._tree.folder(parent(path)) as fd:
                os.unlink(name_of(path), dir_fd=fd)


def _content_frames(pipe: Pipe) -> Iterator[bytes]:
    while True:
        message, blob = pipe.receive()
        yield blob
        if message["last"]:
            return


def _matching(path: str, after: Entry, chunks: Iterable[bytes]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != after.sha256:
        raise Failure(
            "journal_corrupt",
            f"The content kept for {path!r} is not what the change set names, so nothing was applied.",
            "Ask for the change again.",
        )


def _write_all(fd: int, chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            rest = rest[os.write(fd, rest) :]


def _set_attributes(fd: int, after: Entry) -> None:
    if os.fstat(fd).st_mode & 0o777 != after.mode:
        os.fchmod(fd, after.mode)
    # Build tools compare times, so a command's files keep the ones that it gave them.
    if after.mtime_ns:
        os.utime(fd, ns=(time.time_ns(), after.mtime_ns))
