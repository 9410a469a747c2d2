"""What a change to memory would take away, for the person who decides on it. A request names only ids."""

import json
from contextlib import suppress
from pathlib import Path

from melra.contract.operations import MemoryOperation
from melra.contract.request import Identity
from melra.contract.task import Task
from melra.memory.scopes import Standpoint, project_of
from melra.store.memory_shelf import Shelf
from melra.store.sealing import PayloadCorrupt
from melra.store.store import Records
from melra.workspace.linked import find_linked_git


def losses(
    records: Records, home: Path, task: Task, identity: Identity, operation: MemoryOperation
) -> str | None:
    """As a diff, in which a line that starts with a backslash is a note of ours."""
    workspace = Path(task.workspace)
    project = project_of(workspace, find_linked_git(workspace, home))
    address = Standpoint(task.owner, task.workspace, project, identity).address(operation.scope)
    if (shelf := records.memories.shelf(address)) is None:
        return None
    match operation.action:
        case "clear":
            return f"\\ It deletes all that this agent has in the scope, which is now {shelf.records:,}\n"
        case "delete":
            return _loss(shelf, operation.id, "deletes") or None
        case "put":
            replaced = _loss(shelf, operation.id, "replaces")
            return replaced + _loss(shelf, operation.supersedes_id, "supersedes") or None
        case "search" | "list":
            return None


def _loss(shelf: Shelf, memory_id: str | None, verb: str) -> str:
    if (entry := shelf.entry((memory_id or "").lower())) is None:
        return ""
    with suppress(PayloadCorrupt):
        [record] = shelf.read([entry.number])
        lines = "".join(f"-{line}\n" for line in record["value"].split("\n"))
        return f"{lines}\\ It {verb} this memory, {json.dumps(record['key'], ensure_ascii=False)}\n"
    return f"\\ It {verb} a memory that is damaged\n"
