"""Show a command the real workspace, where no overlay stands between them.

Only what exists when the command starts can be guarded.
"""

from __future__ import annotations

import os

from melra_executors import linux
from melra_executors.changes import DIRECTORY, OTHER, SYMLINK, ancestors, parent, within
from melra_executors.protection import Protection, compiled
from melra_executors.tree import Tree, outermost

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message, Pipe

_BIND = linux.MS_BIND | linux.MS_REC
# The kernel follows no more links than this.
_MAX_HOPS = 40


def bind_guarded(source: str, workspace: str, request: Message, pipe: Pipe) -> None:
    linux.mount(source, workspace, flags=_BIND)
    tree = Tree(workspace, workspace, pipe.pulse)
    reserved = request["reserved"]
    found = list(tree.walk(".", lambda folder: folder not in reserved and tree.can_list(folder)))
    channels = [path for path, kind in found if kind == OTHER]
    # What cannot be listed may still hold a socket whose name is known.
    folders = (path for path, kind in found if kind == DIRECTORY and path not in reserved)
    unseen = [folder for folder in folders if not tree.can_list(folder)]
    protected = _protected(tree, request, found) if request["view"] == "direct" else []
    # A mount point cannot be renamed, so a guarded path cannot be moved out from under its guard.
    for folder in sorted({above for path in (*protected, *reserved) for above in ancestors(path)[:-1]}):
        _bind_onto(tree, folder)
    for path in protected:
        _bind_onto(tree, path)
        if not os.path.islink(f"{workspace}/{path}"):
            linux.make_read_only(f"{workspace}/{path}")
    for folder in unseen:
        with tree.folder(folder) as fd:
            linux.cover(f"/proc/self/fd/{fd}")
    for path in channels:
        _bind_onto(tree, path, "/dev/null")
    if request["view"] != "direct":
        linux.make_read_only(workspace)
    tree.close()


def _protected(tree: Tree, request: Message, found: list[tuple[str, str]]) -> list[str]:
    protection = Protection(tree, request["protected"])
    protection.learn(parent(path) for path, _ in found if path.rpartition("/")[2] == ".git")
    kinds = {path: kind for path, kind in found if kind != OTHER}
    links = {path for path, kind in kinds.items() if kind == SYMLINK}
    obeyed = {path for path, kind in kinds.items() if protection.covers(path, folder=kind == DIRECTORY)}
    # A link can stand for a folder. One that is only on the way to something protects nothing itself.
    patterns = compiled(tuple(request["protected"]))
    named = {link for link in links if any(patterns.covers(link, folder=each) for each in (True, False))}
    paths, obeyed = obeyed | named, obeyed - links | named
    while followed := {link for link in links if not obeyed.isdisjoint((link, *ancestors(link)))}:
        links -= followed
        ways = {path for link in followed for path in _way(tree, link) if path in kinds}
        paths |= ways
        obeyed = {path for path in ways if kinds[path] == DIRECTORY}
    return outermost(path for path in paths if not any(within(path, each) for each in request["reserved"]))


def _way(tree: Tree, link: str) -> list[str]:
    """The links in the workspace that following this one passes, and where it ends."""
    root = tree.host_path
    here, rest, passed = root, link.split("/"), list[str]()
    while rest and len(passed) <= _MAX_HOPS:
        step = os.path.normpath(os.path.join(here, rest.pop(0)))
        try:
            target = os.readlink(step)
        except OSError:
            here = step
            continue
        passed.append(step)
        here = "/" if target.startswith("/") else here
        rest[:0] = target.split("/")
    return [
        path[len(root) + 1 :] for path in (*passed, *([] if rest else [here])) if path.startswith(f"{root}/")
    ]


def _bind_onto(tree: Tree, path: str, source: str | None = None) -> None:
    # Through its descriptor even a link can be mounted on, and can then be neither removed nor replaced.
    with tree.open(path, os.O_PATH | os.O_NOFOLLOW) as fd:
        here = f"/proc/self/fd/{fd}"
        linux.mount(source or here, here, flags=_BIND)
