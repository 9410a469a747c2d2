"""Tasks, with their sealed plans."""

import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.states import PENDING, Status
from melra.contract.task import Plan, Task
from melra.contract.times import stamp
from melra.store.database import Connection, damaged, forged
from melra.store.sealing import Sealer
from melra.store.sharing import Sharing, place
from melra.store.task_index import TaskIndex

_TASK = "id, status, revision, document"


class Idempotency(NamedTuple):
    key_digest: str
    request_digest: str


class Superseded(Exception):
    """Someone else changed the task since this copy of it was read."""


def not_found(task_id: str) -> MelraError:
    return MelraError(
        "task_not_found", f"There is no task {task_id} here.", "Check the id, and the workspace."
    )


class Tasks:
    def __init__(self, connection: Connection, sealer: Sealer, sharing: Sharing) -> None:
        self._connection, self._sql = connection, connection.execute
        self._sealer = sealer
        self._sharing = sharing

    @property
    def index(self) -> TaskIndex:
        return TaskIndex(self._connection, self._sealer, self.request)

    def add(self, task: Task, plan: Plan, idempotency: Idempotency | None) -> None:
        self._sql(
            "INSERT INTO tasks (id, workspace, owner, status, revision, created_at, updated_at, document,"
            " idempotency_digest, request_digest) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(task.id, place(task.site, task.workspace), task.owner, task.status.value, task.revision),
                *(task.created_at, task.updated_at, self._document(task), *(idempotency or (None, None))),
            ),
        )
        sealed = self._sealer.seal(plan.to_text().encode(), plan_context(task.id, task.owner, task.workspace))
        self._sql("INSERT INTO plans (task_id, sealed_plan) VALUES (?, ?)", (task.id, sealed))
        self.index.add(task.id)

    def replace(self, old: Task, new: Task) -> None:
        changed = self._sql(
            "UPDATE tasks SET status = ?, revision = ?, updated_at = ?, document = ?"
            " WHERE id = ? AND revision = ?",
            (new.status.value, new.revision, new.updated_at, self._document(new), old.id, old.revision),
        )

        def check() -> None:
            if changed.rowcount == 0:
                raise Superseded

        self._sharing.demand(check)
        self.index.mark_stale(old.id)

    def find(self, task_id: str) -> Task | None:
        row = self._sql(f"SELECT {_TASK} FROM tasks WHERE id = ?", (task_id,)).fetchone()
        return None if row is None else self._parsed(row)

    def get(self, task_id: str) -> Task:
        if (task := self.find(task_id)) is None:
            raise not_found(task_id)
        return task

    def starting_with(self, prefix: str) -> Task:
        prefix = prefix.strip().lower()
        found = []
        if prefix and prefix.isascii():
            sql = f"SELECT {_TASK} FROM tasks WHERE id >= ? AND id < ? LIMIT 2"
            found = list(self._sql(sql, (prefix, prefix + "~")))
        if not found:
            raise not_found(prefix)
        if len(found) > 1:
            raise MelraError(
                f"task_id_ambiguous:{prefix}", "Several tasks have ids that start so.", "Give more of the id."
            )
        return self._parsed(found[0])

    def by_key(self, workspace: str, owner: str, key_digest: str) -> tuple[Task, str] | None:
        """The task that was planned under an idempotency key, and the digest of its request."""
        row = self._sql(
            f"SELECT {_TASK}, request_digest FROM tasks"
            " WHERE workspace = ? AND owner = ? AND idempotency_digest = ?",
            (self._here(workspace), owner, key_digest),
        ).fetchone()
        if row is None:
            return None
        task = self._parsed(row)
        if (task.site, task.workspace, task.owner) != (self._sharing.site, workspace, owner):
            raise forged("idempotency key")
        return task, row[-1]

    def ids_in(self, statuses: Collection[Status], workspace: str) -> list[str]:
        sql = "SELECT id FROM tasks WHERE status = ? AND workspace = ? ORDER BY created_at"
        return [
            row[0] for status in statuses for row in self._sql(sql, (status.value, self._here(workspace)))
        ]

    def challenged(self) -> list[Task]:
        """Every workspace's tasks whose challenge is still open, oldest first."""
        sql = (
            f"SELECT {_TASK} FROM tasks WHERE status = ?"
            " AND json_extract(document, '$.approval.expiresAt') > ? ORDER BY updated_at"
        )
        return list(map(self._parsed, self._sql(sql, (Status.AWAITING_APPROVAL.value, stamp()))))

    def count_pending(self, workspace: str, owner: str, since: str) -> int:
        sql = (
            "SELECT count(*) FROM tasks WHERE status IN (?, ?) AND workspace = ? AND created_at > ?"
            " AND owner = ?"
        )
        return int(self._sql(sql, (*map(str, PENDING), self._here(workspace), since, owner)).fetchone()[0])

    def counts(self, workspace: str) -> dict[str, int]:
        sql = "SELECT status, count(*) FROM tasks WHERE workspace = ? GROUP BY status"
        return {row[0]: row[1] for row in self._sql(sql, (self._here(workspace),))}

    def latest(self, workspace: str, owner: str | None, limit: int) -> list[Task]:
        """Newest first. With no owner, everyone's."""
        whose = "workspace = ? AND owner = coalesce(?, owner)"
        sql = f"SELECT id FROM tasks WHERE {whose} ORDER BY rowid DESC LIMIT ?"
        return [self.get(row[0]) for row in list(self._sql(sql, (self._here(workspace), owner, limit)))]

    def without_their_receipt(self) -> str | None:
        """A task that cites a receipt which the chain lacks, if there is one."""
        row = self._sql(
            "SELECT id FROM tasks WHERE certificate IS NOT NULL AND NOT EXISTS"
            " (SELECT 1 FROM chain_entries WHERE task_id = tasks.id AND type IN ('receipt', 'denial'))"
            " UNION ALL SELECT tasks.id FROM tasks, json_each(document, '$.receiptIds') AS cited"
            " WHERE NOT EXISTS (SELECT 1 FROM chain_entries WHERE receipt_id = cited.value) LIMIT 1"
        ).fetchone()
        return None if row is None else str(row[0])

    def require_sound(self) -> None:
        """Reads every page of the store, but checks no signature."""
        # PostgreSQL's pages are its server's to check.
        is_whole = self._sharing.site or self._sql("PRAGMA quick_check(1)").fetchone()[0] == "ok"
        if not is_whole or self.without_their_receipt():
            raise damaged("record")

    def plan(self, task: Task) -> Plan:
        return Plan.model_validate_json(self._unsealed_plan(task.id, task.owner, task.workspace))

    def request(self, task_id: str, owner: str, workspace: str) -> JsonObject:
        """As its plan has it, without the cost of a model."""
        return dict(json.loads(self._unsealed_plan(task_id, owner, workspace))["request"])

    def _unsealed_plan(self, task_id: str, owner: str, workspace: str) -> bytes:
        row = self._sql("SELECT sealed_plan FROM plans WHERE task_id = ?", (task_id,)).fetchone()
        return self._sealer.unseal(row[0] if row else b"", plan_context(task_id, owner, workspace))

    def replace_plan(self, task: Task, plan: Plan) -> None:
        sealed = self._sealer.seal(plan.to_text().encode(), plan_context(task.id, task.owner, task.workspace))
        self._sql("UPDATE plans SET sealed_plan = ? WHERE task_id = ?", (sealed, task.id))

    def progress(self, task_id: str) -> JsonObject:
        sealed = self._column("sealed_progress", task_id)
        return (
            {} if sealed is None else dict(json.loads(self._sealer.unseal(sealed, progress_context(task_id))))
        )

    def set_progress(self, task_id: str, progress: JsonObject | None) -> None:
        sealed = (
            self._sealer.seal(json.dumps(progress).encode(), progress_context(task_id)) if progress else None
        )
        self._sql("UPDATE tasks SET sealed_progress = ? WHERE id = ?", (sealed, task_id))

    def certificate(self, task_id: str) -> JsonObject | None:
        text = self._column("certificate", task_id)
        if text is None:
            return None
        try:
            return dict(json.loads(self._sharing.authentic(text, certificate_context(task_id))))
        except (TypeError, ValueError):
            raise damaged("certificate") from None

    def set_certificate(self, task_id: str, certificate: JsonObject) -> None:
        text = self._sharing.vouched(json.dumps(certificate), certificate_context(task_id))
        self._sql("UPDATE tasks SET certificate = ? WHERE id = ?", (text, task_id))

    def request_cancel(self, task_id: str) -> None:
        self._sql("UPDATE tasks SET cancel_requested = 1 WHERE id = ?", (task_id,))

    def cancel_requested(self, task_id: str) -> bool:
        return bool(self._column("cancel_requested", task_id))

    def _column(self, name: str, task_id: str) -> Any:
        row = self._sql(f"SELECT {name} FROM tasks WHERE id = ?", (task_id,)).fetchone()
        return None if row is None else row[0]

    def _here(self, workspace: str) -> str:
        return place(self._sharing.site, workspace)

    def _document(self, task: Task) -> str:
        return self._sharing.vouched(task.to_text(), task_context(task.id))

    def _parsed(self, row: Sequence[Any]) -> Task:
        try:
            task = Task.model_validate_json(self._sharing.authentic(row[3], task_context(row[0])))
        except ValidationError:
            raise damaged("task") from None
        # Updates go by the columns, so a document that disagreed with them could never be replaced.
        if (task.id, task.status, task.revision) != tuple(row[:3]):
            raise damaged("task")
        return task


def task_context(task_id: str) -> str:
    return f"task {task_id}"


def certificate_context(task_id: str) -> str:
    return f"certificate of task {task_id}"


def progress_context(task_id: str) -> str:
    return f"progress {task_id}"


def plan_context(task_id: str, owner: str, workspace: str) -> str:
    # A plan opens only for the task, the workspace and the owner that it was sealed for.
    return f"plan {task_id} of {owner} in {workspace}"
