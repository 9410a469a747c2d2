"""Turn the paths in a request into link-free paths in the workspace.

This decides what a footprint names. It is not what confines an effect: an executor follows no
link at all, inside a sandbox that mounts nothing else.
"""

import errno
import os
import posixpath
import stat

from melra.contract.errors import MelraError
from melra.sandbox.backend import Site
from melra_executors.changes import MAX_NAME_BYTES, MAX_PATH_BYTES, within
from melra_executors.failure import path_too_long, printable


class Paths:
    def __init__(self, site: Site) -> None:
        self.root = str(site.workspace)
        self._spellings = [self.root, *map(str, site.aliases)]
        self._reserved = site.reserved

    def resolve(self, path: str, *, follow_last: bool = True, outside: str = "path_outside_workspace") -> str:
        if "\0" in path:
            raise MelraError("path_contains_null", "The path holds a NUL character.", "Take it out.")
        full = posixpath.join(self.root, path)
        folder, name = posixpath.split(full.rstrip("/") or "/")
        if follow_last or name in (".", ".."):
            real = os.path.realpath(full)
        else:
            real = posixpath.join(os.path.realpath(folder), name)
        relative = _relative(real, self.root)
        if relative is None:
            raise MelraError(
                outside,
                f"{path!r} leads outside the workspace, {self.root}.",
                "Name a path inside it. A link is followed only if it stays inside.",
            )
        if any(within(relative, reserved) for reserved in self._reserved):
            raise _reserved(path)
        _check_length(relative)
        if _loops(real if follow_last else posixpath.dirname(real)):
            raise MelraError("path_link_loop", f"{path!r} leads into a loop of links.", "Delete one of them.")
        if printable(relative) != relative:
            raise MelraError(
                "path_not_unicode",
                f"{path!r} leads to a name that is not UTF-8.",
                "Rename it with a command.",
            )
        return relative

    def refuse_holder_of_reserved(self, resolved: str) -> None:
        if any(within(reserved, resolved) for reserved in self._reserved):
            raise _reserved(resolved)

    def as_named(self, path: str) -> str:
        """The caller's own spelling, tidied. With `..` in it, only resolving can say what it means."""
        if ".." in path.split("/"):
            try:
                return self.resolve(path, follow_last=False)
            except MelraError:
                return path
        tidy = posixpath.normpath(path)
        return next(filter(None, (_relative(tidy, root) for root in self._spellings)), tidy)

    def status(self, resolved: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self.root}/{resolved}")
        except FileNotFoundError:
            return None

    def is_filled_folder(self, resolved: str) -> bool:
        status = self.status(resolved)
        if status is None or not stat.S_ISDIR(status.st_mode):
            return False
        with os.scandir(f"{self.root}/{resolved}") as entries:
            return next(entries, None) is not None


def _check_length(relative: str) -> None:
    # The system would say so only on reaching the name, which may be after its folders were made.
    raw = os.fsencode(relative)
    if len(raw) > MAX_PATH_BYTES or max(map(len, raw.split(b"/"))) > MAX_NAME_BYTES:
        limit = f"{MAX_PATH_BYTES} bytes, and {MAX_NAME_BYTES} for one name"
        raise MelraError.of(path_too_long(relative, limit))


def _loops(real: str) -> bool:
    try:
        os.stat(real)
    except OSError as error:
        return error.errno == errno.ELOOP
    return False


def _relative(path: str, root: str) -> str | None:
    if path == root:
        return "."
    return path[len(root) + 1 :] if path.startswith(root + "/") else None


def _reserved(path: str) -> MelraError:
    return MelraError(
        "path_reserved",
        f"{path!r} is, or holds, MELRA's own home, which no effect may touch.",
        "Leave it alone. The operator can set MELRA_HOME to a folder outside the workspace.",
    )
