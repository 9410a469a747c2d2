"""The journal's rows: for each change set a manifest, and the content that it lists."""

from collections.abc import Callable
from typing import Literal

from melra.contract.task import Task
from melra.contract.times import stamp
from melra.store.database import Connection
from melra.store.keys import Sealer

SetState = Literal["held", "applying", "applied"]


class JournalRows:
    def __init__(self, connection: Connection, sealer: Sealer, require_room: Callable[[int], None]) -> None:
        self._sql = connection.execute
        self._sealer = sealer
        self._require_room = require_room

    def add_chunk(self, task_id: str, number: int, chunk: bytes) -> None:
        # Chunks that filled the disk would leave no room to record the failure, and so to discard them.
        self._require_room(len(chunk))
        self._sql(
            "INSERT INTO change_chunks (task_id, number, sealed_chunk) VALUES (?, ?, ?)",
            (task_id, number, self._sealer.seal(chunk, f"chunk {number} of {task_id}")),
        )

    def chunk(self, task_id: str, number: int) -> bytes:
        sql = "SELECT sealed_chunk FROM change_chunks WHERE task_id = ? AND number = ?"
        row = self._sql(sql, (task_id, number)).fetchone()
        return self._sealer.unseal(row[0] if row else b"", f"chunk {number} of {task_id}")

    def add(self, task: Task, state: SetState, manifest: bytes, content_bytes: int) -> None:
        sealed = self._sealer.seal(manifest, f"manifest of {task.id}")
        self._sql(
            "INSERT INTO change_sets (task_id, workspace, owner, state, since, bytes, sealed_manifest)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            (task.id, task.workspace, task.owner, state, stamp(), content_bytes + len(sealed), sealed),
        )

    def find(self, task_id: str) -> tuple[SetState, bytes] | None:
        row = self._sql(
            "SELECT state, sealed_manifest FROM change_sets WHERE task_id = ?", (task_id,)
        ).fetchone()
        return None if row is None else (row[0], self._sealer.unseal(row[1], f"manifest of {task_id}"))

    def mark(self, task_id: str, state: SetState) -> None:
        self._sql("UPDATE change_sets SET state = ?, since = ? WHERE task_id = ?", (state, stamp(), task_id))

    def discard(self, task_id: str) -> None:
        self._sql("DELETE FROM change_sets WHERE task_id = ?", (task_id,))
        self._sql("DELETE FROM change_chunks WHERE task_id = ?", (task_id,))
