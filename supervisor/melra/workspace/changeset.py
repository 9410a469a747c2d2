"""A change set, and its stored form."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.sandbox.backend import Site
from melra_executors.changes import LINKED, Change, within
from melra_executors.failure import printable


@dataclass(frozen=True)
class ChangeSet:
    # A folder comes before what it holds.
    changes: list[Change]
    # The SHA-256 and size of each content that the journal keeps, in the order in which it does.
    contents: list[tuple[str, int]]
    protected: list[str] = field(default_factory=list)
    undoable: bool = True
    # A move, which lands as one rename.
    rename: tuple[str, str] | None = None
    # Where the paths under `:git` are, if it has any: the Git folder of a linked worktree.
    linked: str | None = None
    # The times that its paths, or the folders of its new ones, had when it was staged, in nanoseconds.
    times_before: list[int] = field(default_factory=list)

    @cached_property
    def manifest(self) -> bytes:
        # Plain JSON and not RFC 8785, because a file's name need not be valid Unicode.
        fields = ("changes", "contents", "protected", "undoable", "rename", "linked")
        # It names its own format: an approval is bound to these bytes, so no migration can rewrite them.
        stored = {"format": 1} | {name: getattr(self, name) for name in fields}
        stored |= {"times": self.times_before} if self.times_before else {}
        return json.dumps(stored, separators=(",", ":")).encode()

    @classmethod
    def from_manifest(cls, manifest: bytes) -> Self:
        stored = json.loads(manifest)
        loaded = cls(
            changes=[Change.from_row(row) for row in stored["changes"]],
            contents=[(sha256, size) for sha256, size in stored["contents"]],
            protected=stored["protected"],
            undoable=stored["undoable"],
            rename=stored["rename"] and tuple(stored["rename"]),
            linked=stored["linked"],
            times_before=stored.get("times", []),
        )
        # The digest that was approved is that of the bytes as they were stored.
        vars(loaded)["manifest"] = manifest
        return loaded

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.manifest).hexdigest()

    @property
    def content_bytes(self) -> int:
        return sum(size for _, size in self.contents)

    def summary(self) -> list[JsonObject]:
        """The changes as a receipt lists them."""
        return [summarise(change._replace(path=self.shown(change.path))) for change in self.changes]

    def shown(self, path: str) -> str:
        return self.linked + path[len(LINKED) :] if self.linked and within(path, LINKED) else path

    def require_roots_of(self, site: Site) -> None:
        now = site.linked and str(site.linked.folder)
        if now != self.linked and any(within(change.path, LINKED) for change in self.changes):
            raise MelraError(
                "git_folder_changed",
                "The workspace is no longer a worktree of the repository that these changes were made in.",
                "Make the changes again.",
            )


def summarise(change: Change) -> JsonObject:
    path, before, after = change
    kind = "created" if before is None else "deleted" if after is None else "modified"
    listed = {"path": printable(path), "kind": kind}
    for name, entry in (("before", before), ("after", after)):
        if entry:
            listed["type"] = entry.type
            if entry.sha256:
                listed[name] = entry.sha256
    if before and after and before.mode != after.mode:
        listed["mode"] = f"{after.mode:03o}"
    return listed
