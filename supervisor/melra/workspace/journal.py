"""The journal keeps a change set's new content and what it replaces, sealed, in the store."""

from collections.abc import AsyncGenerator, Collection
from dataclasses import replace
from itertools import accumulate

import trio

from melra.contract.task import Task
from melra.store.journal import SetState
from melra.store.store import Records, Store
from melra.workspace.changeset import ChangeSet
from melra_executors.pipe import CHUNK_BYTES

MAX_SET_BYTES = 1 << 30


class Journalled:
    """One task's change set, with a way to its content."""

    def __init__(self, store: Store, task_id: str, change_set: ChangeSet, last_chunk: bytes = b"") -> None:
        """`last_chunk` is the end of the content, not yet stored: `record` stores it with the manifest."""
        self.task_id = task_id
        self.change_set = change_set
        self._store = store
        self._unstored = last_chunk
        self._last_number = change_set.content_bytes // CHUNK_BYTES
        self._cached = (-1, b"")
        starts = accumulate((size for _, size in change_set.contents), initial=0)
        self._places = {
            sha256: (at, size) for (sha256, size), at in zip(change_set.contents, starts, strict=False)
        }

    def record(self, records: Records, task: Task, state: SetState) -> None:
        if self._unstored:
            records.journal.add_chunk(task.id, self._last_number, self._unstored)
        records.journal.add(task, state, self.change_set.manifest, self.change_set.content_bytes)

    def without(self, paths: Collection[str]) -> "Journalled":
        """For a set that is not recorded yet. Their content stays, since its place is what finds the rest."""
        whole = self.change_set
        changes = [change for change in whole.changes if change.path not in paths]
        protected = [path for path in whole.protected if path not in paths]
        left = replace(whole, changes=changes, protected=protected)
        return Journalled(self._store, self.task_id, left, self._unstored)

    def __contains__(self, sha256: str) -> bool:
        return sha256 in self._places

    async def content(self, sha256: str, offset: int = 0) -> AsyncGenerator[bytes]:
        at, size = self._places[sha256]
        at, size = at + offset, size - offset
        while size > 0:
            number, start = divmod(at, CHUNK_BYTES)
            piece = (await self._chunk(number))[start : start + size]
            at, size = at + len(piece), size - len(piece)
            yield piece

    async def whole(self, sha256: str) -> bytes | None:
        return b"".join([piece async for piece in self.content(sha256)]) if sha256 in self else None

    async def _chunk(self, number: int) -> bytes:
        if self._unstored and number == self._last_number:
            return self._unstored
        if self._cached[0] != number:
            await trio.lowlevel.checkpoint()
            self._cached = number, await self._store.read(lambda r: r.journal.chunk(self.task_id, number))
        return self._cached[1]


def find_set(store: Store, records: Records, task_id: str) -> tuple[SetState, Journalled] | None:
    if (found := records.journal.find(task_id)) is None:
        return None
    state, manifest = found
    return state, Journalled(store, task_id, ChangeSet.from_manifest(manifest))
