"""Forget old tasks, and the start of the chain with them. A signed checkpoint stands for what is gone."""

from dataclasses import dataclass
from functools import partial

import trio

from melra.contract.canonical import JsonObject
from melra.contract.states import ACTIVE, PENDING, Status
from melra.contract.times import stamp
from melra.receipts.chain import CHECKPOINT_TYPE, Head
from melra.receipts.reading import parse_object
from melra.receipts.signing import TrustedKeys
from melra.store.checking import check_store
from melra.store.database import Connection
from melra.store.sharing import site_and_path
from melra.store.store import Records, Store
from melra.store.workflows import NO_OPEN_RUN_NEEDS_TASK

# Other processes get their turn at the store between batches.
_BATCH = 200
_UNSETTLED = tuple(status.value for status in (*ACTIVE, Status.RECOVERY_REQUIRED))
_PENDING = tuple(status.value for status in PENDING)
# Its parameters are the cutoff and the present.
_IS_OLD = (
    f"updated_at < ? AND status NOT IN {_UNSETTLED}"
    " AND NOT EXISTS (SELECT 1 FROM change_sets WHERE task_id = tasks.id AND state = 'held')"
    f" AND NOT (status IN {_PENDING} AND coalesce(json_extract(document, '$.approval.expiresAt'), '') > ?)"
    f" AND {NO_OPEN_RUN_NEEDS_TASK}"
)
# What the chain gives each entry anew.
_NOT_CARRIED = ("type", "workspace", "owner", "chain", "signature", "recordedAt")


@dataclass(frozen=True)
class Pruning:
    before: str
    task_ids: list[str]
    entries: int
    # The last entry that goes.
    through: Head | None
    # An older task that is not settled, and so keeps the chain from there on.
    kept_by: str | None
    # Workflow runs that had finished by then.
    run_ids: list[str]


def plan_pruning(store: Store, records: Records, before: str) -> Pruning:
    """Raises if the store is damaged, since a checkpoint would vouch for the damage."""
    chain, sql = store.keys.host_id, records.connection.execute
    check_store(records, store.keys.trusted)
    aged = dict(iter(sql(f"SELECT id, workspace FROM tasks WHERE {_IS_OLD}", (before, stamp()))))
    # In a fleet each host prunes its chain and its site's tasks. Decisions on others' old tasks can go too.
    theirs = _at_other_sites(store, aged)
    old = {task_id for task_id in aged.keys() - theirs if not _has_running_job(records, task_id)}
    rows = [
        (sequence, task_id, recorded_at, is_stored and not (kind == "decision" and task_id in theirs))
        for sequence, task_id, recorded_at, kind, is_stored in sql(
            "SELECT sequence, task_id, json_extract(line, '$.recordedAt'), type,"
            " EXISTS (SELECT 1 FROM tasks WHERE id = task_id) FROM chain_entries WHERE chain = ?"
            " ORDER BY sequence",
            (chain,),
        )
    ]
    cut, kept_by = len(rows), None
    for index, (_, task_id, recorded_at, is_stored) in enumerate(rows):
        if recorded_at >= before or (is_stored and task_id not in old):
            cut, kept_by = index, task_id if recorded_at < before else None
            break
    # A task goes with all of its entries, or stays with them.
    first = {
        task_id: index for index, (_, task_id, _, is_stored) in reversed(list(enumerate(rows))) if is_stored
    }
    for index in reversed(range(len(rows))):
        if index < cut:
            break
        cut = min(cut, first.get(rows[index][1], cut))
    elsewhere = () if store.site else sql("SELECT task_id FROM chain_entries WHERE chain <> ?", (chain,))
    others = {row[0] for row in elsewhere}
    gone = sorted(old - others - {row[1] for row in rows[cut:]})
    through = records.chain.head_at(chain, rows[cut - 1][0]) if cut else None
    return Pruning(before, gone, cut, through, kept_by, records.workflows.finished_before(before))


def _at_other_sites(store: Store, workspaces: dict[str, str]) -> set[str]:
    """Which of these tasks are at another site, whose retention is its own."""
    return {task_id for task_id, spelt in workspaces.items() if site_and_path(spelt)[0] != store.site}


def _has_running_job(records: Records, task_id: str) -> bool:
    """The task that starts a job ends at once, and the job goes on."""
    return records.leases.is_held(f"job:{task_id}")


async def prune(store: Store, pruning: Pruning, owner: str) -> None:
    """It can be stopped at any point: entries whose tasks are gone still verify."""
    for run_id in pruning.run_ids:
        await store.write(partial(_forget_run, run_id), durable=False)
        await trio.lowlevel.checkpoint()
    for start in range(0, len(pruning.task_ids), _BATCH):
        await store.write(
            partial(_forget, pruning.task_ids[start : start + _BATCH], pruning.before), durable=False
        )
        await trio.sleep(0.001)
    if pruning.through:
        await store.write(partial(_cut_chain, pruning.through, pruning.before, owner, store.keys.trusted))
    await store.reclaim()


def _forget_run(run_id: str, records: Records) -> None:
    records.workflows.forget(run_id)
    records.leases.revoke(f"workflow:{run_id}")


def _forget(task_ids: list[str], before: str, records: Records) -> None:
    sql, gone = records.connection.execute, []
    for task_id in task_ids:
        # It may have been executed since it was chosen. Its use of a grant stays, or could be spent again.
        if sql(f"SELECT 1 FROM tasks WHERE id = ? AND {_IS_OLD}", (task_id, before, stamp())).fetchone():
            records.journal.discard(task_id)
            sql("DELETE FROM plans WHERE task_id = ?", (task_id,))
            sql("DELETE FROM tasks WHERE id = ?", (task_id,))
            gone.append(task_id)
    records.tasks.index.forget(gone)


def _cut_chain(through: Head, before: str, owner: str, trusted: TrustedKeys, records: Records) -> None:
    policies = _policies_in_force(records.connection, through, trusted)
    sql = "DELETE FROM chain_entries WHERE chain = ? AND sequence <= ?"
    # Nothing is left to delete if another process has pruned further meanwhile.
    if records.connection.execute(sql, (through.chain_id, through.sequence)).rowcount:
        pruned = {"sequence": through.sequence, "digest": through.digest, "before": before}
        records.chain.add(CHECKPOINT_TYPE, "", owner, {"pruned": pruned})
        for entry in policies:
            fields = {name: value for name, value in entry.items() if name not in _NOT_CARRIED}
            loaded = {"firstRecordedAt": entry["recordedAt"]} | fields
            records.chain.add("policy", entry["workspace"], entry["owner"], loaded)


def _policies_in_force(connection: Connection, through: Head, trusted: TrustedKeys) -> list[JsonObject]:
    """Each workspace's last policy entry, if it is about to go. Later receipts cite its digest."""
    rows = connection.execute(
        "SELECT line FROM chain_entries WHERE chain = ? AND sequence IN"
        " (SELECT max(sequence) FROM chain_entries WHERE chain = ? AND type = 'policy'"
        " GROUP BY workspace HAVING max(sequence) <= ?) ORDER BY sequence",
        (through.chain_id, through.chain_id, through.sequence),
    )
    entries = [parse_object(row[0], "A policy entry") for row in rows]
    # They are signed again, and may have been changed since the store was checked.
    for entry in entries:
        trusted.check(entry, "A policy entry")
    return [entry for entry in entries if entry["type"] == "policy"]
