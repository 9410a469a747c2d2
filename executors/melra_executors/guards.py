"""Show a command the real workspace, where no overlay stands between them.

Only what exists when the command starts can be guarded.
"""

from __future__ import annotations

import os

from melra_executors import linux
from melra_executors.changes import DIRECTORY, OTHER, SYMLINK, ancestors, parent
from melra_executors.protection import Protection
from melra_executors.tree import Tree, outermost

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message, Pipe

_BIND = linux.MS_BIND | linux.MS_REC


def bind_guarded(source: str, workspace: str, request: Message, pipe: Pipe) -> None:
    linux.mount(source, workspace, flags=_BIND)
    tree = Tree(workspace, workspace, pipe.pulse)
    reserved = request["reserved"]
    found = list(tree.walk(".", lambda folder: folder not in reserved and tree.can_list(folder)))
    channels = [path for path, kind in found if kind == OTHER]
    protected = []
    if request["view"] == "direct":
        protection = Protection(tree, request["protected"])
        protection.learn(parent(path) for path, _ in found if path.rpartition("/")[2] == ".git")
        protected = outermost(
            path
            for path, kind in found
            if kind not in (SYMLINK, OTHER) and protection.covers(path, folder=kind == DIRECTORY)
        )
    # A mount point cannot be renamed, so a guarded path cannot be moved out from under its guard.
    for folder in sorted({above for path in (*protected, *reserved) for above in ancestors(path)[:-1]}):
        _bind_onto(tree, folder)
    for path in protected:
        _bind_onto(tree, path)
        linux.make_read_only(f"{workspace}/{path}")
    for path in channels:
        _bind_onto(tree, path, "/dev/null")
    if request["view"] != "direct":
        linux.make_read_only(workspace)
    tree.close()


def _bind_onto(tree: Tree, path: str, source: str | None = None) -> None:
    with tree.open(path, os.O_PATH) as fd:
        here = f"/proc/self/fd/{fd}"
        linux.mount(source or here, here, flags=_BIND)
