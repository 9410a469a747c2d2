"""Remove a tree that foreign code wrote: of any depth, with any modes, following no link."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def remove_tree(path: str, within: int | None = None, pulse: Callable[[], None] = lambda: None) -> None:
    """Nothing may be writing in the tree."""
    try:
        if stat.S_ISDIR(os.lstat(path, dir_fd=within).st_mode):
            _unlock(path, within)
        fd = os.open(path, _FOLDER, dir_fd=within)
    except FileNotFoundError:
        return
    # One descriptor and no recursion, because a command chooses the depth.
    trail: list[tuple[str, list[str]]] = []
    try:
        folders = _remove_leaves(fd)
        while folders or trail:
            if folders:
                name = folders.pop()
                pulse()
                _unlock(name, fd)
                fd = _step(fd, name)
                trail.append((name, folders))
                folders = _remove_leaves(fd)
            else:
                name, folders = trail.pop()
                fd = _step(fd, "..")
                os.rmdir(name, dir_fd=fd)
    finally:
        os.close(fd)
    os.rmdir(path, dir_fd=within)


def _unlock(folder: str, within: int | None) -> None:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK, dir_fd=within, effective_ids=True):
        os.chmod(folder, 0o700, dir_fd=within)


def _step(fd: int, name: str) -> int:
    following = os.open(name, _FOLDER, dir_fd=fd)
    os.close(fd)
    return following


def _remove_leaves(fd: int) -> list[str]:
    """Returns the folders that still hold something."""
    with os.scandir(fd) as entries:
        found = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]
    remaining = []
    for name, is_folder in found:
        try:
            (os.rmdir if is_folder else os.unlink)(name, dir_fd=fd)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            remaining.append(name)
    return remaining
