"""Commits, trees and blobs, read through a Git folder of our own that borrows only the objects.

libgit2 checks each object against its id, so a forged one is an error and not another file.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import pygit2
from pygit2.enums import FileMode

from melra_executors.changes import name_of
from melra_executors.exacting import Exacting
from melra_executors.failure import Failure
from melra_executors.gitrunning import Said, git
from melra_executors.patterns import fixed_start, literal
from melra_executors.rules import Rules
from melra_executors.trees import FILES, detours, large_file_digest, require_sound
from melra_executors.view import OBJECTS, PATCH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

MAX_CHANGES = 100_000
MAX_READ_BYTES = 8 << 20
_GIT = f"{PATCH}/.git"
_CONFIG = "[core]\n\trepositoryformatversion = 0\n\tcommitGraph = false\n\tmultiPackIndex = false\n"
_INDIRECT = (FileMode.LINK, FileMode.COMMIT)
_NOBODY = ("MELRA gate", "gate@melra.invalid")

_Difference = tuple[str, pygit2.DiffFile, pygit2.DiffFile]


class Commits:
    def __init__(self, setup: Message, pulse: Callable[[], None]) -> None:
        self._setup = setup
        self._pulse = pulse

    def answer(self, request: Message) -> tuple[Message, bytes]:
        """A request's type names its method."""
        try:
            found: tuple[Message, bytes] = getattr(self, f"_{request['type']}")(request)
        except (pygit2.GitError, KeyError, ValueError) as error:
            raise Failure(
                "gate_object_unreadable",
                f"An object of the repository is missing or damaged ({str(error)[:200]}).",
                "Clone it anew, with no --filter, --shared or --reference.",
            ) from None
        return found

    def _compare(self, request: Message) -> tuple[Message, bytes]:
        repository = self._repository = self._open()
        head, self._base = (repository[request[name]].peel(pygit2.Commit) for name in ("head", "base"))
        fork = self._fork(head)
        self._commit = self._merged(head, fork) if request["merge"] and fork != self._base.id else head
        is_merge = request["merge"] or (len(parents := _parents(head)) > 1 and parents[0] == self._base.id)
        # With no one place where it began, whatever differs from the base is taken for the change's doing.
        began = None if is_merge or fork is None or self._has_forks(head, fork) else repository[fork]
        earlier = self._base if began is None else began.peel(pygit2.Commit)
        self._tree = self._commit.tree
        require_sound(self._tree, self._pulse)
        self._changes = list(self._differences(earlier.tree))
        judged = [*self._changes, *(self._after_merging(head) if earlier.id != self._base.id else ())]
        found = {
            "tree": str(self._tree.id),
            "kind": "merge" if is_merge else "head",
            "comparedWith": str(earlier.id),
            "changed": list(dict.fromkeys(path for path, _, _ in judged)),
            "hasIndirect": any(side.mode in _INDIRECT for _, *sides in judged for side in sides),
            "lacksHistory": fork is None and not is_merge,
        }
        return found, b""

    def _open(self) -> pygit2.Repository:
        pygit2.option(pygit2.enums.Option.SET_OWNER_VALIDATION, False)
        os.makedirs(os.path.dirname(OBJECTS))
        os.symlink(f"{self._setup['common']}/objects", OBJECTS)
        for folder in ("objects/info", "objects/pack", "refs/heads"):
            os.makedirs(f"{_GIT}/{folder}")
        for name, text in (
            ("HEAD", "ref: refs/heads/gate\n"),
            ("config", _CONFIG),
            ("objects/info/alternates", OBJECTS),
        ):
            Path(_GIT, name).write_text(text)
        shallow = Path(self._setup["common"], "shallow")
        if shallow.is_file():
            Path(_GIT, "shallow").write_bytes(shallow.read_bytes())
        return pygit2.Repository(_GIT)

    def _fork(self, head: pygit2.Commit) -> pygit2.Oid | None:
        if self._base.id in (head.id, *_parents(head)):
            return self._base.id
        fork = None
        with suppress(pygit2.GitError, KeyError):
            fork = self._repository.merge_base(head.id, self._base.id)
        if fork is None and not self._repository.is_shallow:
            raise Failure(
                "gate_base_unrelated",
                "HEAD and the base share no history.",
                "Name the branch that this is for.",
            )
        return fork

    def _has_forks(self, head: pygit2.Commit, fork: pygit2.Oid) -> bool:
        """Of several, the change could match an old one, and so undo the base's work unseen."""
        if fork == self._base.id:
            return False
        return self._git("merge-base", "--all", str(self._base.id), str(head.id)).out.split() != [
            str(fork).encode()
        ]

    def _git(self, *arguments: str) -> Said:
        return git(list(arguments), PATCH, {"PATH": self._setup["env"]["PATH"]}, self._pulse)

    def _merged(self, head: pygit2.Commit, fork: pygit2.Oid | None) -> pygit2.Commit:
        """By Git, whose merge is the one that a forge will make."""
        if fork is None:
            raise Failure(
                "gate_history_too_shallow",
                "The clone is too shallow to show where HEAD left the base, so they cannot be merged.",
                "Run `git fetch --unshallow`. With actions/checkout, set `fetch-depth: 0`.",
            )
        sides = str(self._base.id), str(head.id)
        said = self._git("merge-tree", "--write-tree", "--name-only", "--no-messages", *sides)
        tree, *conflicts = said.out.decode(errors="replace").split("\n")
        if said.code == 1 and any(conflicts):
            cause = f"HEAD conflicts with the base, in {', '.join(filter(None, conflicts[:5]))}."
            raise Failure("gate_merge_conflict", cause, "Merge the base into the branch first.")
        if said.code:
            fix = "It takes Git 2.38 or later, and a clone made with no --filter."
            raise Failure("gate_merge_failed", f"Git could not merge ({said.error}).", fix)
        who, parents = pygit2.Signature(*_NOBODY, head.commit_time), [self._base.id, head.id]
        made = self._repository.create_commit(None, who, who, "Merge", pygit2.Oid(hex=tree), parents)
        return self._repository[made].peel(pygit2.Commit)

    def _after_merging(self, head: pygit2.Commit) -> Iterator[_Difference]:
        """A merge follows the base's renames, and can so carry an edit to a path that HEAD never touched."""
        said = self._git("merge-tree", "--write-tree", "--no-messages", str(self._base.id), str(head.id))
        if said.code not in (0, 1) or not said.out:
            return self._differences(self._base.tree)
        merged = self._repository[said.out[:40].decode()].peel(pygit2.Tree)
        return self._differences(self._base.tree, merged)

    def _differences(self, earlier: pygit2.Tree, later: pygit2.Tree | None = None) -> Iterator[_Difference]:
        later = self._tree if later is None else later
        flags = pygit2.enums.DiffOption.INCLUDE_TYPECHANGE | pygit2.enums.DiffOption.SKIP_BINARY_CHECK
        for count, delta in enumerate(earlier.diff_to_tree(later, flags).deltas):
            if count == MAX_CHANGES:
                cause = f"The change touches more than {MAX_CHANGES:,} files."
                raise Failure("gate_change_too_large", cause, "Check the base, or split the change.")
            yield os.fsdecode(delta.new_file.raw_path), delta.old_file, delta.new_file

    def _digests(self, _: Message) -> tuple[Message, bytes]:
        """Each change, as a receipt would name its two states."""

        self._index()

        def state(path: str, side: pygit2.DiffFile) -> Message | None:
            if not side.mode:
                return None
            self._pulse()
            if side.mode == FileMode.COMMIT:
                return {"type": "submodule", "sha256": str(side.id), "executable": False}
            data = self._repository[side.id].read_raw()
            return {
                "type": "symlink" if side.mode == FileMode.LINK else "file",
                "sha256": large_file_digest(self._repository, path, data) or hashlib.sha256(data).hexdigest(),
                "executable": side.mode == FileMode.BLOB_EXECUTABLE,
            }

        changes = [
            {"path": path, "before": state(path, old), "after": state(path, new)}
            for path, old, new in self._changes
        ]
        return {"changes": changes}, b""

    def _read(self, request: Message) -> tuple[Message, bytes]:
        """A regular file, reached through no link."""
        tree = self._base.tree if request["fromBase"] else self._tree
        if request["path"] not in tree or (entry := tree[request["path"]]).filemode not in FILES:
            return {"found": False}, b""
        if len(data := entry.read_raw()) > MAX_READ_BYTES:
            cause = f"{request['path']!r} is larger than {MAX_READ_BYTES:,} bytes."
            raise Failure("gate_file_too_large", cause, "The gate reads no larger file of its own.")
        return {"found": True}, data

    def _has(self, request: Message) -> tuple[Message, bytes]:
        return {"found": request["path"] in self._tree}, b""

    def _named(self, request: Message) -> tuple[Message, bytes]:
        """The files that have one of these names."""
        paths = (entry.path for entry in self._index() if entry.mode in FILES)
        return {"paths": [path for path in paths if name_of(path) in request["names"]]}, b""

    def _index(self) -> pygit2.Index:
        index: pygit2.Index = self._repository.index
        index.read_tree(self._tree)
        return index

    def _detours(self, request: Message) -> tuple[Message, bytes]:
        """Where the base's links lead, from the paths that these patterns spell out or else match."""
        patterns, links = request["patterns"], set[str]()
        if request["everywhere"]:
            (index := pygit2.Index()).read_tree(self._base.tree)
            links = {entry.path for entry in index if entry.mode == FileMode.LINK}
        found: list[str] = []
        starts = Rules(patterns).among([*filter(None, map(fixed_start, patterns)), *links])
        while starts:
            links.difference_update(starts)
            found += (path for start in starts for path in detours(self._base.tree, start))
            starts = Rules(map(literal, found)).among(links)
        return {"paths": found}, b""

    def _lay(self, request: Message) -> tuple[Message, bytes]:
        pinned, index = Rules(request["fromBase"]), self._index()
        # Git, in a check, sees the commit as it is, and what was taken from the base as a change to it.
        index.write()
        Path(_GIT, "HEAD").write_text(f"{self._commit.id}\n")
        differences = self._differences(self._base.tree) if request["fromBase"] else ()
        taken = [each for each in differences if pinned.verdict(each[0])]
        if taken:
            for path, _, new in taken:
                if new.mode:
                    index.remove(path)
            for path, old, _ in taken:
                if old.mode:
                    index.add(pygit2.IndexEntry(path, old.id, FileMode(old.mode)))
            self._tree = self._repository[index.write_tree()].peel(pygit2.Tree)
        self._exacting = Exacting(self._repository, self._setup["workspace"], self._pulse)
        self._exacting.lay(self._tree)
        found = {"checkedTree": str(self._tree.id), "fromBase": [path for path, _, _ in taken]}
        return found | {"emptySubmodules": self._exacting.empty_submodules}, b""

    def _moved(self, _: Message) -> tuple[Message, bytes]:
        return {"paths": self._exacting.moved()}, b""


def _parents(commit: pygit2.Commit) -> list[pygit2.Oid]:
    """As the commit names them, though a shallow clone has cut them off."""
    header = commit.read_raw().partition(b"\n\n")[0].split(b"\n")
    return [pygit2.Oid(hex=line[7:].decode()) for line in header if line.startswith(b"parent ")]
