"""What a forked executor has in hand: its pipe, its request and the workspace."""

from __future__ import annotations

import os
from collections.abc import Iterable

from melra_executors import landlock, linux
from melra_executors.changes import LINKED, parent
from melra_executors.hiding import Hiding
from melra_executors.tree import Linked, Tree, outermost

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message, Pipe


# Each narrows itself before it touches anything, so one process can serve several with the same footprint.
REPEATABLE = frozenset({"read", "stat", "hash", "observe", "write", "edit", "mkdir"})


class Unfit(Exception):
    """This process narrowed itself for an earlier request, to something other than what this one needs."""


class Job:
    def __init__(self, pipe: Pipe, setup: Message, request: Message, blob: bytes) -> None:
        self._domain: object = None
        self.pipe = pipe
        self.setup = setup
        self.request = request
        self.blob = blob
        linked = setup["linked"] and Linked(*setup["linked"])
        self.tree = Tree(setup["root"], setup["workspace"], pipe.pulse, linked)

    def confine(
        self,
        *,
        read: Iterable[str] = (),
        write: Iterable[str] = (),
        besides: Iterable[tuple[int, int]] = (),
        past_permissions: bool = False,
    ) -> None:
        """Narrow this process, for good, to the folders that hold these paths.

        A rule names a folder and not a file, because a file that is saved again is a new inode.

        `besides` are rules for what lies outside the workspace.

        `past_permissions` keeps the capability that passes over the permission bits of the user's
        own files. Handling a command's changes needs it, as a command may leave a folder at mode 0.
        """
        tree = self.tree
        readable = {path if tree.is_folder(path) else tree.nearest_folder(path) for path in set(read)}
        parents = {parent(path) for path in write}
        writable = {path if tree.is_folder(path) else tree.nearest_folder(path) for path in parents}
        if tree.linked and "." in readable:
            readable.add(LINKED)
        rules = [
            (tree.descriptor(folder, os.O_PATH), access)
            for folders, access in ((readable, landlock.READ), (writable, landlock.WRITE))
            for linked in (False, True)
            for folder in _few(outermost(each for each in folders if tree.is_linked(each) == linked))
        ]
        every = [*rules, *besides]
        # A rule keeps its inode alive, so no other folder can come to have that number.
        domain = past_permissions, {(*os.fstat(fd)[1:3], access) for fd, access in every}
        if self._domain is None:
            landlock.restrict(self.setup["landlock"], every)
            if not past_permissions:
                linux.drop_capabilities()
        elif domain != self._domain:
            raise Unfit
        self._domain = domain
        for fd, _ in rules:
            os.close(fd)

    def hiding(self, folder: str = ".") -> Hiding:
        """Ask before `confine`, while the rules of the folders above this one can still be read."""
        hiding = Hiding(self.tree, self.setup["hidden"])
        hiding.has_rules_for(folder)
        return hiding

    def tell(self, found: Message) -> None:
        """What the supervisor should know before the change set that follows."""
        self.pipe.send({"type": "found", **found})

    def answer(self, output: Message, blob: bytes = b"") -> None:
        self.pipe.send({"type": "result", **output}, blob)


def _few(folders: list[str]) -> list[str]:
    # Each rule holds a descriptor open.
    return folders if len(folders) <= 256 else [os.path.commonpath(folders) or "."]
