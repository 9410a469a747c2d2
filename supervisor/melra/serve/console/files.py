"""The files of a span of changes, each with as much of its diff as may be shown."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import trio

from melra.contract.canonical import JsonObject
from melra.kernel.kernel import Kernel
from melra.workspace.changeset import summarise
from melra.workspace.diffs import render_diff
from melra.workspace.history import Span
from melra_executors.changes import Change, is_folder, parent
from melra_executors.failure import Failure, printable
from melra_executors.hiding import Hiding
from melra_executors.repositories import in_git_folder
from melra_executors.tree import Tree

MAX_LINES = 600
_MAX_CHARS = 100_000
_MAX_FILE_BYTES = 2 << 20
# Of Git's own files, those that say where branches and tags are.
_REF = re.compile(r"(?<!/logs)/refs/.|(?<!/logs)/HEAD\Z|/packed-refs\Z")


class File(NamedTuple):
    change: Change
    kind: str
    is_protected: bool
    moved_from: str | None = None


def files_of(span: Span) -> tuple[list[File], int]:
    """Protected ones first. Also how many paths of Git's bookkeeping are left out."""
    protected, changes = set(span.change_set.protected), span.net_changes
    implied = {parent(change.path) for change in changes}
    of_git = {c.path for c in changes if _is_gits(c.path) and not _REF.search(c.path)} - protected
    listed = [
        change
        for change in changes
        if change.path in protected or not (change.path in of_git or _is_implied(change, implied))
    ]
    sources = _moves([change for change in listed if change.path not in protected])
    moved = set(sources.values())
    files = [
        File(change, "moved", False, sources[change.path])
        if change.path in sources
        else File(change, summarise(change)["kind"], change.path in protected)
        for change in listed
        if change.path not in moved
    ]
    return sorted(files, key=lambda file: (not file.is_protected, _is_gits(file.change.path))), len(of_git)


def _is_gits(path: str) -> bool:
    return in_git_folder(f"{path}/")


def _is_implied(change: Change, parents: set[str]) -> bool:
    """A folder that comes or goes with what it holds needs no mention."""
    path, before, after = change
    return path in parents and is_folder(before or after) and not (before and after)


def _moves(changes: Sequence[Change]) -> dict[str, str]:
    """For each file that came, one that went and was just the same."""
    removed: dict[tuple[object, ...], list[str]] = {}
    for path, before, after in changes:
        if before and before.size and not after:
            removed.setdefault(before[:4], []).append(path)
    return {
        path: found.pop()
        for path, before, after in changes
        if after and not before and (found := removed.get(after[:4]))
    }


async def hidden_among(kernel: Kernel, paths: Sequence[str]) -> set[str]:
    """An agent may hold the token, so not even the operator's console shows what agents may not read."""
    root, patterns = kernel.surroundings.paths.root, kernel.governance.policy.hidden_patterns

    def look() -> set[str]:
        try:
            with closing(Tree(root, root)) as tree:
                hiding = Hiding(tree, patterns)
                return {path for path in paths if hiding.hidden_part(path, folder=False)}
        except (Failure, OSError):
            return set(paths)

    return await trio.to_thread.run_sync(look) if paths else set()


async def file_diff(span: Span, file: File, *, is_hidden: bool) -> JsonObject:
    path, before, after = file.change
    entries = [entry for entry in (before, after) if entry]
    shown: JsonObject = {
        "path": printable(span.change_set.shown(path)),
        "kind": file.kind,
        "protected": file.is_protected,
        "types": list(dict.fromkeys(entry.type for entry in entries)),
        "modes": list(dict.fromkeys(f"{entry.mode:03o}" for entry in entries)),
    }
    if file.moved_from:
        return shown | {"movedFrom": printable(file.moved_from)}
    if is_hidden:
        return shown | {"withheld": "hidden"}
    if any(entry.size > _MAX_FILE_BYTES for entry in entries):
        return shown | {"withheld": "large"}
    alone = replace(span.change_set, changes=[file.change], protected=[path] * file.is_protected)
    text, lacks_content = await render_diff(replace(span, change_set=alone))
    return shown | ({"withheld": "binary"} if lacks_content and "\n@@ " not in text else shown_diff(text))


def shown_diff(text: str) -> JsonObject:
    """Its hunks and notes, cut to what a page can bear. The counts are of the whole."""
    lines = text.split("\n")[:-1]
    lines = lines[next((at + 1 for at, line in enumerate(lines) if line.startswith("+++ ")), len(lines)) :]
    signs, whole = [line[:1] for line in lines], "\n".join(lines)
    kept = "\n".join(lines[:MAX_LINES])[:_MAX_CHARS]
    return {"diff": kept, "added": signs.count("+"), "removed": signs.count("-"), "isCut": kept != whole}
