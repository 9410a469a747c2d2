"""Uses of metered grants. A use is reserved with the intent, so racing tasks cannot overspend."""

from melra.contract.task import Task
from melra.contract.times import stamp
from melra.store.database import Connection
from melra.store.sharing import place


class GrantUses:
    def __init__(self, connection: Connection) -> None:
        self._sql = connection.execute

    def count(self, grant_id: str, *, besides_task: str = "") -> int:
        sql = "SELECT count(*) FROM grant_uses WHERE grant_id = ? AND task_id != ?"
        return int(self._sql(sql, (grant_id, besides_task)).fetchone()[0])

    def spent_since(self, grant_id: str, since: str, *, besides_task: str = "") -> int:
        sql = "SELECT sum(amount) FROM grant_uses WHERE grant_id = ? AND used_at > ? AND task_id != ?"
        # No row, however it came there, adds to what may be spent.
        sql += " AND amount > 0"
        return int(self._sql(sql, (grant_id, since, besides_task)).fetchone()[0] or 0)

    def reserve(self, grant_id: str, task: Task, amount: int = 0) -> None:
        self.refund(task.id)
        self._sql(
            "INSERT INTO grant_uses (task_id, workspace, owner, grant_id, amount, used_at)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            (task.id, place(task.site, task.workspace), task.owner, grant_id, amount, stamp()),
        )

    def refund(self, task_id: str) -> None:
        self._sql("DELETE FROM grant_uses WHERE task_id = ?", (task_id,))
