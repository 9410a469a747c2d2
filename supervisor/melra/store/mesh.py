"""The mesh's records, as sealed documents."""

from melra.contract.times import stamp
from melra.store.database import Connection
from melra.store.sealing import Sealer
from melra.store.sharing import Sharing


class MeshRows:
    def __init__(self, connection: Connection, sealer: Sealer, sharing: Sharing) -> None:
        self._sql = connection.execute
        self._sealer = sealer
        self._stored_kind = sharing.of_host

    def put(self, kind: str, key: str, document: str, *, live: bool, workspace: str, owner: str) -> None:
        """A record keeps the workspace and the owner that it was first stored with."""
        kind = self._stored_kind(kind)
        sealed = self._sealer.seal(document.encode(), record_context(kind, key))
        self._sql(
            "INSERT INTO mesh_records (kind, id, workspace, owner, live, created_at, sealed_record)"
            " VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (kind, id)"
            " DO UPDATE SET live = excluded.live, sealed_record = excluded.sealed_record",
            (kind, key, workspace, owner, int(live), stamp(), sealed),
        )

    def find(self, kind: str, key: str) -> bytes | None:
        kind = self._stored_kind(kind)
        sql = "SELECT sealed_record FROM mesh_records WHERE kind = ? AND id = ?"
        row = self._sql(sql, (kind, key)).fetchone()
        return None if row is None else self._sealer.unseal(row[0], record_context(kind, key))

    def newest(self, kind: str, *, live: bool, limit: int = 1 << 30) -> list[bytes]:
        """Oldest first."""
        kind = self._stored_kind(kind)
        rows = self._sql(
            "SELECT id, sealed_record FROM mesh_records WHERE kind = ? AND live = ?"
            " ORDER BY created_at DESC LIMIT ?",
            (kind, int(live), limit),
        )
        return [self._sealer.unseal(sealed, record_context(kind, key)) for key, sealed in rows][::-1]

    def drop(self, kind: str, prefix: str) -> None:
        sql = "DELETE FROM mesh_records WHERE kind = ? AND id >= ? AND id < ?"
        self._sql(sql, (self._stored_kind(kind), prefix, prefix + "~"))


def record_context(kind: str, key: str) -> str:
    return f"mesh {kind} {key}"
