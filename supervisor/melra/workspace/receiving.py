"""Take a change set from the executor that staged it, believing nothing that can be checked."""

import os
import re
from collections.abc import Sequence

from melra.contract.canonical import JsonObject
from melra.sandbox.channel import Channel
from melra.store.store import Store
from melra.workspace.changeset import ChangeSet
from melra.workspace.journal import MAX_SET_BYTES, Journalled
from melra_executors.changes import (
    DIRECTORY,
    FILE,
    MAX_CHANGES,
    OTHER,
    SYMLINK,
    Change,
    Entry,
    is_folder,
    within,
)
from melra_executors.pipe import CHUNK_BYTES

_SHA256 = re.compile("[0-9a-f]{64}")
_BAD_NAMES = frozenset({"", ".", ".."})


async def receive_set(
    channel: Channel,
    store: Store,
    task_id: str,
    *,
    writable: Sequence[str],
    reserved: Sequence[str],
    rename: tuple[str, str] | None = None,
) -> Journalled:
    changes: list[Change] = []
    contents: list[tuple[str, int]] = []
    protected: list[str] = []
    chunks = 0
    while True:
        kind, message, blob = await channel.receive("data", "rows", "staged")
        if kind == "data":
            if len(blob) != CHUNK_BYTES or (chunks + 1) * CHUNK_BYTES > MAX_SET_BYTES:
                raise channel.flood()
            await _keep(store, task_id, chunks, blob)
            chunks += 1
            continue
        try:
            added = _take_rows(message, changes, contents, protected)
        except (KeyError, TypeError, ValueError):
            raise channel.garbage("a malformed change set") from None
        if kind == "staged":
            break
        if not added or max(len(changes), len(protected), len(contents) // 2) > MAX_CHANGES:
            raise channel.flood()

    paths = {change.path for change in changes}
    undoable = message.get("undoable")
    change_set = ChangeSet(changes, contents, protected, undoable is True, rename)
    if (
        not isinstance(undoable, bool)
        or len(paths) < len(changes)
        or not paths.issuperset(protected)
        or divmod(change_set.content_bytes, CHUNK_BYTES) != (chunks, len(blob))
    ):
        raise channel.garbage("a change set that contradicts itself")
    if not all(_is_permitted(change, writable, reserved) for change in changes):
        raise channel.garbage("a change outside its footprint")
    return Journalled(store, task_id, change_set, blob)


async def _keep(store: Store, task_id: str, number: int, chunk: bytes) -> None:
    # The commit of the manifest is durable, and takes these with it.
    await store.write(lambda records: records.journal.add_chunk(task_id, number, chunk), durable=False)


def _take_rows(
    message: JsonObject, changes: list[Change], contents: list[tuple[str, int]], protected: list[str]
) -> int:
    before = len(changes) + len(contents) + len(protected)
    changes += [_change(*row) for row in message["changes"]]
    contents += [(_sha256(sha256), _natural(size)) for sha256, size in message["contents"]]
    protected += [_path(path) for path in message["protected"]]
    return len(changes) + len(contents) + len(protected) - before


def _change(path: object, before: list[object] | None, after: list[object] | None) -> Change:
    old, new = (None if row is None else _entry(*row) for row in (before, after))
    if (old is None and new is None) or (new and new.type == OTHER):
        raise ValueError
    return Change(_path(path), old, new)


def _entry(kind: object, mode: object, size: object, sha256: object, mtime_ns: object) -> Entry:
    if kind not in (FILE, SYMLINK, DIRECTORY, OTHER) or _natural(mode) > 0o777 or type(mtime_ns) is not int:
        raise ValueError
    digest = _sha256(sha256) if kind in (FILE, SYMLINK) else ""
    return Entry(str(kind), _natural(mode), _natural(size), digest, mtime_ns)


def _path(path: object) -> str:
    if not isinstance(path, str) or not _BAD_NAMES.isdisjoint(path.split("/")):
        raise ValueError
    if b"\0" in (raw := os.fsencode(path)) or len(raw) > 8192:
        raise ValueError
    return path


def _natural(number: object) -> int:
    if type(number) is not int or number < 0:
        raise ValueError
    return number


def _sha256(text: object) -> str:
    if not isinstance(text, str) or not _SHA256.fullmatch(text):
        raise ValueError
    return text


def _is_permitted(change: Change, writable: Sequence[str], reserved: Sequence[str]) -> bool:
    path, before, after = change
    if any(within(path, each) or (within(each, path) and not is_folder(after)) for each in reserved):
        return False
    makes_a_folder = before is None and is_folder(after)
    return any(within(path, each) or (makes_a_folder and within(each, path)) for each in writable)
