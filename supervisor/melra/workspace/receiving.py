"""Take a change set from the executor that staged it, believing nothing that can be checked."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import PlainValidator

from melra.contract.canonical import JsonObject
from melra.sandbox.backend import LinkedGit
from melra.sandbox.channel import Channel
from melra.store.store import Store
from melra.workspace.changeset import ChangeSet
from melra.workspace.journal import MAX_SET_BYTES, Journalled
from melra_executors.changes import (
    DIRECTORY,
    FILE,
    LINKED,
    MAX_CHANGES,
    MAX_SET_PATH_CHARS,
    OTHER,
    SYMLINK,
    Change,
    Entry,
    ancestors,
    is_carried,
    is_folder,
    parent,
    within,
)
from melra_executors.pipe import CHUNK_BYTES

_SHA256 = re.compile("[0-9a-f]{64}")
_BAD_NAMES = frozenset({"", ".", ".."})
# At most what a manifest takes for one change, its path aside.
_ROW_BYTES = 500
_MAX_SIZE = _MAX_SECONDS = 2**63


async def receive_set(
    channel: Channel,
    store: Store,
    task_id: str,
    *,
    writable: Sequence[str],
    reserved: Sequence[str],
    rename: tuple[str, str] | None = None,
    linked: LinkedGit | None = None,
    max_undoable_bytes: int = MAX_SET_BYTES,
) -> Journalled:
    changes: list[Change] = []
    contents: list[tuple[str, int]] = []
    protected: list[str] = []
    times: list[int] = []
    chunks = path_chars = protected_chars = 0
    while True:
        kind, message, blob = await channel.receive("data", "rows", "staged")
        if kind == "data":
            if len(blob) != CHUNK_BYTES or (chunks + 1) * CHUNK_BYTES > MAX_SET_BYTES:
                raise channel.flood()
            await _keep(store, task_id, chunks, blob)
            chunks += 1
            continue
        try:
            new_changes, new_contents, new_protected = _rows(message)
            new_times = _times(message.get("times", []))
        except (KeyError, TypeError, ValueError):
            raise channel.garbage("a malformed change set") from None
        changes += new_changes
        contents += new_contents
        protected += new_protected
        times += new_times
        path_chars += sum(len(change.path) for change in new_changes)
        protected_chars += sum(map(len, new_protected))
        if (
            max(len(changes), len(protected), len(contents) // 2, len(times) // 2) > MAX_CHANGES
            or max(path_chars, protected_chars) > MAX_SET_PATH_CHARS
            or chunks * CHUNK_BYTES + len(blob) > MAX_SET_BYTES
            or not (kind == "staged" or new_changes or new_contents or new_protected or new_times)
        ):
            raise channel.flood()
        if kind == "staged":
            break

    undoable = message.get("undoable")
    fits = chunks * CHUNK_BYTES + len(blob) + path_chars + _ROW_BYTES * len(changes) <= max_undoable_bytes
    git = str(linked.folder) if linked and any(within(change.path, LINKED) for change in changes) else None
    change_set = ChangeSet(changes, contents, protected, undoable is True and fits, rename, git, times)
    if (
        not isinstance(undoable, bool)
        or divmod(change_set.content_bytes, CHUNK_BYTES) != (chunks, len(blob))
        or not (_is_a_tree(change_set) and _has_its_content(change_set))
    ):
        raise channel.garbage("a change set that contradicts itself")
    allowed = set(writable)
    if not all(_is_permitted(change, allowed, reserved) for change in changes):
        raise channel.garbage("a change outside its footprint")
    return Journalled(store, task_id, change_set, blob)


async def _keep(store: Store, task_id: str, number: int, chunk: bytes) -> None:
    # The commit of the manifest is durable, and takes these with it.
    await store.write(lambda records: records.journal.add_chunk(task_id, number, chunk), durable=False)


def _rows(message: JsonObject) -> tuple[list[Change], list[tuple[str, int]], list[str]]:
    if not all(isinstance(message[name], list) for name in ("changes", "contents", "protected")):
        raise ValueError
    return (
        [_change(*row) for row in message["changes"]],
        [(_sha256(sha256), _natural(size)) for sha256, size in message["contents"]],
        [_path(path) for path in message["protected"]],
    )


def _change(path: object, before: list[object] | None, after: list[object] | None) -> Change:
    old, new = (None if row is None else _entry(*row) for row in (before, after))
    if old is None and new is None:
        raise ValueError
    return Change(_path(path), old, new)


def _entry(kind: object, mode: object, size: object, sha256: object, mtime_ns: object) -> Entry:
    if kind not in (FILE, SYMLINK, DIRECTORY, OTHER) or _natural(mode) > 0o777:
        raise ValueError
    digest = _sha256(sha256) if kind in (FILE, SYMLINK) else ""
    return Entry(str(kind), _natural(mode), _natural(size), digest, _time(mtime_ns))


def _times(row: object) -> list[int]:
    if not isinstance(row, list):
        raise ValueError
    return list(map(_time, row))


def _time(time_ns: object) -> int:
    if type(time_ns) is not int or abs(time_ns) // 10**9 >= _MAX_SECONDS:
        raise ValueError
    return time_ns


def _path(path: object) -> str:
    if not isinstance(path, str) or not _BAD_NAMES.isdisjoint(path.split("/")):
        raise ValueError
    raw = path.encode(errors="surrogateescape")
    # A second spelling of the same bytes would slip past every comparison of paths.
    if b"\0" in raw or len(raw) > 8192 or raw.decode(errors="surrogateescape") != path:
        raise ValueError
    return path


# For the models of replies. A name need not be valid Unicode, which pydantic's own `str` demands.
ExecutorPath = Annotated[str, PlainValidator(lambda path: path if path == "." else _path(path))]


def _natural(number: object) -> int:
    if type(number) is not int or not 0 <= number < _MAX_SIZE:
        raise ValueError
    return number


def _sha256(text: object) -> str:
    if not isinstance(text, str) or not _SHA256.fullmatch(text):
        raise ValueError
    return text


def _is_a_tree(change_set: ChangeSet) -> bool:
    """Each path comes once and after its folder, and nothing is left below what is not a folder."""
    named = {change.path: (index, change) for index, change in enumerate(change_set.changes)}
    for index, (path, _, after) in enumerate(change_set.changes):
        if above := named.get(parent(path)):
            folder_index, folder = above
            if folder_index > index or (after and not is_folder(folder.after)):
                return False
    return len(named) == len(change_set.changes) and named.keys() >= set(change_set.protected)


def _has_its_content(change_set: ChangeSet) -> bool:
    sizes = dict(change_set.contents)
    for change in change_set.changes:
        path, _, after = change
        if after is None or is_folder(after) or is_carried(path, change_set.rename):
            continue
        if after.type == OTHER or not (change.keeps_content or sizes.get(after.sha256) == after.size):
            return False
    return len(sizes) == len(change_set.contents)


def _is_permitted(change: Change, writable: set[str], reserved: Sequence[str]) -> bool:
    path, before, after = change
    if any(within(path, each) or (within(each, path) and not is_folder(after)) for each in reserved):
        return False
    if "." in writable or not writable.isdisjoint((path, *ancestors(path))):
        return True
    return before is None and is_folder(after) and any(within(each, path) for each in writable)
