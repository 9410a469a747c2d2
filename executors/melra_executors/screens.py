"""A live, read-only view of the workspace in which a hidden file is never there, not even for a moment.

A mount that covers a file is lost when the user saves that file, and a new file has no cover at all.
So nothing is covered. A **screened** folder is an empty one in memory, into which each name is mounted
once it is known not to be hidden. That takes a mount for each file, so past a budget folders are shown
**whole**, unless they hold something hidden.
"""

from __future__ import annotations

import os
import stat
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from melra_executors import linux
from melra_executors.changes import DIRECTORY, OTHER, ancestors, child, name_of, parent
from melra_executors.failure import Failure
from melra_executors.hiding import IGNORE_FILE, Hiding
from melra_executors.scratch import named_as_scratch
from melra_executors.tree import Tree
from melra_executors.watching import Watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

SCREENED_NAMES = 10_000
# Half of the kernel's usual limit on mounts. What does not fit is left out.
_MAX_NAMES = 50_000
# Each look at a name costs in proportion to its depth. What lies deeper is left out too.
MAX_DEPTH = 64


class Screens:
    def __init__(self, source: str, skeleton: str, setup: Message, pulse: Callable[[], None]) -> None:
        """`source` and `skeleton` may be covered afterwards."""
        self._view, self._setup = setup["workspace"], setup
        self._real = Tree(source, self._view, pulse)
        linux.mount("tmpfs", skeleton, "tmpfs", linux.MS_NOSUID | linux.MS_NODEV, "mode=0755")
        linux.mount(skeleton, self._view, flags=linux.MS_BIND)
        linux.make_read_only(self._view)
        self._skeleton = os.open(skeleton, os.O_PATH)
        self._patterns: list[str] = setup["hidden"]
        self._hiding = Hiding(self._real, self._patterns)
        # Once hidden, always: an editor that saves `.melraignore` leaves it empty for a moment.
        self._hidden: set[str] = set()
        self._holding_hidden: set[str] = set()
        # For each screened folder, what each of its names shows.
        self._shown: dict[str, dict[str, object]] = {".": {}}
        self._count = 0
        # The names in folders that have been given a screen and are still to be filled.
        self._promises: dict[str, int] = {}
        self._promised = 0
        self._whole: set[str] = set()
        self._unfilled: deque[str] = deque()
        self.watcher = Watcher(f"/proc/self/fd/{self._real.root}")

    def learn(self, patterns: list[str], hidden: list[str]) -> None:
        """What the supervisor knows to be hidden, in folders that are shown whole too."""
        if patterns != self._patterns or not self._hidden.issuperset(hidden) or not self._count:
            self._patterns = patterns
            self._hidden.update(hidden)
            self._holding_hidden.update(folder for path in hidden for folder in ancestors(path))
            self._look_at_all()

    def refresh(self) -> None:
        changes = self.watcher.changes()
        if changes is None or self._rules_changed(changes):
            self._look_at_all()
            return
        for folder, name in dict.fromkeys((folder, name) for folder, name, _ in changes):
            if folder in self._shown:
                self._update(folder, name)
        self._fill()

    def _rules_changed(self, changes: list[tuple[str, str, bool]]) -> bool:
        # The rules of a folder that has been replaced are another folder's.
        ruled = {folder for path in self._hiding.sources for folder in ancestors(path)}
        is_named = any(name == IGNORE_FILE or child(folder, name) in ruled for folder, name, _ in changes)
        return is_named or self._hiding.is_outdated()

    def _look_at_all(self) -> None:
        self.watcher.close()
        self.watcher = Watcher(f"/proc/self/fd/{self._real.root}")
        self._hiding = Hiding(self._real, self._patterns)
        self._unfilled = deque(["."])
        self._fill()

    def _fill(self) -> None:
        """Nearest the top first, which is where secrets are kept."""
        while self._unfilled:
            folder = self._unfilled.popleft()
            self._promised -= self._promises.pop(folder, 0)
            if folder in self._shown:
                self.watcher.add(folder)
                self._hiding.forget(folder)
                for name in {*self._shown[folder], *self._names(folder)}:
                    self._update(folder, name)

    def _names(self, folder: str) -> list[str]:
        with suppress(OSError):
            return [name for name, _ in self._real.names(folder)]
        return []

    def _update(self, folder: str, name: str) -> None:
        path, names = child(folder, name), self._shown[folder]
        self._real.pulse()
        try:
            with self._real.open(path, os.O_PATH | os.O_NOFOLLOW) as fd:
                status = os.fstat(fd)
                if wanted := self._identity(path, fd, status):
                    if names.get(name) != wanted or (path in self._whole and path in self._holding_hidden):
                        self._remove(path)
                        self._place(path, fd, status, wanted)
                    elif path in self._shown:
                        self._unfilled.append(path)
                    return
        except (OSError, Failure):
            # It has gone, or nobody can tell whether it is hidden.
            pass
        self._remove(path)

    def _identity(self, path: str, fd: int, status: os.stat_result) -> object:
        """None for what is not to be shown. Through a socket or a FIFO lies a way out."""
        kind = stat.S_IFMT(status.st_mode)
        if path in self._hidden or self._hiding.hides(path, folder=kind == stat.S_IFDIR):
            self._hidden.add(path)
            return None
        if kind == stat.S_IFLNK:
            return os.readlink("", dir_fd=fd)
        return (kind, status.st_dev, status.st_ino) if kind in (stat.S_IFREG, stat.S_IFDIR) else None

    def _place(self, path: str, fd: int, status: os.stat_result, identity: object) -> None:
        if self._count >= _MAX_NAMES or path.count("/") >= MAX_DEPTH:
            return
        is_folder = stat.S_ISDIR(status.st_mode)
        if isinstance(identity, str):
            os.symlink(identity, path, dir_fd=self._skeleton)
        elif is_folder:
            os.mkdir(path, 0o755, dir_fd=self._skeleton)
        else:
            # Until it is mounted on, it must not pass for an empty file.
            os.mknod(path, stat.S_IFREG, dir_fd=self._skeleton)
        self._shown[parent(path)][name_of(path)] = identity
        self._count += 1
        if is_folder and self._deserves_a_screen(path):
            self._shown[path] = {}
            self._unfilled.append(path)
        elif not isinstance(identity, str):
            if is_folder:
                self._whole.add(path)
                cover_ways_out(self._real, path)
            linux.mount(f"/proc/self/fd/{fd}", f"{self._view}/{path}", flags=linux.MS_BIND | linux.MS_REC)

    def _deserves_a_screen(self, folder: str) -> bool:
        if folder in self._holding_hidden:
            return True
        # No rule applies in the first, and none in the second unless it names it.
        name = name_of(folder)
        if name == ".git" or (named_as_scratch(self._setup, folder) and not self._hiding.mentions(name)):
            return False
        if self._count + self._promised + (size := len(self._names(folder))) <= SCREENED_NAMES:
            self._promised += size
            self._promises[folder] = size
            return True
        return self._holds_hidden(folder)

    def _holds_hidden(self, top: str) -> bool:
        """A folder can arrive with its files in it, before the supervisor has seen them."""
        waiting = [top]
        while waiting:
            self._real.pulse()
            for name, kind in self._real.names(folder := waiting.pop()):
                path, is_folder = child(folder, name), kind == DIRECTORY
                if path.count("/") >= MAX_DEPTH or self._hiding.hides(path, folder=is_folder):
                    return True
                waiting += [path] if is_folder and not named_as_scratch(self._setup, path) else []
        return False

    def _remove(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        waiting = [path] if name in self._shown[folder or "."] else []
        for each in waiting:
            waiting += [child(each, below) for below in self._shown.get(each, ())]
        for each in reversed(waiting):
            self._real.pulse()
            is_folder = each in self._whole or each in self._shown
            if self._shown.pop(each, None) is None:
                # A link has no mount, and neither has a file that could not be given one.
                with suppress(OSError):
                    linux.detach(f"{self._view}/{each}")
            (os.rmdir if is_folder else os.unlink)(each, dir_fd=self._skeleton)
            self.watcher.remove(each)
            self._whole.discard(each)
            del self._shown[parent(each)][name_of(each)]
            self._count -= 1


def cover_ways_out(tree: Tree, top: str) -> None:
    """Cover sockets and FIFOs where they really are, so that every view of a folder has the covers.

    Landlock also stops those that come later, but not on every kernel, nor a FIFO under /tmp.
    """
    waiting = [top]
    while waiting:
        tree.pulse()
        try:
            with tree.open(folder := waiting.pop(), os.O_PATH | os.O_DIRECTORY) as fd:
                if folder.count("/") >= MAX_DEPTH or not tree.can_list(folder):
                    linux.cover(f"/proc/self/fd/{fd}")
                    continue
            names = tree.names(folder)
        except (FileNotFoundError, NotADirectoryError):
            continue
        waiting += [child(folder, name) for name, kind in names if kind == DIRECTORY]
        for path in [child(folder, name) for name, kind in names if kind == OTHER]:
            with suppress(FileNotFoundError), tree.open(path, os.O_PATH) as fd:
                if not stat.S_ISCHR(os.fstat(fd).st_mode):
                    linux.mount(os.devnull, f"/proc/self/fd/{fd}", flags=linux.MS_BIND)
