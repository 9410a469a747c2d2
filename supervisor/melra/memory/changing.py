"""Put, delete and clear, each within one transaction, and the retention that a put applies."""

import uuid
from datetime import UTC, datetime, timedelta
from typing import Final, get_args

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.operations import MemoryOperation, Scope
from melra.contract.times import now, stamp
from melra.memory.cleaning import redactions_in
from melra.memory.indexing import PAUSE_SECONDS, analyze, indexed_shelf, new_shelf
from melra.memory.scopes import Standpoint
from melra.policy.model import MemoryRetention
from melra.receipts.redaction import redact_text
from melra.store.memories import Usage
from melra.store.memory_shelf import Entry, Shelf
from melra.store.store import Records, Store

# For each owner, in each workspace, in each project, and in `user`.
QUOTA = Usage(shelves=10_000, records=250_000, bytes=1 << 30)
# Of each kind, so that no put holds the store for long. The next goes on.
_MAX_COMPACTED: Final = 1000
_MAX_AGE_DAYS: Final = 100_000
_ECHOED: Final = (
    "id",
    "scope",
    "key",
    "tags",
    "speaker",
    "episodeId",
    "sequence",
    "expiresAt",
    "supersedesId",
)


def expiry_of(operation: MemoryOperation) -> str | None:
    if operation.expires_at is None:
        return None
    try:
        parsed = datetime.fromisoformat(operation.expires_at)
        return stamp(parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        cause = "`expiresAt` is not a date or a time."
        raise MelraError("time_invalid", cause, "Write 2027-01-31, or 2027-01-31T18:00+01:00.") from None


def check_references(records: Records, standpoint: Standpoint, operation: MemoryOperation) -> None:
    """Only the caller's own shelves are looked at, so no refusal says anything of another's."""
    own_id, at = operation.id and operation.id.lower(), stamp()

    def find(scope: Scope, memory_id: str) -> Entry | None:
        shelf = records.memories.shelf(standpoint.address(scope))
        return _unexpired(shelf, memory_id, at) if shelf else None

    if own_id and (own := find(operation.scope, own_id)):
        if own.superseded_by and operation.action == "put":
            raise MelraError(
                "memory_superseded_record_immutable",
                f"That memory was superseded by {own.superseded_by}, and stays as it was.",
                "Change its successor.",
            )
    elif own_id and (other := next((each for each in get_args(Scope) if find(each, own_id)), None)):
        cause = f"That memory is in the scope `{other}`, not `{operation.scope}`."
        raise MelraError("memory_scope_mismatch", cause, "Name its scope.")
    if operation.supersedes_id and operation.action == "put":
        target_id = operation.supersedes_id.lower()
        target = find(operation.scope, target_id)
        if target is None or target_id == own_id or target.superseded_by not in (None, own_id):
            raise MelraError(
                "memory_supersedes_target_invalid",
                f"`supersedesId` is not another, current memory of the scope `{operation.scope}`.",
                "Search for the current one, and give its id and its scope.",
            )


def put(
    records: Records, standpoint: Standpoint, operation: MemoryOperation, task_id: str, keep: MemoryRetention
) -> JsonObject:
    address, moment = standpoint.address(operation.scope), now()
    at = stamp(moment)
    shelf = indexed_shelf(records, address) or new_shelf(records, address)
    check_references(records, standpoint, operation)
    record = _record(operation, standpoint, task_id, at)
    if replaced := shelf.entry(record["id"]):
        if _unexpired(shelf, record["id"], at):
            record["createdAt"] = next(shelf.read([replaced.number]))["createdAt"]
        shelf.remove([replaced.number])
    long_ago = stamp(moment - timedelta(days=min(keep.max_age_days, _MAX_AGE_DAYS)))
    compacted = {
        "expired": shelf.remove(shelf.first_batch(shelf.expired(at, _MAX_COMPACTED))),
        "superseded": shelf.remove(shelf.first_batch(shelf.superseded(long_ago, _MAX_COMPACTED))),
    }
    if (target := shelf.entry(record.get("supersedesId", ""))) and not target.superseded_by:
        shelf.supersede(target.number, record["id"], at)
    compacted["evicted"] = _make_room(shelf, keep.max_per_scope, at)
    shelf.add(record, analyze(record))
    _require_within_quota(records.memories.usage(address.owner, address.place))
    echoed = {name: record.get(name) for name in _ECHOED}
    return {"stored": True, **echoed, "redactions": redactions_in(operation), "compacted": compacted}


def delete(records: Records, standpoint: Standpoint, operation: MemoryOperation) -> JsonObject:
    check_references(records, standpoint, operation)
    memory_id = (operation.id or "").lower()
    shelf = records.memories.shelf(standpoint.address(operation.scope))
    entry = shelf and shelf.entry(memory_id)
    if shelf and entry:
        forget(records, shelf, [entry.number])
    return {"deleted": entry is not None, "id": memory_id, "scope": operation.scope}


def clear(records: Records, standpoint: Standpoint, operation: MemoryOperation) -> JsonObject:
    shelf = records.memories.shelf(standpoint.address(operation.scope))
    cleared = shelf.clear() if shelf else 0
    records.memories.purge_some()
    return {"cleared": cleared, "scope": operation.scope}


def forget(records: Records, shelf: Shelf, numbers: list[int]) -> None:
    shelf.remove(numbers)
    if not shelf.records:
        shelf.clear()
        records.memories.purge_some()


async def purge(store: Store) -> None:
    """Empty the shelves that were too large to go with their `clear`, whichever process cleared them."""
    while await store.read(lambda records: records.memories.cleared_shelf()) is not None:
        await trio.sleep(PAUSE_SECONDS)
        await store.write(lambda records: records.memories.purge_some(), durable=False)


def _unexpired(shelf: Shelf, memory_id: str, at: str) -> Entry | None:
    entry = shelf.entry(memory_id)
    return entry if entry and (entry.expires_at is None or entry.expires_at > at) else None


def _record(operation: MemoryOperation, standpoint: Standpoint, task_id: str, at: str) -> JsonObject:
    record = {
        "id": (operation.id or str(uuid.uuid4())).lower(),
        "scope": operation.scope,
        "key": operation.key,
        "value": operation.value,
        "source": operation.source or "mcp-client",
        "confidence": operation.confidence,
        "tags": operation.tags,
        "speaker": operation.speaker,
        "episodeId": operation.episode_id,
        "sequence": operation.sequence,
        "expiresAt": expiry_of(operation),
        "supersedesId": operation.supersedes_id and operation.supersedes_id.lower(),
        "createdAt": at,
        "updatedAt": at,
        "provenance": {
            "owner": standpoint.owner,
            "workspace": standpoint.workspace,
            "taskId": task_id,
            "principal": redact_text(str(standpoint.identity)),
        },
    }
    return {name: value for name, value in record.items() if value is not None}


def _make_room(shelf: Shelf, max_records: int, at: str) -> int:
    """For one more. The superseded go first, then the oldest."""
    excess = min(shelf.records + 1 - max_records, _MAX_COMPACTED) if max_records else 0
    if excess <= 0:
        return 0
    in_turn = dict.fromkeys((*shelf.superseded(at, excess), *shelf.after(0, excess)))
    return shelf.remove(shelf.first_batch(list(in_turn)[:excess]))


def _require_within_quota(usage: Usage) -> None:
    for what, used, most in zip(("sessions and tasks", "records", "bytes"), usage, QUOTA, strict=True):
        if used > most:
            raise MelraError(
                "memory_full",
                f"This caller's memory here would pass its limit of {most:,} {what}, so nothing was stored.",
                "Delete some. The operator can use `melra memory forget`, or `memoryRetention.maxPerScope`.",
            )
