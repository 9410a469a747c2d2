"""Make the layer that turns a checkout into exactly one tree.

Every file of the checkout is hashed; Git's index and its ignore rules are not believed. What the tree
lacks gets a whiteout, and what differs is written out from its blob. For a clean checkout that is nothing.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import pygit2
from pygit2.enums import FileMode

from melra_executors.changes import child, parent
from melra_executors.failure import Failure
from melra_executors.tree import Tree, checked_length
from melra_executors.view import PATCH

MAX_PATHS = 2_000_000
MAX_WRITTEN_BYTES = 16 << 30
_WHOLE_BYTES = 4 << 20
_MOVED_LISTED = 20
# A file's times come from a clock that ticks this slowly at worst.
_TICK_NS = 20_000_000
_LARGE_FILE = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize \d+\n"
)


def large_file_digest(blob: bytes) -> str | None:
    """Of the content that a Git LFS pointer stands for."""
    return found[1].decode() if (found := _LARGE_FILE.fullmatch(blob)) else None


def require_sound(top: pygit2.Tree, pulse: Callable[[], None]) -> None:
    """Git can store a tree that it would never check out, or a small one that unfolds without end."""
    waiting, count = [(".", top)], 0
    while waiting:
        folder, tree = waiting.pop()
        pulse()
        names = [entry.raw_name or b"" for entry in tree]
        odd = [name for name in names if name.lower() in (b"", b".", b"..", b".git") or b"/" in name]
        if odd or len(set(names)) < len(names):
            cause = f"The tree has a name in {folder!r} that no checkout may have."
            raise Failure("gate_tree_invalid", cause, "`git fsck` says which.")
        if (count := count + len(names)) > MAX_PATHS:
            raise Failure(
                "gate_tree_too_large", f"The tree has over {MAX_PATHS:,} paths.", "The gate takes no more."
            )
        waiting += [(checked_length(_path_of(folder, e)), e) for e in tree if isinstance(e, pygit2.Tree)]


def _path_of(folder: str, entry: pygit2.Object) -> str:
    return child(folder, os.fsdecode(entry.raw_name or b""))


class Exacting:
    def __init__(self, repository: pygit2.Repository, workspace: str, pulse: Callable[[], None]) -> None:
        self._repository = repository
        self._checkout = Tree(workspace, workspace)
        self._pulse = pulse
        self._written = 0
        # What shows through from the checkout: for each folder its stamp, and those of its files.
        self._seen: dict[str, dict[str, tuple[int, int]]] = {}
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
        waiting: list[tuple[str, pygit2.Tree | None, bool]] = [(".", top, True)]
        while waiting:
            folder, tree, is_there = waiting.pop()
            entries = {os.fsdecode(entry.raw_name or b""): entry for entry in tree or ()}
            if is_there:
                with self._checkout.open(folder, os.O_RDONLY | os.O_DIRECTORY) as fd:
                    waiting += list(self._over(folder, fd, entries))
            else:
                os.makedirs(f"{PATCH}/{folder}", exist_ok=True)
                waiting += [
                    each
                    for e in entries.values()
                    for each in self._place(_path_of(folder, e), e, is_folder=False)
                ]

    def _over(
        self, folder: str, fd: int, entries: dict[str, pygit2.Object]
    ) -> Iterator[tuple[str, pygit2.Tree | None, bool]]:
        stamps = self._seen[folder] = {".": _stamp(_settled(fd))}
        with os.scandir(fd) as listing:
            there = {each.name: each for each in listing}
        for name in there.keys() - entries.keys() - ({".git"} if folder == "." else set()):
            os.makedirs(f"{PATCH}/{folder}", exist_ok=True)
            os.mknod(f"{PATCH}/{folder}/{name}", stat.S_IFCHR, 0)
        for name, entry in entries.items():
            self._pulse()
            found = there.get(name)
            if found and found.is_file(follow_symlinks=False) and (stamp := _if_the_same(fd, name, entry)):
                stamps[name] = stamp
            else:
                is_folder = bool(found and found.is_dir(follow_symlinks=False))
                yield from self._place(child(folder, name), entry, is_folder=is_folder)

    def _place(
        self, path: str, entry: pygit2.Object, *, is_folder: bool
    ) -> Iterator[tuple[str, pygit2.Tree | None, bool]]:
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
                    found += [
                        child(folder, n) if n != "." else f"{folder}/"
                        for n, s in stamps.items()
                        if _now(fd, n) != s
                    ]
            except OSError:
                found.append(f"{folder}/")
        return sorted(found, key=lambda path: path.endswith("/"))[:_MOVED_LISTED]


def _if_the_same(folder: int, name: str, entry: pygit2.Object) -> tuple[int, int] | None:
    try:
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError:
        return None
    try:
        status = _settled(fd)
        mode = FileMode.BLOB_EXECUTABLE if status.st_mode & stat.S_IXUSR else FileMode.BLOB
        if not stat.S_ISREG(status.st_mode) or mode != entry.filemode:
            return None
        is_small, path = status.st_size <= _WHOLE_BYTES, f"/proc/self/fd/{fd}"
        if (pygit2.hash(os.read(fd, status.st_size + 1)) if is_small else pygit2.hashfile(path)) == entry.id:
            return _stamp(status)
        if wanted := large_file_digest(entry.read_raw()):
            with open(path, "rb") as file:
                return _stamp(status) if hashlib.file_digest(file, "sha256").hexdigest() == wanted else None
        return None
    finally:
        os.close(fd)


def _settled(fd: int) -> os.stat_result:
    """Within one tick, a second change would leave the same time as the first."""
    status = os.fstat(fd)
    if 0 <= (age := time.time_ns() - status.st_ctime_ns) < _TICK_NS:
        time.sleep((_TICK_NS - age) / 1e9)
    return status


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_ctime_ns


def _now(folder: int, name: str) -> tuple[int, int] | None:
    try:
        return _stamp(os.stat(name, dir_fd=folder, follow_symlinks=False))
    except OSError:
        return None
