"""Change sets that have landed, taken together: what `melra diff` shows and what undo takes back."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass

from melra.contract.errors import MelraError
from melra.contract.task import OPERATOR, Task
from melra.store.journal import Row
from melra.store.store import Records, Store
from melra.workspace.changeset import ChangeSet
from melra.workspace.journal import Journalled, find_set
from melra_executors.changes import MAX_CHANGES, Change, same_state


@dataclass(frozen=True)
class Span:
    # Each path's state before the first task that changed it, and after the last.
    change_set: ChangeSet
    # Where someone else changed a path between two of the tasks: what one left, and what the next found.
    gaps: list[Change]
    task_ids: list[str]
    # Tasks that wrote directly, of which the journal has nothing.
    unrecorded: list[str]
    # Tasks whose changes are waiting, or may have landed only in part.
    unlanded: list[str]
    # Tasks whose changes were too large to be undone.
    final: list[str]
    holders: dict[str, Journalled]

    @property
    def net_changes(self) -> list[Change]:
        """Without the paths that ended as they began."""
        return [change for change in self.change_set.changes if not same_state(change.before, change.after)]

    async def whole(self, sha256: str) -> bytes | None:
        return await self.holders[sha256].whole(sha256) if sha256 in self.holders else None

    async def piece(self, sha256: str, offset: int) -> bytes:
        """The next of a content's bytes. Empty if there are none."""
        if sha256 not in self.holders:
            return b""
        async with aclosing(self.holders[sha256].content(sha256, offset)) as pieces:
            return await anext(pieces, b"")


def span_of_task(store: Store, records: Records, task: Task) -> Span:
    row = records.journal.row(task.id)
    if row and row.state == "unrecorded":
        raise MelraError(
            "changes_not_recorded",
            f"Task {task.id[:8]} wrote directly, so the journal does not have its changes.",
            "Put the files back from Git or a backup.",
        )
    return _of_rows(store, records, [row] if row else [])


def span_between(store: Store, records: Records, workspace: str, owner: str, since: str, until: str) -> Span:
    whose = None if owner == OPERATOR else owner
    return _of_rows(store, records, records.journal.landed_between(workspace, whose, since, until))


def _of_rows(store: Store, records: Records, rows: Sequence[Row]) -> Span:
    if expired := [row.task_id for row in rows if row.state == "expired"]:
        raise _expired(expired[-1])
    sets = [found[1] for row in rows if (found := find_set(store, records, row.task_id))]
    unlanded = [row.task_id for row in rows if row.state in ("held", "applying")]
    return joined(sets, [row.task_id for row in rows if row.wrote_directly], unlanded)


def joined(sets: Sequence[Journalled], unrecorded: list[str], unlanded: list[str]) -> Span:
    net: dict[str, Change] = {}
    gaps = []
    for journalled in sets:
        for change in journalled.change_set.changes:
            earlier = net.get(change.path)
            if earlier and not same_state(earlier.after, change.before):
                gaps.append(Change(change.path, earlier.after, change.before))
            net[change.path] = change._replace(before=earlier.before) if earlier else change
        if len(net) + len(gaps) > MAX_CHANGES:
            raise MelraError(
                "change_set_too_large",
                f"Those tasks changed more than {MAX_CHANGES} paths together.",
                "Take a shorter span at a time, the latest first.",
            )
    linked = {each.change_set.linked for each in sets} - {None}
    final = [each.task_id for each in sets if not each.change_set.undoable]
    together = ChangeSet(
        sorted(net.values(), key=lambda change: change.path.split("/")),
        contents=[],
        protected=sorted({path for each in sets for path in each.change_set.protected}),
        undoable=not final,
        rename=sets[0].change_set.rename if len(sets) == 1 else None,
        # Two different ones match no workspace, and so are refused.
        linked=" and ".join(sorted(map(str, linked))) or None,
    )
    holders = {sha256: each for each in sets for sha256, _ in each.change_set.contents}
    return Span(together, gaps, [each.task_id for each in sets], unrecorded, unlanded, final, holders)


def _expired(task_id: str) -> MelraError:
    return MelraError(
        "changes_expired",
        f"The journal no longer has the changes of task {task_id[:8]}.",
        "Start from a later time. The operator can keep more with `journal` in the policy.",
    )
