"""A folder tree, reached only through descriptors and never through a link."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from melra_executors import linux
from melra_executors.changes import (
    DIRECTORY,
    FILE,
    LINKED,
    MAX_PATH_BYTES,
    OTHER,
    SYMLINK,
    Entry,
    ancestors,
    child,
    within,
)
from melra_executors.failure import not_regular, path_too_long
from melra_executors.pipe import CHUNK_BYTES

# A path is absent when it, or a real folder on the way to it, is not there.
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_TYPES = {stat.S_IFREG: FILE, stat.S_IFDIR: DIRECTORY, stat.S_IFLNK: SYMLINK}


def type_of(status: os.stat_result) -> str:
    return _TYPES.get(stat.S_IFMT(status.st_mode), OTHER)


class Descriptor:
    """Closes a descriptor at the end of a `with` block."""

    __slots__ = ("_fd",)

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def __enter__(self) -> int:
        return self._fd

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)


class Linked(NamedTuple):
    """A tree's second root."""

    root: str
    host_path: str = ""
    # The workspace's own name under `worktrees`.
    name: str = ""


class Tree:
    def __init__(
        self,
        root: str | int,
        host_path: str = "",
        pulse: Callable[[], None] = lambda: None,
        linked: Linked | None = None,
    ) -> None:
        self.root = root if isinstance(root, int) else os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        # Where the tree is outside the sandbox, which is how absolute links spell it.
        self.host_path = host_path
        self.pulse = pulse
        self.linked = linked
        self.roots = [self.root, *([os.open(linked.root, os.O_RDONLY | os.O_DIRECTORY)] if linked else [])]

    def close(self) -> None:
        for root in self.roots:
            os.close(root)

    def is_linked(self, path: str) -> bool:
        return self.linked is not None and within(path, LINKED)

    def on_host(self, path: str) -> str:
        if self.linked and self.is_linked(path):
            return self.linked.host_path + path[len(LINKED) :]
        return os.path.normpath(f"{self.host_path}/{path}")

    def locate(self, on_host: str) -> str | None:
        """The path in this tree of one outside the sandbox. None for the top, and for what is elsewhere."""
        on_host = os.path.normpath(on_host)
        if on_host.startswith(self.host_path + "/"):
            return on_host[len(self.host_path) + 1 :]
        if self.linked and within(on_host, self.linked.host_path):
            return LINKED + on_host[len(self.linked.host_path) :]
        return None

    def descriptor(self, path: str, flags: int) -> int:
        if self.is_linked(path):
            return linux.open_beneath(self.roots[1], path[len(LINKED) + 1 :] or ".", flags)
        return linux.open_beneath(self.root, path, flags)

    def open(self, path: str, flags: int) -> Descriptor:
        return Descriptor(self.descriptor(path, flags))

    def sync(self) -> None:
        for root in self.roots:
            linux.sync_filesystem(root)

    def folder(self, path: str) -> Descriptor:
        return self.open(path, os.O_PATH | os.O_DIRECTORY)

    def status(self, path: str) -> os.stat_result | None:
        try:
            with self.open(path, os.O_PATH | os.O_NOFOLLOW) as fd:
                return os.fstat(fd)
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise

    def is_folder(self, path: str) -> bool:
        status = self.status(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def can_list(self, folder: str) -> bool:
        try:
            with self.open(folder, os.O_RDONLY | os.O_DIRECTORY):
                return True
        except OSError:
            return False

    def nearest_folder(self, path: str) -> str:
        """The closest folder above `path` that exists."""
        return next((folder for folder in ancestors(path)[:-1] if self.is_folder(folder)), ".")

    def entry(self, path: str) -> Entry | None:
        status = self.status(path)
        return status and self.entry_of(path, status)

    def entry_of(self, path: str, status: os.stat_result) -> Entry:
        kind, mode = type_of(status), status.st_mode & 0o777
        if kind not in (FILE, SYMLINK):
            return Entry(kind, mode)
        digest, size = hashlib.sha256(), 0
        for chunk in self.content(path, kind):
            digest.update(chunk)
            size += len(chunk)
        # To an entry zero means now, and a reproducible build may really mean 1970.
        return Entry(kind, mode, size, digest.hexdigest(), status.st_mtime_ns or 1)

    def content(self, path: str, kind: str = FILE) -> Iterator[bytes]:
        if kind == SYMLINK:
            yield self.link_target(path)
            return
        # Without O_NONBLOCK, a FIFO swapped in for the file would block the open for ever.
        with self.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY) as fd:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                raise not_regular(path)
            # A buffer near the file's size spares a fresh process a megabyte of page faults.
            chunk_bytes = min(CHUNK_BYTES, status.st_size + 4096)
            while chunk := os.read(fd, chunk_bytes):
                self.pulse()
                yield chunk

    def read(self, path: str, limit: int) -> bytes | None:
        """The whole file, or None if it holds more than `limit` bytes."""
        data = bytearray()
        for chunk in self.content(path):
            data += chunk
            if len(data) > limit:
                return None
        return bytes(data)

    def link_target(self, path: str) -> bytes:
        with self.open(path, os.O_PATH | os.O_NOFOLLOW) as fd:
            return os.readlink(b"", dir_fd=fd)

    def names(self, folder: str) -> list[tuple[str, str]]:
        """Each name in a folder with its type, sorted."""
        self.pulse()
        with self.open(folder, os.O_RDONLY | os.O_DIRECTORY) as fd, os.scandir(fd) as entries:
            return sorted((entry.name, _type_of_name(entry)) for entry in entries)

    def walk(self, folder: str, enter: Callable[[str], bool] = lambda _: True) -> Iterator[tuple[str, str]]:
        """Every path below a folder with its type, a folder before what it holds."""
        waiting = [folder]
        while waiting:
            current = waiting.pop()
            below = []
            for name, kind in self.names(current):
                path = checked_length(child(current, name))
                yield path, kind
                if kind == DIRECTORY and enter(path):
                    below.append(path)
            waiting.extend(reversed(below))


def _type_of_name(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return SYMLINK
    return DIRECTORY if entry.is_dir() else FILE if entry.is_file() else OTHER


def checked_length(path: str) -> str:
    if len(path) > MAX_PATH_BYTES // 4 and len(os.fsencode(path)) > MAX_PATH_BYTES:
        raise path_too_long(path, f"{MAX_PATH_BYTES} bytes")
    return path


def outermost(folders: Iterable[str]) -> list[str]:
    """Leave out each folder that lies in another."""
    chosen = set(folders)
    return sorted(folder for folder in chosen if chosen.isdisjoint(ancestors(folder)))
