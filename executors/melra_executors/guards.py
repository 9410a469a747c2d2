"""Show a command the real workspace, where no overlay stands between them.

Only what exists when the command starts can be guarded.
"""

from __future__ import annotations

import os
from collections.abc import Collection

from melra_executors import linux
from melra_executors.changes import DIRECTORY, OTHER, SYMLINK, ancestors, parent, within
from melra_executors.protection import Protection, compiled
from melra_executors.tree import Tree, outermost, type_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message, Pipe

_BIND = linux.MS_BIND | linux.MS_REC
# The kernel follows no more links than this.
_MAX_HOPS = 40


def make_places(source: str, paths: list[str]) -> None:
    """Only what exists can be mounted. A missing name becomes a folder, or with an extension a file."""
    tree = Tree(source)
    for path in paths:
        for each in [*reversed(ancestors(path)[:-1]), path]:
            if tree.status(each) is None:
                name = each.rpartition("/")[2]
                with tree.folder(parent(each)) as fd:
                    if each == path and os.path.splitext(name)[1]:
                        os.close(os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666, dir_fd=fd))
                    else:
                        os.mkdir(name, dir_fd=fd)
    tree.close()


def bind_guarded(source: str, workspace: str, request: Message, pipe: Pipe, *, whole: bool) -> None:
    """Bind the paths in `direct` writable. Unless `whole`, an overlay is there for the rest."""
    direct, reserved = request["direct"], request["reserved"]
    if whole:
        linux.mount(source, workspace, flags=_BIND)
        if direct != ["."]:
            linux.make_read_only(workspace)
    real, tree = Tree(source), Tree(workspace, workspace, pipe.pulse)
    for path in direct if direct != ["."] else ():
        with real.open(path, os.O_PATH) as fd:
            _bind_onto(tree, path, f"/proc/self/fd/{fd}")
    real.close()

    tops = ["."] if whole else direct
    hidden = [path for path in request["hidden"] if _in_any(path, tops) and tree.status(path)]
    unentered = {*reserved, *hidden}
    found = [(top, type_of(status)) for top in tops if top != "." and (status := tree.status(top))]
    for top in filter(tree.is_folder, tops):
        found += tree.walk(top, lambda folder: folder not in unentered and tree.can_list(folder))
    found = [(path, kind) for path, kind in found if path not in unentered]
    # What cannot be listed may still hold a socket whose name is known.
    unseen = [path for path, kind in found if kind == DIRECTORY and not tree.can_list(path)]
    guarded = set(direct) - set(request["scratch"])
    protected = _protected(tree, request, [row for row in found if _in_any(row[0], guarded)], guarded)
    # A mount point cannot be renamed, so a guarded path cannot be moved out from under its guard.
    pinned = {above for path in (*protected, *reserved, *hidden) for above in ancestors(path)[:-1]}
    for folder in sorted(folder for folder in pinned if _in_any(folder, direct)):
        _bind_onto(tree, folder)
    for path in protected:
        _bind_onto(tree, path)
        if not os.path.islink(f"{workspace}/{path}"):
            linux.make_read_only(f"{workspace}/{path}")
    for folder in unseen:
        with tree.folder(folder) as fd:
            linux.cover(f"/proc/self/fd/{fd}")
    for path in [*hidden, *(path for path, kind in found if kind == OTHER)]:
        if tree.is_folder(path):
            # Closed and not empty, or Git would take its files for deleted.
            with tree.folder(path) as fd:
                linux.cover(f"/proc/self/fd/{fd}", 0)
        else:
            _bind_onto(tree, path, "/dev/null")
    tree.close()


def _in_any(path: str, folders: Collection[str]) -> bool:
    return any(each in folders for each in (path, *ancestors(path)))


def _protected(tree: Tree, request: Message, found: list[tuple[str, str]], tops: set[str]) -> list[str]:
    protection = Protection(tree, request["protected"])
    repositories = [parent(path) for path, _ in found if path.rpartition("/")[2] == ".git"]
    protection.learn([*repositories, *(above for top in tops for above in ancestors(top))])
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
