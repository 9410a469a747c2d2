"""Copy every table of a SQLite store into a fleet, with each row at its site and under the fleet's key."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from melra.contract.errors import MelraError
from melra.store import journal, mesh, standing, tasks, workflows
from melra.store.database import damaged
from melra.store.keys import Keys
from melra.store.leases import stored_name
from melra.store.memory_shelf import Address, index_of, memory_context
from melra.store.postgres.transaction import Transaction
from melra.store.sealing import Sealer
from melra.store.sharing import Sharing, place

Row = dict[str, Any]

# The indexes hold digests under the old key. They are built again when they are next used.
REBUILT = ("memory_terms", "task_numbers", "task_terms", "task_index_version")
_ROWS_AT_ONCE = 200
_BYTES_AT_ONCE = 4 << 20


class Copier:
    """It has a method for each table, which makes a row of SQLite's the fleet's."""

    def __init__(
        self,
        source: sqlite3.Connection,
        target: Transaction,
        old: Sequence[Sealer],
        keys: Keys,
        sharing: Sharing,
    ) -> None:
        self._source = source
        self._target = target
        self._old = old
        self._keys = keys
        self._sharing = sharing
        # By a shelf's old number: its old address, its new one, and its new number.
        self._shelves: dict[int, tuple[Address, Address, int]] = {}

    def copy_all(self) -> dict[str, int]:
        changes: dict[str, Callable[[Row], object]] = {
            "tasks": self._task,
            "plans": self._plan,
            "leases": self._lease,
            "chain_entries": lambda row: None,
            "chain_heads": lambda row: None,
            "change_sets": self._change_set,
            "change_chunks": self._chunk,
            "grant_uses": self._place,
            "standing_approvals": self._standing,
            "mesh_records": self._mesh,
            "memory_shelves": self._shelf,
            "memories": self._memory,
            "workflow_definitions": self._definition,
            "workflow_runs": self._run,
            "workflow_nodes": self._node,
            "workflow_events": self._event,
            "workflow_steps": self._step,
        }
        sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
        if unknown := {name for (name,) in self._source.execute(sql)} - {*changes, *REBUILT}:
            cause = (
                f"The store has a table {min(unknown)!r} that this release cannot move. Nothing was moved."
            )
            raise MelraError("move_failed", cause, "If it is your own, drop it. Otherwise please report it.")
        return {table: self._copy(table, change) for table, change in changes.items()}

    def _rows(self, table: str) -> Iterator[Row]:
        # A shelf that was cleared is nobody's, and only waits to be emptied.
        which = {
            "memory_shelves": "owner <> ''",
            "memories": "shelf IN (SELECT number FROM memory_shelves WHERE owner <> '')",
        }.get(table, "true")
        found = self._source.execute(f"SELECT * FROM {table} WHERE {which} ORDER BY rowid")
        names = [column[0] for column in found.description]
        return (dict(zip(names, values, strict=True)) for values in found)

    def _copy(self, table: str, change: Callable[[Row], object]) -> int:
        count, size, batch = 0, 0, list[Row]()
        for row in self._rows(table):
            change(row)
            count += 1
            if table == "memory_shelves":
                continue
            batch.append(row)
            size += sum(len(value) for value in row.values() if isinstance(value, str | bytes))
            if len(batch) == _ROWS_AT_ONCE or size > _BYTES_AT_ONCE:
                self._insert(table, batch)
                size, batch = 0, []
        if batch:
            self._insert(table, batch)
        return count

    def _insert(self, table: str, rows: list[Row]) -> None:
        columns, slots = ", ".join(rows[0]), f"({', '.join('?' * len(rows[0]))})"
        sql = f"INSERT INTO {table} ({columns}) VALUES {', '.join([slots] * len(rows))} RETURNING {columns}"
        stored = self._target.execute(sql, [value for row in rows for value in row.values()])
        if list(stored) != [tuple(row.values()) for row in rows]:
            cause = f"PostgreSQL did not store the rows of {table} as they were sent. Nothing was moved."
            raise MelraError("move_failed", cause, "Check that the database's encoding is UTF8.")

    def _opened(self, sealed: bytes, context: str) -> bytes:
        for sealer in self._old[:-1]:
            try:
                return sealer.unseal(sealed, context)
            except MelraError as error:
                if error.code != "payload_key_mismatch":
                    raise
        return self._old[-1].unseal(sealed, context)

    def _reseal(
        self,
        row: Row,
        column: str,
        context: str,
        new_context: str = "",
        change: Callable[[Row], object] | None = None,
    ) -> None:
        if row[column] is not None:
            plain = self._opened(row[column], context)
            plain = _changed(plain, change).encode() if change else plain
            row[column] = self._keys.sealer.seal(plain, new_context or context)

    def _place(self, row: Row) -> None:
        row["workspace"] = place(self._sharing.site, row["workspace"])

    def _name_site(self, document: Row) -> None:
        document["site"] = self._sharing.site

    def _task(self, row: Row) -> None:
        name, vouched = row["id"], self._sharing.vouched
        row["document"] = vouched(_changed(row["document"], self._name_site), tasks.task_context(name))
        row["certificate"] = row["certificate"] and vouched(
            row["certificate"], tasks.certificate_context(name)
        )
        self._reseal(row, "sealed_progress", tasks.progress_context(name))
        self._place(row)

    def _plan(self, row: Row) -> None:
        sql = "SELECT id, owner, workspace FROM tasks WHERE id = ?"
        if (task := self._source.execute(sql, (row["task_id"],)).fetchone()) is None:
            raise damaged("plan")
        self._reseal(row, "sealed_plan", tasks.plan_context(*task))

    def _lease(self, row: Row) -> None:
        row["resource"] = stored_name(row["resource"], self._sharing)
        self._place(row)

    def _change_set(self, row: Row) -> None:
        self._reseal(row, "sealed_manifest", journal.manifest_context(row["task_id"]))
        self._place(row)

    def _chunk(self, row: Row) -> None:
        self._reseal(row, "sealed_chunk", journal.chunk_context(row["task_id"], row["number"]))

    def _standing(self, row: Row) -> None:
        self._reseal(
            row, "sealed_terms", standing.terms_context(row["id"], row["uses"]), change=self._name_site
        )
        self._place(row)

    def _mesh(self, row: Row) -> None:
        kinds = row["kind"], self._sharing.of_host(row["kind"])
        old, new = (mesh.record_context(kind, row["id"]) for kind in kinds)
        self._reseal(row, "sealed_record", old, new)
        row["kind"] = kinds[1]

    def _shelf(self, row: Row) -> None:
        """Stored at once, since its records need its new number."""
        old, number = Address(*(row[name] for name in Address._fields)), row.pop("number")
        new = old._replace(place=place(self._sharing.site, old.place))
        self._insert("memory_shelves", [row | {"place": new.place, "analyzer": "", "stale_below": 0}])
        sql = "SELECT number FROM memory_shelves WHERE owner = ? AND place = ? AND scope = ? AND name = ?"
        self._shelves[number] = old, new, self._target.execute(sql, new).fetchone()[0]

    def _memory(self, row: Row) -> None:
        old, new, row["shelf"] = self._shelves[row["shelf"]]
        plain = self._opened(row["sealed_record"], memory_context(row["id"], old))
        row["sealed_record"] = self._keys.sealer.seal(plain, memory_context(row["id"], new))
        if row["episode"] is not None:
            index = index_of(self._target, self._keys.sealer, new, row["shelf"])
            row["episode"] = index.digest(json.loads(plain)["episodeId"])
        row["terms"] = b""
        del row["number"]

    def _definition(self, row: Row) -> None:
        rest = row["owner"], row["id"], row["version"]
        old = workflows.definition_context(row["workspace"], *rest)
        self._place(row)
        self._reseal(row, "sealed_definition", old, workflows.definition_context(row["workspace"], *rest))

    def _run(self, row: Row) -> None:
        def change(head: Row) -> None:
            self._name_site(head["run"])
            head["origin"]["host"] = self._keys.host_id

        self._reseal(row, "sealed_run", workflows.head_context(row["id"]), change=change)
        self._place(row)

    def _node(self, row: Row) -> None:
        self._reseal(row, "sealed_state", workflows.node_context(row["run_id"], row["id"]))
        self._reseal(row, "sealed_input", workflows.input_context(row["run_id"], row["id"]))
        self._place(row)

    def _event(self, row: Row) -> None:
        context = workflows.event_context(row["run_id"], row["sequence"])
        # The first holds the run as it began.
        change = (lambda event: self._name_site(event["data"]["run"])) if row["sequence"] == 1 else None
        self._reseal(row, "sealed_event", context, change=change)
        self._place(row)

    def _step(self, row: Row) -> None:
        step = workflows.Step(*(row[name] for name in workflows.Step._fields))
        row["mac"] = workflows.step_mac(self._sharing, row["run_id"], step)
        self._place(row)


def _changed(text: str | bytes, change: Callable[[Row], object]) -> str:
    try:
        change(document := json.loads(text))
    except (ValueError, TypeError, KeyError):
        raise damaged("record") from None
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))
