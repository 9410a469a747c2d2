"""Fills a home with copies of its real tasks, and leaves it as the last release without an index would."""

import json
import os
import sqlite3
import uuid
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from melra.contract.times import now, stamp
from melra.store.keys import open_keys

FOLDERS = ("billing", "search", "accounts", "shipping", "catalog", "reports", "alerts")
# One task has it, among the oldest.
RARE = "zeppelin"
# Every seventh task has the first, and every seventh the second. None has both.
DISJOINT = f"{FOLDERS[0]} {FOLDERS[1]}"
_FORMAT = 5
_LATER_TABLES = ("task_numbers", "task_terms", "task_index_version")


def fill_as_released(home: Path, total: int) -> None:
    """Each copy has an id, a time and a file's name of its own, and a sealed plan. It has no receipt."""
    sealer, began = open_keys(home, {}, create=False).sealer, now() - timedelta(minutes=total)
    with closing(sqlite3.connect(home / "melra.sqlite")) as database, database:
        for table in _LATER_TABLES:
            database.execute(f"DROP TABLE {table}")
        database.execute("DROP INDEX change_sets_kept")
        database.execute(f"PRAGMA user_version = {_FORMAT}")
        real = []
        for text, sealed in database.execute(
            "SELECT document, sealed_plan FROM tasks JOIN plans ON id = task_id"
        ):
            task = json.loads(text)
            real.append((task, sealer.unseal(sealed, _context(task))))
        for number in range(total - len(real)):
            task, plan = real[number % len(real)]
            name = RARE if number == 3 else f"part{number}"
            at = stamp(began + timedelta(minutes=number))
            copy = task | {"id": str(uuid.UUID(bytes=os.urandom(16))), "createdAt": at, "receiptIds": []}
            copy["target"] = f"src/{FOLDERS[number % len(FOLDERS)]}/{name}.py"
            columns = (copy[name] for name in ("id", "workspace", "owner", "status", "revision"))
            database.execute(
                "INSERT INTO tasks (id, workspace, owner, status, revision, created_at, updated_at, document)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (*columns, at, at, json.dumps(copy)),
            )
            database.execute(
                "INSERT INTO plans VALUES (?, ?)", (copy["id"], sealer.seal(plan, _context(copy)))
            )


def _context(task: dict[str, str]) -> str:
    return f"plan {task['id']} of {task['owner']} in {task['workspace']}"
