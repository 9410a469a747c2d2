"""Turn the paths in a request into link-free paths in the workspace.

This decides what a footprint names. It is not what confines an effect: an executor follows no
link at all, inside a sandbox that mounts nothing else.
"""

import errno
import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from melra.contract.errors import MelraError
from melra.sandbox.backend import Site
from melra.workspace.suggestions import near_paths
from melra_executors.changes import LINKED, MAX_NAME_BYTES, MAX_PATH_BYTES, ancestors, within
from melra_executors.failure import Failure, os_failure, path_too_long, printable
from melra_executors.hiding import IGNORE_FILE, Hiding, hidden_path, hiding_patterns
from melra_executors.tree import Tree


class Paths:
    def __init__(self, site: Site, hidden: Sequence[str] = ()) -> None:
        self._hidden = hidden
        self.root = str(site.workspace)
        self._patterns = hiding_patterns(tuple(hidden), self.root)
        self._spellings = [self.root, *map(str, site.aliases)]
        self._reserved = site.reserved
        self._is_linked = site.linked is not None

    def resolve(self, path: str, *, follow_last: bool = True, outside: str = "path_outside_workspace") -> str:
        resolved = self.locate(path, follow_last=follow_last, outside=outside)
        # By either name: a hidden link hides what it leads to, and a link to a hidden file shows nothing.
        spellings = {resolved}
        if path != resolved:
            named = posixpath.normpath(posixpath.join(self.root, path))
            spellings.update(filter(None, (_relative(named, root) for root in self._spellings)))
        if any(map(self.hidden_part, spellings)):
            raise MelraError.of(hidden_path(path))
        return resolved

    def hidden_part(self, relative: str) -> str | None:
        """The path itself if it is hidden, or the hidden folder that it lies in."""
        if self._may_hide(relative):
            with self._looking() as (tree, hiding):
                # As in Git, and as for commands, a link is no folder.
                on_host = tree.on_host(relative)
                is_folder = os.path.isdir(on_host) and not os.path.islink(on_host)
                return hiding.hidden_part(relative, folder=is_folder)
        return None

    def _may_hide(self, relative: str) -> bool:
        """A quick no, since every path of every request is asked about."""
        folders = ancestors(relative)
        return any(self._policy_hides(each) for each in (relative, *folders[:-1])) or any(
            os.access(f"{self.root}/{folder}/{IGNORE_FILE}", os.F_OK, follow_symlinks=False)
            for folder in folders
        )

    def _policy_hides(self, path: str) -> bool:
        return bool(self._patterns) and any(
            self._patterns.verdict(path, folder=each) for each in (False, True)
        )

    def missing(self, resolved: str) -> MelraError:
        """The error for a path that is not there, with those that nearly match it."""
        failure, near = os_failure(errno.ENOENT, resolved), []
        with suppress(MelraError), self._looking() as (tree, hiding):
            near = near_paths(tree, hiding, resolved, self._reserved)
        fix = f"Did you mean {' or '.join(map(repr, near))}?" if near else failure.fix
        return MelraError(failure.code, failure.cause, fix)

    @contextmanager
    def _looking(self) -> Iterator[tuple[Tree, Hiding]]:
        try:
            with closing(Tree(self.root, self.root)) as tree:
                yield tree, Hiding(tree, self._hidden)
        except Failure as failure:
            raise MelraError.of(failure) from None
        except OSError as error:
            raise MelraError.of(os_failure(error.errno, str(error.filename))) from None

    def locate(self, path: str, *, follow_last: bool = True, outside: str = "path_outside_workspace") -> str:
        """As `resolve`, whether the path is hidden or not."""
        if "\0" in path:
            raise MelraError("path_contains_null", "The path holds a NUL character.", "Take it out.")
        real = full = posixpath.join(self.root, path)
        if not (is_plain := self._is_plain(path)):
            folder, name = posixpath.split(full.rstrip("/") or "/")
            follows = follow_last or name in (".", "..")
            real = os.path.realpath(full) if follows else posixpath.join(os.path.realpath(folder), name)
        relative = _relative(real, self.root)
        if relative is None:
            raise MelraError(
                outside,
                f"{path!r} leads outside the workspace, {self.root}.",
                "Name a path inside it. A link is followed only if it stays inside.",
            )
        if any(within(relative, reserved) for reserved in self._reserved):
            raise _reserved(path)
        if self._is_linked and within(relative, LINKED):
            raise MelraError(
                "path_reserved", f"No file here may be named {LINKED!r}.", "Choose another name."
            )
        _check_length(relative)
        if not is_plain and _loops(real if follow_last else posixpath.dirname(real)):
            raise MelraError("path_link_loop", f"{path!r} leads into a loop of links.", "Delete one of them.")
        if printable(relative) != relative:
            raise MelraError(
                "path_not_unicode",
                f"{path!r} leads to a name that is not UTF-8.",
                "Rename it with a command.",
            )
        return relative

    def _is_plain(self, path: str) -> bool:
        """Whether it is relative, tidy and free of links, as most are. The root is known to be."""
        here = self.root
        for name in path.split("/"):
            here = f"{here}/{name}"
            if name in ("", ".", "..") or os.path.islink(here):
                return False
        return True

    def refuse_holder_of_reserved(self, resolved: str) -> None:
        if any(within(reserved, resolved) for reserved in self._reserved):
            raise _reserved(resolved)

    def as_named(self, path: str) -> str:
        """The caller's own spelling, tidied. With `..` in it, only resolving can say what it means."""
        if ".." in path.split("/"):
            try:
                return self.locate(path, follow_last=False)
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
