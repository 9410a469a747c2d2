"""A linked worktree's Git folder, which lies outside the workspace and is a second root of its changes."""

import os
from contextlib import suppress
from pathlib import Path

from melra.sandbox.backend import LinkedGit

_MAX_POINTER_BYTES = 8192


def find_linked_git(workspace: Path, home: Path) -> LinkedGit | None:
    """The workspace's `.git` file is the agent's word. It counts only if the repository points back."""
    own = _pointed_at(workspace / ".git", "gitdir:")
    if own is None or _pointed_at(own / "gitdir") != workspace / ".git":
        return None
    common = _pointed_at(own / "commondir")
    if common is None or own.parent != common / "worktrees" or not (common / "objects").is_dir():
        return None
    overlaps = any(common.is_relative_to(other) for other in (workspace, home)) or home.is_relative_to(common)
    return None if overlaps else LinkedGit(common, own.name)


def _pointed_at(pointer: Path, prefix: str = "") -> Path | None:
    with suppress(OSError, ValueError):
        fd = os.open(pointer, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            text = os.fsdecode(os.read(fd, _MAX_POINTER_BYTES))
        finally:
            os.close(fd)
        if text.startswith(prefix) and (target := text.removeprefix(prefix).strip()):
            return Path(os.path.realpath(pointer.parent / target))
    return None
