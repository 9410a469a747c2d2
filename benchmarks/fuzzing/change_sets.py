"""Change sets from an executor that lies. One that is taken is applied, and must keep to its footprint."""

import hashlib
import os
from typing import Any

from benchmarks.fuzzing import trees
from benchmarks.fuzzing.choices import Choices
from benchmarks.fuzzing.pipes import loose_frame
from benchmarks.fuzzing.target import Target, noise, refused, require
from melra.contract.canonical import canonical
from melra.contract.errors import MelraError
from melra.workspace.changeset import ChangeSet
from melra_executors.failure import Failure

_RESERVED = "b/a"
_PATHS = ("new", "a", "b", "a/a", "a/b", "a/a/a", "b/a", "b/a/a", "b/b", "a.b", "caf\udce9", "../outside/a")
_TYPES = {"file": "file", "link": "symlink", "folder": "directory", "fifo": "other"}
_NEW = (("file", 0o644, b"new"), ("folder", 0o755, b""), None, ("link", 0o777, b"../outside"))


def check(data: bytes) -> str:
    choices = Choices(data)
    with trees.scene() as workspace:
        before = trees.generated(choices, workspace, ("folder", "link", "file"))
        writable = choices.pick([".", ".", "a", "a/a", "b/b"])
        try:
            said = _said(choices, before)
            journalled, contents = trees.received(said, writable=[writable], reserved=[_RESERVED])
        except MelraError as error:
            return refused(error)
        change_set = journalled.change_set
        for path, _, _ in change_set.changes:
            is_plain = os.path.normpath(path) == path and path.split("/")[0] not in ("", ".", "..")
            require(is_plain, "no path leaves the workspace")
        require(ChangeSet.from_manifest(change_set.manifest) == change_set, "a set is stored as it is")
        canonical(change_set.summary())

        trees.plant(before, workspace)
        try:
            trees.land(workspace, journalled, contents)
            outcome = "applied"
        except Failure as failure:
            outcome = refused(failure)
        except OSError:
            # An executor answers with this as it does with a Failure.
            outcome = "refused by the system"
        after = trees.contents_of(workspace)

    changed = {path for path in {*before, *after} if before.get(path) != after.get(path)}
    require(outcome in ("applied", "changes_half_applied") or not changed, "a refused set changes nothing")
    for path in changed:
        leads_there = f"{writable}/".startswith(f"{path}/") and path not in before
        require(
            writable == "." or f"{path}/".startswith(f"{writable}/") or leads_there, "the footprint holds"
        )
        require(not f"{path}/".startswith(f"{_RESERVED}/"), "reserved paths stay as they were")
    return outcome


def _said(choices: Choices, tree: trees.Contents) -> bytes:
    paths = sorted({choices.pick([*_PATHS, *tree]) for _ in range(1 + choices.below(3))})
    news = [choices.pick(_NEW) for _ in paths]
    blobs = list(dict.fromkeys(new[2] for new in news if new and new[2]))
    message = {
        "type": "staged",
        "changes": [[path, _row(tree.get(path)), _row(new)] for path, new in zip(paths, news, strict=True)],
        "contents": [[hashlib.sha256(blob).hexdigest(), len(blob)] for blob in blobs],
        "protected": paths[: choices.below(2)],
        "undoable": True,
    }
    earlier = b""
    if choices.one_in(4):
        rows = {"type": "rows", "changes": [message["changes"].pop(0)], "contents": [], "protected": []}
        earlier = loose_frame(choices.pick([rows, rows, {"type": "data"}]))
    for _ in range(choices.pick((0, 0, 1, 2))):
        message = choices.changed(message)
    blob = b"".join(blobs)
    return earlier + loose_frame(message, choices.damaged(blob) if choices.one_in(8) else blob)


def _row(entry: tuple[str, int, bytes] | None) -> list[Any] | None:
    if entry is None:
        return None
    kind, mode, content = entry
    return [
        _TYPES[kind],
        mode,
        len(content),
        "" if kind == "folder" else hashlib.sha256(content).hexdigest(),
        0,
    ]


TARGET = Target(
    check,
    # First, each of the paths alone in an empty workspace.
    seeds=[*(bytes([0, 0, 0, number]) for number in range(len(_PATHS))), *noise(200, 48)],
    modules=("melra.workspace.receiving", "melra.workspace.changeset", "melra_executors.applying"),
    runs=10_000,
)
