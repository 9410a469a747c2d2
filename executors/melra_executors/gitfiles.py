"""Single files, as a commit has them or as a worktree has."""

from __future__ import annotations

import os

from melra_executors.changes import MAX_HOPS, child, parent
from melra_executors.failure import Failure
from melra_executors.gitasking import FILE, LINK, PROGRAM, Git, Tracked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

MAX_READ_BYTES = 8 << 20


class Files:
    def __init__(self, git: Git) -> None:
        self._git = git
        self._trees: dict[str, dict[str, Tracked]] = {}

    def tree(self, commit: str) -> dict[str, Tracked]:
        if commit not in self._trees:
            self._trees[commit] = self._git.tree(self._git.commit(commit))
        return self._trees[commit]

    def blob(self, tracked: Tracked) -> bytes:
        return self._git.run("cat-file", "blob", tracked.id)

    def follow(self, commit: str, path: str) -> tuple[list[str], str | None]:
        """The commit's links that a path goes through, and where it ends. None if that is outside."""
        tree, links = self.tree(commit), list[str]()
        here, rest = ".", path.split("/")
        while rest:
            if (name := rest.pop(0)) == ".." and here == ".":
                return links, None
            here = here if name in ("", ".") else parent(here) if name == ".." else child(here, name)
            if here in tree and tree[here].mode == LINK:
                links.append(here)
                if (target := os.fsdecode(self.blob(tree[here]))).startswith("/") or len(links) > MAX_HOPS:
                    return links, None
                here, rest = parent(here), target.split("/") + rest
        return links, here

    def read(self, request: Message) -> tuple[Message, bytes]:
        path, commit, content, runs = request["path"], request["commit"], None, False
        if commit:
            tracked = self.tree(commit).get(
                (self.follow(commit, path)[1] or "") if request["follow"] else path
            )
            exists = tracked is not None
            if tracked and tracked.mode in (FILE, PROGRAM):
                content = self.blob(tracked)
        else:
            place = os.path.normpath(f"{self._git.folder}/{path}")
            exists, runs = os.path.lexists(place), os.path.isfile(place) and os.access(place, os.X_OK)
            if os.path.realpath(place) == place and os.path.isfile(place):
                with open(place, "rb") as file:
                    content = file.read(MAX_READ_BYTES + 1)
        if len(content or b"") > MAX_READ_BYTES:
            cause = f"{path!r} is larger than {MAX_READ_BYTES:,} bytes."
            raise Failure("gate_file_too_large", cause, "The gate reads no larger file of its own.")
        return {"exists": exists, "runs": runs, "isPlain": content is not None}, content or b""
