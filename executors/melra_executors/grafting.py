"""Move whole folders from an overlay's upper layer to their real place, by renaming.

This is how scratch folders and caches land. A rename works only within one mount, so the supervisor
hands over both ends as descriptors from outside the sandbox, and Landlock confines this process to them.
"""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

from melra_executors import landlock
from melra_executors.changes import DIRECTORY, OTHER, SYMLINK, ancestors, child, name_of, parent
from melra_executors.job import Job
from melra_executors.removal import remove_tree
from melra_executors.tree import Descriptor, Tree, checked_length

MERGE, REPLACE, REMOVE = "merge", "replace", "remove"
_PRIVILEGE_BITS = stat.S_ISUID | stat.S_ISGID


def graft(job: Job) -> None:
    def next_end() -> Tree:
        return Tree(job.pipe.receive_descriptor(), pulse=job.pipe.pulse)

    grafts = [(next_end(), next_end(), folders) for folders in job.request["grafts"]]
    ends = [tree for upper, target, _ in grafts for tree in (upper, target)]
    landlock.restrict(job.setup["landlock"], [(tree.root, landlock.WRITE) for tree in ends])
    for upper, target, folders in grafts:
        for folder, how in folders:
            _Graft(upper, target).land(folder, how)
    job.answer({})


class _Graft:
    def __init__(self, upper: Tree, target: Tree) -> None:
        self._upper = upper
        self._target = target

    def land(self, top: str, how: str) -> None:
        if how == REMOVE:
            self._remove(top)
            return
        for above in reversed(ancestors(top)[:-1]):
            if not self._target.is_folder(above):
                self._make_like_upper(above)
        # The top folder itself stays, because a job may have it mounted.
        for name, _ in self._target.names(top) if how == REPLACE and self._target.is_folder(top) else ():
            self._remove(child(top, name))
        waiting = [(top, DIRECTORY)]
        while waiting:
            path, kind = waiting.pop()
            if (
                kind == DIRECTORY
                and self._target.is_folder(path)
                and (path == top or not self._is_opaque(path))
            ):
                if path != ".":
                    self._take_mode(path)
                waiting += [(child(path, name), inner) for name, inner in self._upper.names(path)]
            elif kind == OTHER:
                self._remove(path)
            else:
                self._disarm(path, kind)
                if kind == DIRECTORY or self._target.is_folder(path):
                    self._remove(path)
                self._move(path, kind)

    def _is_opaque(self, folder: str) -> bool:
        with self._upper.open(folder, os.O_RDONLY) as fd, suppress(OSError):
            return os.getxattr(fd, "user.overlay.opaque") == b"y"
        return False

    def _disarm(self, top: str, kind: str) -> None:
        """Leave only plain files, folders and links: no setuid program, socket or mark of the overlay."""
        waiting = [(parent(top), [(name_of(top), kind)])]
        while waiting:
            folder, names = waiting.pop()
            # No call on attributes takes a folder's descriptor, and opening every file would be slow.
            with self._upper.folder(folder) as fd:
                os.fchdir(fd)
            for name, inner in names:
                _disarm_name(name, inner)
                if inner == DIRECTORY:
                    below = checked_length(child(folder, name))
                    waiting.append((below, self._upper.names(below)))

    def _move(self, path: str, kind: str) -> None:
        try:
            with self._upper.folder(parent(path)) as source, self._target.folder(parent(path)) as target:
                os.rename(name_of(path), name_of(path), src_dir_fd=source, dst_dir_fd=target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self._remove(path)
            for each, inner in [(path, kind), *(self._upper.walk(path) if kind == DIRECTORY else ())]:
                self._copy(each, inner)

    def _copy(self, path: str, kind: str) -> None:
        """For a home on another filesystem than the workspace."""
        if kind == DIRECTORY:
            self._make_like_upper(path)
            return
        with self._target.folder(parent(path)) as folder:
            if kind == SYMLINK:
                os.symlink(self._upper.link_target(path), os.fsencode(name_of(path)), dir_fd=folder)
                return
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with (
                self._upper.open(path, os.O_RDONLY) as source,
                Descriptor(os.open(name_of(path), flags, 0o600, dir_fd=folder)) as copy,
            ):
                while os.sendfile(copy, source, None, 64 << 20):
                    self._upper.pulse()
                status = os.fstat(source)
                os.fchmod(copy, status.st_mode & 0o777)
                os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _make_like_upper(self, folder: str) -> None:
        with self._target.folder(parent(folder)) as fd:
            os.mkdir(name_of(folder), 0o700, dir_fd=fd)
        self._take_mode(folder)

    def _take_mode(self, folder: str) -> None:
        with self._upper.folder(folder) as model, self._target.open(folder, os.O_RDONLY) as real:
            mode, wanted = os.fstat(real).st_mode & 0o7777, os.fstat(model).st_mode & 0o777
            if mode & 0o777 != wanted:
                os.fchmod(real, mode & ~0o777 | wanted)

    def _remove(self, path: str) -> None:
        if self._target.status(path):
            with self._target.folder(parent(path)) as fd:
                if self._target.is_folder(path):
                    remove_tree(name_of(path), fd, self._target.pulse)
                else:
                    os.unlink(name_of(path), dir_fd=fd)


def _disarm_name(name: str, kind: str) -> None:
    if kind == OTHER:
        os.unlink(name)
    elif kind != SYMLINK:
        if (mode := os.lstat(name).st_mode) & _PRIVILEGE_BITS:
            os.chmod(name, mode & 0o777)
        for attribute in os.listxattr(name, follow_symlinks=False):
            if attribute.startswith("user.overlay."):
                os.removexattr(name, attribute, follow_symlinks=False)
