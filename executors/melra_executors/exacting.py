"""Make the layer that turns a checkout into exactly one tree.

Every file of the checkout is hashed; Git's index and its ignore rules are not believed. What the tree
lacks gets a whiteout, and what differs is written out from its blob. For a clean checkout that is nothing.
"""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import pygit2
from pygit2.enums import FileMode

from melra_executors.changes import child, parent
from melra_executors.failure import Failure
from melra_executors.sharing import shared
from melra_executors.tree import Tree
from melra_executors.trees import FILES, entries_of, large_file_digest, require_sound
from melra_executors.view import PATCH

MAX_WRITTEN_BYTES = 16 << 30
_CHUNK_BYTES = 1 << 16
_MOVED_LISTED = 20
# How a sandbox shows every id but our own. If it is ours too, nothing tells them apart.
_UNMAPPED_ID = 65534
# A file's times come from a clock that ticks this slowly at worst.
_TICK_NS = 20_000_000

# A file's inode, and when that last changed.
_Stamp = tuple[int, int]
# A folder, what it is to hold, and whether the checkout has a folder there.
_Visit = tuple[str, pygit2.Tree | None, bool]
# A folder, and those of its files that may be as the tree has them.
_Batch = tuple[str, dict[str, pygit2.Object]]


class Exacting:
    def __init__(self, repository: pygit2.Repository, workspace: str, pulse: Callable[[], None]) -> None:
        self._repository = repository
        self._checkout = Tree(workspace, workspace)
        self._pulse = pulse
        self._written = 0
        ids = os.geteuid(), os.getegid()
        self._us = None if _UNMAPPED_ID in ids else ids
        # What shows through from the checkout: for each folder its stamp, and those of its files.
        self._seen: dict[str, dict[str, _Stamp]] = {}
        self._unhashed: list[_Batch] = []
        self.empty_submodules: list[str] = []

    def lay(self, top: pygit2.Tree) -> None:
        try:
            os.setxattr(f"{PATCH}/.git", "user.overlay.opaque", b"y")
        except OSError:
            raise Failure(
                "gate_overlay_unavailable",
                "MELRA's home is on a filesystem with no extended attributes, which an overlay needs.",
                "Set MELRA_HOME to a folder on a local disk, outside the checkout.",
            ) from None
        waiting: list[_Visit] = [(".", top, True)]
        while waiting:
            folder, tree, is_there = waiting.pop()
            if is_there:
                with self._checkout.open(folder, os.O_RDONLY | os.O_DIRECTORY) as fd:
                    waiting += self._over(folder, fd, entries_of(tree))
                continue
            os.makedirs(f"{PATCH}/{folder}", exist_ok=True)
            for name, entry in entries_of(tree).items():
                waiting += self._place(child(folder, name), entry, is_folder=False)
        hashed = shared(self._the_same, self._unhashed, self._pulse)
        for (folder, files), stamps in zip(self._unhashed, hashed, strict=True):
            self._seen[folder] |= stamps
            for name in files.keys() - stamps.keys():
                self._write(child(folder, name), files[name])

    def _over(self, folder: str, fd: int, entries: dict[str, pygit2.Object]) -> Iterator[_Visit]:
        status = _settled(fd)
        self._pulse()
        self._seen[folder] = {".": _stamp(status)}
        with os.scandir(fd) as listing:
            there = {each.name: each for each in listing}
        strays = there.keys() - entries.keys() - ({".git"} if folder == "." else set())
        if strays or not self._is_ours(status):
            os.makedirs(f"{PATCH}/{folder}", exist_ok=True)
        for name in strays:
            os.mknod(f"{PATCH}/{folder}/{name}", stat.S_IFCHR, 0)
        files = {}
        for name, entry in entries.items():
            found = there.get(name)
            if found and entry.filemode in FILES and found.is_file(follow_symlinks=False):
                files[name] = entry
            else:
                is_folder = bool(found and found.is_dir(follow_symlinks=False))
                yield from self._place(child(folder, name), entry, is_folder=is_folder)
        self._unhashed.append((folder, files))

    def _the_same(self, batch: _Batch) -> dict[str, _Stamp]:
        """A file that cannot be shown to be the same is written out."""
        folder, files = batch
        stamps = {}
        with suppress(OSError), self._checkout.folder(folder) as fd:
            for name, entry in files.items():
                with suppress(OSError, KeyError, pygit2.GitError):
                    if stamp := self._if_the_same(fd, folder, name, entry):
                        stamps[name] = stamp
        return stamps

    def _is_ours(self, status: os.stat_result) -> bool:
        """A check could write it. An overlay cannot copy up what has another owner or group."""
        return (status.st_uid, status.st_gid) == self._us and status.st_mode & 0o600 == 0o600

    def _if_the_same(self, folder_fd: int, folder: str, name: str, entry: pygit2.Object) -> _Stamp | None:
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder_fd)
        try:
            status = _settled(fd)
            mode = FileMode.BLOB_EXECUTABLE if status.st_mode & stat.S_IXUSR else FileMode.BLOB
            # An attribute can make an overlay take an empty file for a whiteout.
            is_marked = not status.st_size and any(".overlay." in each for each in os.listxattr(fd))
            if not stat.S_ISREG(status.st_mode) or mode != entry.filemode or is_marked:
                return None
            if self._is_ours(status) and _blob_id(fd, status.st_size) == entry.id.raw:
                return _stamp(status)
            if wanted := large_file_digest(self._repository, child(folder, name), entry.read_raw()):
                with open(f"/proc/self/fd/{fd}", "rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() == wanted:
                        return _stamp(status)
            return None
        finally:
            os.close(fd)

    def _place(self, path: str, entry: pygit2.Object, *, is_folder: bool) -> Iterator[_Visit]:
        """Yields it if it is a folder. `is_folder` is of what the checkout has there."""
        if isinstance(entry, pygit2.Tree):
            yield path, entry, is_folder
        elif entry.filemode == FileMode.COMMIT:
            yield path, self._submodule(path, entry.id), is_folder
        else:
            self._write(path, entry)

    def _submodule(self, path: str, commit: pygit2.Oid) -> pygit2.Tree | None:
        """Wherever its objects are said to be, they are checked against the id that the tree has."""
        folder = f"{self._checkout.host_path}/{path}"
        if not os.path.lexists(own := f"{folder}/.git"):
            self.empty_submodules.append(path)
            return None
        with suppress(OSError, Failure):
            pointer = self._checkout.read(f"{path}/.git", 4096) or b""
            own = os.path.join(folder, os.fsdecode(pointer.removeprefix(b"gitdir:").strip()))
        with suppress(pygit2.GitError, KeyError, OSError):
            self._repository.odb.add_disk_alternate(f"{own}/objects")
            tree = self._repository[commit].peel(pygit2.Tree)
            require_sound(tree, self._pulse)
            return tree
        raise Failure(
            "gate_submodule_unreadable",
            f"The submodule {path!r} does not have the commit {commit} that the tree names.",
            "Run `git submodule update --init --recursive`.",
        )

    def _write(self, path: str, entry: pygit2.Object) -> None:
        data = entry.read_raw()
        self._pulse()
        self._written += len(data)
        if self._written > MAX_WRITTEN_BYTES:
            cause = f"The checkout differs from the tree by over {MAX_WRITTEN_BYTES >> 30} GiB."
            raise Failure("gate_tree_too_large", cause, "Check the whole tree out first.")
        os.makedirs(f"{PATCH}/{parent(path)}", exist_ok=True)
        if entry.filemode == FileMode.LINK:
            os.symlink(data, f"{PATCH}/{path}")
            return
        mode = 0o755 if entry.filemode == FileMode.BLOB_EXECUTABLE else 0o644
        with open(os.open(f"{PATCH}/{path}", os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode), "wb") as file:
            file.write(data)

    def moved(self) -> list[str]:
        """What has been touched since it was hashed, even if it was put back."""
        found = []
        for folder, stamps in self._seen.items():
            self._pulse()
            try:
                with self._checkout.folder(folder) as fd:
                    names = [name for name, stamp in stamps.items() if _now(fd, name) != stamp]
            except OSError:
                names = ["."]
            found += [f"{folder}/" if name == "." else child(folder, name) for name in names]
        return sorted(found, key=lambda path: path.endswith("/"))[:_MOVED_LISTED]


def _blob_id(fd: int, size: int) -> bytes:
    """Without Git's slow look for collisions. Both halves of one would fail it, so no clone has either."""
    digest = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    while len(data := os.read(fd, _CHUNK_BYTES)) == _CHUNK_BYTES:
        digest.update(data)
    digest.update(data)
    return digest.digest()


def _settled(fd: int) -> os.stat_result:
    """Within one tick, a second change would leave the same time as the first."""
    status = os.fstat(fd)
    if 0 <= (age := time.time_ns() - status.st_ctime_ns) < _TICK_NS:
        time.sleep((_TICK_NS - age) / 1e9)
    return status


def _stamp(status: os.stat_result) -> _Stamp:
    return status.st_ino, status.st_ctime_ns


def _now(folder: int, name: str) -> _Stamp | None:
    try:
        return _stamp(os.stat(name, dir_fd=folder, follow_symlinks=False))
    except OSError:
        return None
