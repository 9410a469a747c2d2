"""What a one-shot executor has in hand: its pipe, its request and the workspace."""

from __future__ import annotations

import os
from collections.abc import Iterable

from melra_executors import landlock, linux
from melra_executors.changes import parent
from melra_executors.tree import Tree, outermost

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message, Pipe


class Job:
    def __init__(self, pipe: Pipe, setup: Message, request: Message, blob: bytes) -> None:
        self.pipe = pipe
        self.setup = setup
        self.request = request
        self.blob = blob
        self.tree = Tree(setup["root"], setup["workspace"], pipe.pulse)

    def confine(
        self,
        *,
        read: Iterable[str] = (),
        write: Iterable[str] = (),
        also_read: Tree | None = None,
        past_permissions: bool = False,
    ) -> None:
        """Narrow this process, for good, to the folders that hold these paths.

        A rule names a folder and not a file, because a file that is saved again is a new inode.

        `past_permissions` keeps the capability that passes over the permission bits of the user's
        own files. Handling a command's changes needs it, as a command may leave a folder at mode 0.
        """
        tree = self.tree
        readable = {path if tree.is_folder(path) else tree.nearest_folder(path) for path in set(read)}
        parents = {parent(path) for path in write}
        writable = {path if tree.is_folder(path) else tree.nearest_folder(path) for path in parents}
        rules = [
            (linux.open_beneath(tree.root, folder, os.O_PATH), access)
            for folders, access in ((readable, landlock.READ), (writable, landlock.WRITE))
            for folder in _few(outermost(folders))
        ]
        if also_read:
            rules.append((also_read.root, landlock.READ))
        landlock.restrict(self.setup["landlock"], rules)
        if not past_permissions:
            linux.drop_capabilities()

    def answer(self, output: Message, blob: bytes = b"") -> None:
        self.pipe.send({"type": "result", **output}, blob)


def _few(folders: list[str]) -> list[str]:
    # Each rule holds a descriptor open.
    return folders if len(folders) <= 256 else [os.path.commonpath(folders) or "."]
