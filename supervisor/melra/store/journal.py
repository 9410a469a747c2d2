"""The journal's rows: for each change set a manifest, and the content that it lists."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from melra.contract.task import Task
from melra.contract.times import stamp
from melra.store.database import Connection
from melra.store.sealing import Sealer
from melra.store.sharing import Sharing, place

SetState = Literal["held", "applying", "applied", "expired", "unrecorded"]
_KEPT = "FROM change_sets WHERE workspace = ? AND state = 'applied'"
# Later than any time.
_NEVER = "~"


class Row(NamedTuple):
    task_id: str
    state: SetState
    wrote_directly: bool


def chunk_context(task_id: str, number: int) -> str:
    return f"chunk {number} of {task_id}"


def manifest_context(task_id: str) -> str:
    return f"manifest of {task_id}"


class JournalRows:
    def __init__(
        self, connection: Connection, sealer: Sealer, require_room: Callable[[int], None], sharing: Sharing
    ) -> None:
        self._sql = connection.execute
        self._sealer = sealer
        self._site = sharing.site
        self._require_room = require_room

    def add_chunk(self, task_id: str, number: int, chunk: bytes) -> None:
        # Chunks that filled the disk would leave no room to record the failure, and so to discard them.
        self._require_room(len(chunk))
        self._sql(
            "INSERT INTO change_chunks (task_id, number, sealed_chunk) VALUES (?, ?, ?)",
            (task_id, number, self._sealer.seal(chunk, chunk_context(task_id, number))),
        )

    def chunk(self, task_id: str, number: int) -> bytes:
        sql = "SELECT sealed_chunk FROM change_chunks WHERE task_id = ? AND number = ?"
        row = self._sql(sql, (task_id, number)).fetchone()
        return self._sealer.unseal(row[0] if row else b"", chunk_context(task_id, number))

    def add(self, task: Task, state: SetState, manifest: bytes, content_bytes: int) -> None:
        sealed = self._sealer.seal(manifest, manifest_context(task.id))
        self._sql(
            "INSERT INTO change_sets (task_id, workspace, owner, state, since, bytes, sealed_manifest)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                task.id,
                place(task.site, task.workspace),
                task.owner,
                state,
                stamp(),
                content_bytes + len(sealed),
                sealed,
            ),
        )

    def find(self, task_id: str) -> tuple[SetState, bytes] | None:
        row = self._sql(
            "SELECT state, sealed_manifest FROM change_sets WHERE task_id = ?", (task_id,)
        ).fetchone()
        if row is None or row[0] in ("expired", "unrecorded"):
            return None
        return row[0], self._sealer.unseal(row[1] or b"", manifest_context(task_id))

    def row(self, task_id: str) -> Row | None:
        sql = "SELECT task_id, state, wrote_directly FROM change_sets WHERE task_id = ?"
        found = self._sql(sql, (task_id,)).fetchone()
        return found and Row(*found)

    def landed_between(self, workspace: str, owner: str | None, since: str, until: str) -> list[Row]:
        """With no owner, everyone's."""
        rows = self._sql(
            "SELECT task_id, state, wrote_directly FROM change_sets WHERE workspace = ? AND since >= ?"
            " AND since <= ? AND owner = coalesce(?, owner) AND state <> 'held' ORDER BY since",
            (place(self._site, workspace), since, until, owner),
        )
        return [Row(*row) for row in rows]

    def note_direct_writes(self, task: Task) -> None:
        self._sql(
            "INSERT INTO change_sets (task_id, workspace, owner, state, since, bytes, wrote_directly)"
            " VALUES (?, ?, ?, 'unrecorded', ?, 0, 1) ON CONFLICT (task_id) DO UPDATE SET wrote_directly = 1",
            (task.id, place(task.site, task.workspace), task.owner, stamp()),
        )

    def past_limits(self, workspace: str, max_bytes: int, oldest: str, limit: int) -> list[str]:
        """The sets of ended tasks that are too old, or that newer ones leave no room for. Oldest first."""
        here = place(self._site, workspace)
        total, largest = self._sql(f"SELECT sum(bytes), max(bytes) {_KEPT}", (here,)).fetchone()
        if total is None:
            return []
        crowded = self._crowded_out_until(here, max_bytes, int(total), largest)
        rows = self._sql(
            f"SELECT task_id {_KEPT} AND since <= ? AND (bytes > ? OR since <= ? OR since < ?)"
            " AND EXISTS (SELECT 1 FROM tasks WHERE id = task_id AND certificate IS NOT NULL)"
            " ORDER BY since LIMIT ?",
            (
                here,
                _NEVER if largest > max_bytes else max(crowded, oldest),
                max_bytes,
                crowded,
                oldest,
                limit,
            ),
        )
        return [row[0] for row in rows]

    def _crowded_out_until(self, here: str, max_bytes: int, total: int, largest: int) -> str:
        """The time of the newest set that must go for the rest to fit, or "" if all do."""
        # One that is too large by itself goes alone, and does not push all the others out.
        if largest > max_bytes:
            sql = f"SELECT sum(bytes) {_KEPT} AND bytes > ?"
            total -= int(self._sql(sql, (here, max_bytes)).fetchone()[0])
        if total > max_bytes:
            sql = f"SELECT since, bytes {_KEPT} AND bytes <= ? ORDER BY since"
            for since, size in self._sql(sql, (here, max_bytes)):
                if (total := total - size) <= max_bytes:
                    return str(since)
        return ""

    def expire(self, task_id: str) -> None:
        """The row stays, so that an undo which would need the set is refused and not cut short."""
        sql = "UPDATE change_sets SET state = 'expired', bytes = 0, sealed_manifest = NULL WHERE task_id = ?"
        self._sql(sql, (task_id,))
        self._sql("DELETE FROM change_chunks WHERE task_id = ?", (task_id,))

    def mark(self, task_id: str, state: SetState) -> None:
        self._sql("UPDATE change_sets SET state = ?, since = ? WHERE task_id = ?", (state, stamp(), task_id))

    def discard(self, task_id: str) -> None:
        self._sql("DELETE FROM change_sets WHERE task_id = ?", (task_id,))
        self._sql("DELETE FROM change_chunks WHERE task_id = ?", (task_id,))
