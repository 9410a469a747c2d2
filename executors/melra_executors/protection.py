"""Which paths something outside the sandbox will later run or obey, unasked.

Policy names most of them with patterns. The rest depend on the workspace: Git's own files, what
its configuration points to, and the targets of protected links.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache

from melra_executors import gitconfig
from melra_executors.changes import (
    DIRECTORY,
    FILE,
    LINKED,
    MAX_HOPS,
    SYMLINK,
    Change,
    Entry,
    ancestors,
    child,
    is_folder,
    parent,
    within,
)
from melra_executors.patterns import Patterns, fixed_start
from melra_executors.repositories import read_or_nothing
from melra_executors.tree import Tree

_GIT_CONFIGS = ("config", "config.worktree")
_GIT_CONTROLS = (*_GIT_CONFIGS, "commondir", "hooks")
_HOOK_NAMES = (
    *("pre-*", "post-*", "p4-*", "applypatch-msg", "commit-msg", "prepare-commit-msg", "update"),
    *("proc-receive", "push-to-checkout", "reference-transaction", "sendemail-validate"),
)
_SHARED_BY_WORKTREES = (
    *("objects", "refs", "logs/refs", "packed-refs", "reftable", "shallow", "info/refs", "rr-cache", "lfs"),
)
_REBASE_PLAN = "/rebase-merge/git-rebase-todo"
_EXEC_STEP = re.compile(rb"^[ \t\r]*(?:exec|x)[ \t]", re.MULTILINE)
_MAX_CONFIG_BYTES = 1 << 20
_LINK_SEARCH_DEPTH = 3


@lru_cache(maxsize=4)
def compiled(lines: tuple[str, ...]) -> Patterns:
    # Some filesystems fold case, and there `.ENVRC` is `.envrc`.
    return Patterns(lines, ignore_case=True)


@lru_cache(maxsize=4)
def _fixed_starts(lines: tuple[str, ...]) -> list[str]:
    starts = filter(None, map(fixed_start, lines))
    return [start for start in starts if compiled(lines).verdict(start, folder=True) is not False]


class Protection:
    def __init__(self, tree: Tree, patterns: Iterable[str], arriving: Iterable[str] = ()) -> None:
        """`arriving` are paths that do not exist yet, and are about to."""
        self._tree = tree
        self._lines = tuple(patterns)
        self._patterns = compiled(self._lines)
        self._arriving = set(arriving)
        self._obeyed: set[str] = set()
        self._links_on_the_way: set[str] = set()
        self._on_the_way: set[str] = set()

    def learn(self, folders: Iterable[str]) -> None:
        """Take in what the repositories and the protected links in these folders point to."""
        for start in _fixed_starts(self._lines):
            if (target := self._follow(".", start)) and target != start:
                self._obeyed.add(target)
        for folder in {".", *folders}:
            if self._tree.status(child(folder, ".git")):
                self._learn_repository(folder)
            for name, kind in self._names(folder):
                if kind != FILE and self._patterns.covers(child(folder, name), folder=True):
                    self._learn_links(child(folder, name), kind, _LINK_SEARCH_DEPTH)

    def covers(self, path: str, *, folder: bool) -> bool:
        above = ancestors(path)[:-1]
        name = posixpath.basename(path).lower()
        return (
            self._patterns.covers(path, folder=folder)
            or (name == ".git" and not folder)
            or path in self._links_on_the_way
            or not self._obeyed.isdisjoint((path, *above))
            or any(self._is_git_control(each) for each in (path, *above))
            or self._is_another_worktrees(path)
        )

    def reaches_into(self, folder: str) -> bool:
        """Whether a path in a folder is protected by its own name, and not by a pattern for any depth."""
        return any(
            within(path, folder)
            for path in (*self._obeyed, *self._links_on_the_way, *_fixed_starts(self._lines))
        )

    def _is_another_worktrees(self, path: str) -> bool:
        linked = self._tree.linked
        if linked is None or not within(path, LINKED):
            return False
        if not linked.name:
            return within(path, f"{LINKED}/worktrees")
        own = f"worktrees/{linked.name}"
        return path == f"{LINKED}/{own}/gitdir" or not any(
            within(path, f"{LINKED}/{shared}") for shared in (*_SHARED_BY_WORKTREES, own)
        )

    def diverts(self, change: Change) -> bool:
        """A link in place of a folder above a protected path decides what that path holds."""
        return change.after is not None and change.after.type == SYMLINK and change.path in self._on_the_way

    def is_unused_sample(self, path: str) -> bool:
        folder = f"/{parent(path)}"
        return path.endswith(".sample") and folder.endswith("/.git/hooks") and path not in self._obeyed

    def is_git_config(self, path: str) -> bool:
        return posixpath.basename(path) in _GIT_CONFIGS and self._is_git_control(path)

    def wakes_a_repository(self, change: Change) -> bool:
        """A new HEAD turns the folder that holds it into a repository, with whatever is there already."""
        if change.before or posixpath.basename(change.path).upper() != "HEAD":
            return False
        return any(self._tree.status(child(parent(change.path), name)) for name in _GIT_CONTROLS)

    def _is_git_control(self, path: str) -> bool:
        if posixpath.basename(path).lower() not in _GIT_CONTROLS:
            return False
        folder = parent(path)
        head = child(folder, "HEAD")
        is_named_git = posixpath.basename(folder).lower() == ".git"
        return is_named_git or head in self._arriving or self._tree.status(head) is not None

    def _learn_repository(self, top: str) -> None:
        git = self._follow(".", child(top, ".git"))
        if git and not self._tree.is_folder(git):
            pointer = os.fsdecode(self._read(git)).removeprefix("gitdir:").strip()
            git = self._follow(top, pointer)
        if git is None:
            return
        common = self._follow(git, os.fsdecode(self._read(child(git, "commondir"))).strip()) or git
        self._obey(common, "hooks", only_if_elsewhere=True)
        waiting = [
            self._obey(common, "config", only_if_elsewhere=True),
            self._obey(git, "config.worktree", only_if_elsewhere=True),
        ]
        read = set()
        while waiting:
            if (config := waiting.pop()) and config not in read:
                read.add(config)
                for key, value in gitconfig.settings(self._read(config)) or ():
                    if key == "core.hookspath" and value:
                        for path in self._expansions(value):
                            self._learn_hooks(top, path)
                    elif key.startswith(("include.", "includeif.")) and key.endswith(".path"):
                        waiting += [self._obey(parent(config), path) for path in self._expansions(value)]

    def _expansions(self, setting: str) -> list[str]:
        """Git reads `~` as a home, which is unknown here. Any folder above the workspace may be it."""
        if not setting.startswith("~"):
            return [setting]
        workspace, rest = self._tree.host_path, setting.partition("/")[2]
        return [f"{workspace[:at]}/{rest}" for at, character in enumerate(workspace) if character == "/"]

    def _learn_hooks(self, top: str, hooks_path: str) -> None:
        # Hooks kept at the top of the workspace must not make all of it protected.
        if self._follow(top, f"{hooks_path}/update") == "update":
            self._patterns = compiled((*self._lines, *(f"/{name}" for name in _HOOK_NAMES)))
        self._obey(top, hooks_path)

    def _obey(self, folder: str, name: str, *, only_if_elsewhere: bool = False) -> str | None:
        target = self._follow(folder, name)
        if target is not None:
            if not (only_if_elsewhere and target == child(folder, name)):
                self._obeyed.add(target)
            if self._tree.is_folder(target):
                self._learn_links(target, DIRECTORY, 1)
        return target

    def _learn_links(self, path: str, kind: str, depth: int) -> None:
        if kind == SYMLINK:
            if target := self._follow(".", path):
                self._obeyed.add(target)
        elif kind == DIRECTORY and depth:
            for name, inner in self._names(path):
                self._learn_links(child(path, name), inner, depth - 1)

    def _follow(self, folder: str, name: str) -> str | None:
        """Where a name leads, through any links, or None if that is outside the workspace."""
        current = "/" if name.startswith("/") else self._tree.on_host(folder)
        rest, hops = name.split("/")[::-1], 0
        while rest and hops < MAX_HOPS:
            step = posixpath.normpath(posixpath.join(current, rest.pop()))
            inside = self._tree.locate(step)
            target = self._link_target(inside) if inside else None
            if inside:
                self._on_the_way.add(inside)
            if inside is None or target is None:
                current = step
                continue
            self._links_on_the_way.add(inside)
            hops += 1
            current = "/" if target.startswith("/") else current
            rest += target.split("/")[::-1]
        return self._tree.locate(current)

    def _link_target(self, path: str) -> str | None:
        with suppress(OSError):
            return os.fsdecode(self._tree.link_target(path))
        return None

    def _names(self, folder: str) -> list[tuple[str, str]]:
        with suppress(OSError):
            return self._tree.names(folder)
        return []

    def _read(self, path: str) -> bytes:
        return read_or_nothing(self._tree, path, _MAX_CONFIG_BYTES)


def protected_changes(
    tree: Tree,
    patterns: list[str],
    changes: list[Change],
    new_content: Callable[[str, Entry], Iterable[bytes]],
) -> list[str]:
    protection = Protection(tree, patterns, (change.path for change in changes if change.after))
    protection.learn(folder for change in changes for folder in ancestors(change.path))

    def is_harmless(change: Change) -> bool:
        path, before, after = change
        if before and after and change.keeps_content and before.mode == after.mode:
            return True
        # An empty folder runs nothing, and neither do the samples that `git init` writes.
        if not (before and after) and (is_folder(before or after) or protection.is_unused_sample(path)):
            return True
        sides = [entry for entry in (before, after) if entry]
        if not protection.is_git_config(path):
            return False
        if any(entry.type != FILE or entry.size > _MAX_CONFIG_BYTES for entry in sides):
            return False
        old = b"".join(tree.content(path)) if before else b""
        return gitconfig.is_harmless_change(old, b"".join(new_content(path, after)) if after else b"")

    def is_covered(change: Change) -> bool:
        # A link can stand for a folder, so a pattern for folders covers it too.
        kinds = {entry.type for entry in (change.before, change.after) if entry}
        return (
            (bool(kinds - {FILE}) and protection.covers(change.path, folder=True))
            or (kinds != {DIRECTORY} and protection.covers(change.path, folder=False))
            or protection.diverts(change)
        )

    def leaves_a_command_to_git(change: Change) -> bool:
        """`git rebase --continue` runs the `exec` steps of a rebase that has stopped."""
        path, _, after = change
        if after is None or change.keeps_content or not path.endswith(_REBASE_PLAN):
            return False
        if after.type != FILE or after.size > _MAX_CONFIG_BYTES:
            return True
        return bool(_EXEC_STEP.search(b"".join(new_content(path, after))))

    return [
        change.path
        for change in changes
        if protection.wakes_a_repository(change)
        or leaves_a_command_to_git(change)
        or (is_covered(change) and not is_harmless(change))
    ]
