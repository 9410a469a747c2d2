"""The Git folder of a linked worktree or a submodule: outside the workspace, a second root of its changes."""

import os
from contextlib import suppress
from pathlib import Path

from melra.sandbox.backend import LinkedGit
from melra_executors import gitconfig

_MAX_BYTES = 1 << 20


def top_of(folder: Path) -> Path | None:
    """The checkout that a folder lies in."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def find_linked_git(workspace: Path, home: Path) -> LinkedGit | None:
    """The workspace's `.git` file is the agent's word. It counts only if the repository points back."""
    own = _pointed_at(workspace / ".git", "gitdir:")
    linked = (_as_worktree(workspace, own) or _as_submodule(workspace, own)) if own else None
    if linked is None or not (linked.folder / "objects").is_dir():
        return None
    folder = linked.folder
    overlaps = any(folder.is_relative_to(other) for other in (workspace, home)) or home.is_relative_to(folder)
    return None if overlaps else linked


def common_git_folder(checkout: Path, home: Path) -> Path:
    """The same for every worktree of a repository."""
    linked = find_linked_git(checkout, home)
    return Path(os.path.realpath(linked.folder if linked else checkout / ".git"))


def primary_checkout(workspace: Path, home: Path) -> Path | None:
    """The checkout that a linked worktree was added to. A bare repository has none."""
    linked = find_linked_git(Path(os.path.realpath(workspace)), home)
    if linked is None or not linked.name:
        return None
    folder = linked.folder
    if folder.name == ".git":
        return folder.parent
    named = _named_worktree(folder)
    return named if named and _pointed_at(named / ".git", "gitdir:") == folder else None


def _as_worktree(workspace: Path, own: Path) -> LinkedGit | None:
    common = _pointed_at(own / "commondir")
    if common and own.parent == common / "worktrees" and _pointed_at(own / "gitdir") == workspace / ".git":
        return LinkedGit(common, own.name)
    return None


def _as_submodule(workspace: Path, own: Path) -> LinkedGit | None:
    """It is its repository's main worktree, which has no name."""
    return LinkedGit(own, "") if _named_worktree(own) == workspace else None


def _named_worktree(folder: Path) -> Path | None:
    named = dict(gitconfig.settings(_content(folder / "config")) or ()).get("core.worktree")
    return Path(os.path.realpath(folder / named)) if named else None


def _pointed_at(pointer: Path, prefix: str = "") -> Path | None:
    text = os.fsdecode(_content(pointer))
    if text.startswith(prefix) and "\0" not in text and (target := text.removeprefix(prefix).strip()):
        return Path(os.path.realpath(pointer.parent / target))
    return None


def _content(path: Path) -> bytes:
    with suppress(OSError):
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            return os.read(fd, _MAX_BYTES)
        finally:
            os.close(fd)
    return b""
