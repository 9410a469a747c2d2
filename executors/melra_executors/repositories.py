"""Find the Git repositories in a tree, by reading their files. Git itself is never run."""

from __future__ import annotations

import os
import posixpath
from contextlib import suppress

from melra_executors import gitindex
from melra_executors.changes import LINKED, ancestors, child, parent
from melra_executors.failure import Failure
from melra_executors.tree import Tree


def read_or_nothing(tree: Tree, path: str, limit: int) -> bytes:
    with suppress(OSError, Failure):
        return tree.read(path, limit) or b""
    return b""


def git_folder_of(tree: Tree, top: str) -> str | None:
    """Where the repository whose working tree is `top` keeps its index, if it is one."""
    marker = child(top, ".git")
    if tree.is_folder(marker):
        return marker
    pointer = os.fsdecode(read_or_nothing(tree, marker, 8192)).removeprefix("gitdir:").strip()
    return tree.locate(posixpath.join(tree.host_path, top, pointer)) if pointer else None


def repository_of(tree: Tree, path: str) -> tuple[str, str] | None:
    """The working tree and the index of the nearest repository above a path."""
    for top in ancestors(path):
        if folder := git_folder_of(tree, top):
            return top, child(folder, "index")
    return None


def index_content(tree: Tree, index: str) -> bytes:
    """A split index is given whole, if its shared part is there."""
    data = read_or_nothing(tree, index, gitindex.MAX_BYTES)
    if not (_may_be_split(tree, index) and (own := gitindex.parse(data)) and own.is_split):
        return data
    shared = gitindex.parse(read_or_nothing(tree, child(parent(index), own.shared_name), gitindex.MAX_BYTES))
    return own.joined(shared.entries).skipping(lambda _: None) if shared else data


def _may_be_split(tree: Tree, index: str) -> bool:
    with suppress(OSError):
        return any(name.startswith("sharedindex.") for name, _ in tree.names(parent(index)))
    return False


def as_tracked(top: str, path: str) -> bytes:
    return os.fsencode(path if top == "." else path[len(top) + 1 :])


def _below_git_folder(path: str) -> str:
    """The rest of a path from the slash after its Git folder on. Empty if it is in none."""
    if path.startswith(LINKED + "/"):
        return path[len(LINKED) :]
    _, found, rest = f"/{path}".partition("/.git/")
    return f"/{rest}" if found else ""


def in_git_folder(path: str) -> bool:
    return bool(_below_git_folder(path))


def folder_above(path: str, part: str) -> str | None:
    """The Git folder in whose `refs` or `objects` a path lies."""
    below = _below_git_folder(path)
    before, found, _ = below.partition(f"/{part}/")
    if not found or "/refs/" in f"{before}/" or before.endswith("/logs"):
        return None
    return path[: len(path) - len(below)] + before


def is_index(path: str) -> bool:
    below = _below_git_folder(path)
    return below.endswith("/index") and "/refs/" not in below


def is_locked_by_git(path: str) -> bool:
    """Whether Git changes this file only while it holds `<path>.lock`."""
    if not in_git_folder(path) or path.endswith((".lock", "/logs/HEAD")):
        return False
    name = posixpath.basename(path)
    return bool(folder_above(path, "refs")) or name in (
        "HEAD",
        "index",
        "packed-refs",
        "config",
        "shallow",
        "tables.list",
    )
