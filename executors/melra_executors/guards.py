"""Show a command the real workspace, where no overlay stands between them.

Only what exists when the command starts can be guarded.
"""

from __future__ import annotations

import _socket
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress

from melra_executors import linux
from melra_executors.changes import (
    DIRECTORY,
    MAX_HOPS,
    OTHER,
    SYMLINK,
    ancestors,
    child,
    name_of,
    parent,
    within,
)
from melra_executors.failure import Failure, printable
from melra_executors.protection import Protection, compiled
from melra_executors.tree import ABSENT, Tree, checked_length, outermost, type_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message, Pipe

_BIND = linux.MS_BIND | linux.MS_REC


class Guards:
    """The mounts that guard paths. The kernel takes one away when its path is replaced from outside."""

    def __init__(self, workspace: str, hidden: list[str], protected: list[str]) -> None:
        self._hidden = [f"{workspace}/{path}" for path in hidden]
        self._protected = [f"{workspace}/{path}" for path in protected]

    def lost(self) -> str | None:
        if any(map(_is_unmasked, self._hidden)):
            return "hidden"
        return "protected" if any(map(_is_writable, self._protected)) else None


def _is_unmasked(path: str) -> bool:
    try:
        status = os.lstat(path)
        # A cover is a filesystem of its own, with mode 0.
        is_covered = status.st_mode == stat.S_IFDIR and status.st_dev != os.stat(parent(path)).st_dev
    except OSError:
        return False
    return not (is_covered or stat.S_ISCHR(status.st_mode))


def _is_writable(path: str) -> bool:
    try:
        return not (os.path.islink(path) or os.statvfs(path).f_flag & os.ST_RDONLY)
    except OSError:
        return False


def protected_place(path: str) -> Failure:
    return Failure(
        f"terminal_writes_protected:{printable(path)}",
        f"{path!r} is protected, so it is never written directly.",
        "Take it out of `writes`. A command that is run can change it, and a person is then shown the diff.",
    )


def prepare_places(source: str, workspace: str, request: Message) -> None:
    """Refuse a protected place before anything is made, and make the places that are known to be folders."""
    tree, declared = Tree(source, workspace), set(request["direct"]) - set(request["scratch"])
    protection = Protection(tree, request["protected"])
    protection.learn(above for path in declared for above in ancestors(path))
    for path in sorted(declared):
        if protection.covers(path, folder=not tree.status(path) or tree.is_folder(path)):
            raise protected_place(path)
    for path in request["direct"]:
        if path not in declared or path in request.get("folders", ()):
            _make(tree, path, as_file=False)
    tree.close()


def make_places(source: str, paths: list[str]) -> None:
    """Only what exists can be mounted. A missing name becomes a folder, or with an extension a file."""
    tree = Tree(source)
    for path in paths:
        _make(tree, path, as_file=bool(os.path.splitext(path)[1]))
    tree.close()


def _make(tree: Tree, path: str, *, as_file: bool) -> None:
    for each in [*reversed(ancestors(path)[:-1]), path]:
        if tree.status(each) is None:
            name = name_of(each)
            with tree.folder(parent(each)) as fd, suppress(FileExistsError):
                if each == path and as_file:
                    os.close(os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666, dir_fd=fd))
                else:
                    os.mkdir(name, dir_fd=fd)


def bind_guarded(source: str, workspace: str, request: Message, pipe: Pipe, *, whole: bool) -> None:
    """Bind the paths in `direct` writable. Unless `whole`, an overlay is there for the rest.

    The request is given `guards`, which tells later whether they still hold.
    """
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
    masked = [path for path in request["hidden"] if _in_any(path, tops) and path not in reserved]
    hidden = [path for path in masked if tree.status(path)]
    unentered = {*reserved, *hidden}
    found = [(top, type_of(status)) for top in tops if top != "." and (status := tree.status(top))]
    # What cannot be listed may still hold a socket whose name is known.
    unseen: list[str] = []
    found += _walk(tree, list(filter(tree.is_folder, tops)), unentered, unseen)
    scratch = set(request["scratch"])
    guarded = set(direct) - scratch
    rows = [row for row in found if guarded and _in_any(row[0], guarded) and not _in_any(row[0], scratch)]
    protected = _protected(tree, request, rows, guarded)
    # A mount point cannot be renamed, so a guarded path cannot be moved out from under its guard.
    pinned = {above for path in (*protected, *reserved, *hidden) for above in ancestors(path)[:-1]}
    # Others go on working meanwhile, and what has gone needs no guard.
    for folder in sorted(folder for folder in pinned if _in_any(folder, direct)):
        with suppress(FileNotFoundError):
            _bind_onto(tree, folder)
    for path in protected:
        with suppress(FileNotFoundError):
            _bind_onto(tree, path)
            if not os.path.islink(f"{workspace}/{path}"):
                linux.make_read_only(f"{workspace}/{path}")
    for folder in unseen:
        with suppress(FileNotFoundError), tree.folder(folder) as fd:
            linux.cover(f"/proc/self/fd/{fd}")
    special = [path for path, kind in found if kind == OTHER]
    # A server must be able to remove the socket that its last run left.
    special = [path for path in special if not (_in_any(path, direct) and _is_dead_socket(tree, path))]
    for path in [*hidden, *special]:
        with suppress(FileNotFoundError):
            _mask(tree, path)
    tree.close()
    request["guards"] = Guards(workspace, masked, protected)


def _walk(tree: Tree, waiting: list[str], left_out: set[str], unseen: list[str]) -> Iterator[tuple[str, str]]:
    """Every path below these folders, with its type. Folders that cannot be listed are added to `unseen`."""
    while waiting:
        folder = waiting.pop()
        try:
            names = tree.names(folder)
        except OSError as error:
            unseen += [] if error.errno in ABSENT else [folder]
            continue
        for name, kind in names:
            if (path := checked_length(child(folder, name))) not in left_out:
                yield path, kind
                waiting += [path] if kind == DIRECTORY else []


def _is_dead_socket(tree: Tree, path: str) -> bool:
    """One that nobody is bound to, which is for good. Asking with a datagram socket tells no server."""
    probe = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        with tree.open(path, os.O_PATH) as fd:
            if stat.S_ISSOCK(os.fstat(fd).st_mode):
                probe.connect(f"/proc/self/fd/{fd}")
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    finally:
        probe.close()
    return False


def _mask(tree: Tree, path: str) -> None:
    if tree.is_folder(path):
        # Closed and not empty, or Git would take its files for deleted.
        with tree.folder(path) as fd:
            linux.cover(f"/proc/self/fd/{fd}", 0)
    else:
        _bind_onto(tree, path, "/dev/null")


def _in_any(path: str, folders: Collection[str]) -> bool:
    return any(each in folders for each in (path, *ancestors(path)))


def _protected(tree: Tree, request: Message, found: list[tuple[str, str]], tops: set[str]) -> list[str]:
    protection = Protection(tree, request["protected"])
    repositories = [parent(path) for path, _ in found if name_of(path) == ".git"]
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
    while rest and len(passed) <= MAX_HOPS:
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
