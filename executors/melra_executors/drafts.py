"""Drafts: new content, written beside its target under a name that recovery can work out again.

A new folder is one draft with all that it holds, so that landing it takes no more disk space.
"""

from __future__ import annotations

import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from melra_executors import linux
from melra_executors.changes import DIRECTORY, SYMLINK, Change, Entry, child, is_folder, name_of, parent
from melra_executors.failure import Failure
from melra_executors.pipe import Pipe
from melra_executors.tree import Descriptor, Tree, type_of

# Past this many, one sync of the whole filesystem is quicker than one for each.
SYNC_SINGLY_UP_TO = 32
_OVERWRITING = ".overwriting"
_UNFINISHED = ".unfinished"


def rename(tree: Tree, source: str, destination: str, *, replace: bool) -> None:
    with tree.folder(parent(source)) as old, tree.folder(parent(destination)) as new:
        ends = old, name_of(source), new, name_of(destination)
        try:
            linux.rename(*ends, 0 if replace else linux.RENAME_NOREPLACE)
        except OSError as error:
            # Network filesystems refuse the flag.
            if error.errno != errno.EINVAL:
                raise
            linux.rename(*ends, 0)


class Drafts:
    def __init__(self, tree: Tree, set_id: str, changes: list[Change]) -> None:
        self._tree = tree
        self._names = {change.path: f".melra-{set_id[:8]}-{index}" for index, change in enumerate(changes)}
        self._written: dict[str, str] = {}
        self._in_place: dict[str, Entry] = {}
        self._replacing: set[str] = set()
        self._sync_singly = True
        self._sign: str | None = None

    def __contains__(self, path: str) -> bool:
        return path in self._written

    def clear_leftovers(self) -> set[str]:
        """Remove an earlier applier's drafts. Returns the paths that it was overwriting in place."""
        torn = set()
        for path, name in self._names.items():
            self._tree.pulse()
            draft = child(parent(path), name)
            if self._tree.status(draft + _UNFINISHED):
                self.clear_sign()
                self._sign = draft + _UNFINISHED
            elif self._sign is None and self._tree.status(draft):
                # One stays until there are new drafts, in case this applier is killed too.
                self._sign = draft + _UNFINISHED
                rename(self._tree, draft, self._sign, replace=False)
            self._remove(draft)
            if self._tree.status(draft + _OVERWRITING):
                torn.add(path)
        return torn

    @property
    def found_unfinished(self) -> bool:
        """Whether an earlier applier left a draft, and so cannot have landed the whole set."""
        return self._sign is not None

    def clear_sign(self) -> None:
        if self._sign:
            self._remove(self._sign)

    def clear_markers(self, finished: set[str]) -> None:
        for path in finished:
            self._remove(child(parent(path), self._names[path] + _OVERWRITING))

    def receive(self, pipe: Pipe, pending: list[Change], seen: dict[str, os.stat_result | None]) -> None:
        self._sync_singly = len(pending) <= SYNC_SINGLY_UP_TO
        wanted: dict[str, list[tuple[str, Entry]]] = {}
        for change in pending:
            path, after, status = change.path, change.after, seen[change.path]
            if is_folder(after) and not (status and type_of(status) == DIRECTORY):
                self._make_folder(path)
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
            self._tree.sync()

    def _place(self, path: str) -> str:
        folder = self._written.get(parent(path))
        draft = child(folder, name_of(path)) if folder else child(parent(path), self._names[path])
        self._written[path] = draft
        self._tree.pulse()
        return draft

    def _make_folder(self, path: str) -> None:
        draft = self._place(path)
        with _errors_naming(path), self._tree.folder(parent(draft)) as where:
            os.mkdir(name_of(draft), 0o700, dir_fd=where)

    def _write(self, path: str, after: Entry, old: os.stat_result | None, chunks: Iterable[bytes]) -> None:
        draft = self._place(path)
        name = name_of(draft)
        if old and not stat.S_ISDIR(old.st_mode):
            self._replacing.add(path)
        chunks = _matching(path, after, chunks)
        with _errors_naming(path), self._tree.folder(parent(draft)) as where:
            if after.type == SYMLINK:
                os.symlink(b"".join(chunks), os.fsencode(name), dir_fd=where)
                _set_link_time(where, name, after)
                return
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with Descriptor(os.open(name, flags, 0o600, dir_fd=where)) as fd:
                _write_all(fd, chunks)
                if old and stat.S_ISREG(old.st_mode):
                    self._inherit(fd, path, old, after)
                _set_attributes(fd, after)
                if self._sync_singly:
                    os.fsync(fd)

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
        if path in self._in_place:
            self._overwrite(path)
        # What a drafted folder holds has landed with it.
        elif parent(path) not in self._written:
            with _errors_naming(path):
                rename(self._tree, self._written[path], path, replace=path in self._replacing)

    def _overwrite(self, path: str) -> None:
        # The marker tells recovery that a file which is neither old nor new is our doing.
        marker = self._written[path] + _OVERWRITING
        rename(self._tree, self._written[path], marker, replace=True)
        with self._tree.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK) as fd:
            _write_all(fd, self._tree.content(marker))
            with suppress(PermissionError):
                _set_attributes(fd, self._in_place[path])
            os.fsync(fd)
        self._remove(marker)

    def set_attributes(self, path: str, after: Entry) -> None:
        """For a file whose content is already right."""
        status = self._tree.status(path)
        if status is None or (status.st_mode & 0o777, status.st_mtime_ns) == (after.mode, after.mtime_ns):
            return
        if after.type == SYMLINK:
            with self._tree.folder(parent(path)) as where:
                _set_link_time(where, name_of(path), after)
        else:
            with self._tree.open(path, os.O_RDONLY | os.O_NONBLOCK) as fd:
                _set_attributes(fd, after)
                if not after.mtime_ns:
                    os.utime(fd)

    def discard(self) -> None:
        self.clear_sign()
        for path, draft in self._written.items():
            if parent(path) not in self._written:
                self._remove(draft)

    def _remove(self, draft: str) -> None:
        if status := self._tree.status(draft):
            held = list(self._tree.walk(draft)) if stat.S_ISDIR(status.st_mode) else []
            for path, kind in (*reversed(held), (draft, type_of(status))):
                with self._tree.folder(parent(path)) as fd:
                    (os.rmdir if kind == DIRECTORY else os.unlink)(name_of(path), dir_fd=fd)


@contextmanager
def _errors_naming(path: str) -> Iterator[None]:
    """A draft's own name would mean nothing to the user."""
    try:
        yield
    except OSError as error:
        error.filename = path
        raise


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
    # Build tools compare times, so a command's files keep the ones that it gave them.
    if after.mtime_ns:
        os.utime(fd, ns=(time.time_ns(), after.mtime_ns))
    # Last, because recovery takes the right mode to mean that the change is made.
    if os.fstat(fd).st_mode & 0o777 != after.mode:
        os.fchmod(fd, after.mode)


def _set_link_time(folder: int, name: str, after: Entry) -> None:
    if after.mtime_ns:
        os.utime(name, ns=(time.time_ns(), after.mtime_ns), dir_fd=folder, follow_symlinks=False)
