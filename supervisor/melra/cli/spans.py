"""The arguments that `melra diff` and `melra undo` share: one task, or a span of time."""

from dataclasses import dataclass

from melra.cli import opening, shell
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.task import OPERATOR
from melra.contract.times import moment, stamp
from melra.kernel.caller import Caller
from melra.store.store import Records, Store
from melra.workspace.history import Span, span_between, span_of_task
from melra_executors.failure import printable
from melra_executors.repositories import is_index
from melra_executors.staging import some_of


@dataclass(frozen=True)
class Chosen:
    span: Span
    workspace: str
    owner: str
    # The fields of a `history` operation that name it.
    fields: JsonObject
    site: str | None


def require_one(task: str | None, since: str | None, until: str | None) -> None:
    if bool(task) == bool(since) or (until and not since):
        raise MelraError("usage", "It is unclear which changes are meant.", "Name a task, or pass --since.")


async def choose(store: Store, id_prefix: str | None, since: str | None, until: str | None) -> Chosen:
    me = Caller.local().owner

    def of_task(records: Records) -> Chosen:
        task = records.tasks.starting_with(id_prefix or "")
        owner = me if task.owner == me else OPERATOR
        return Chosen(
            span_of_task(store, records, task), task.workspace, owner, {"taskId": task.id}, task.site
        )

    def of_time(records: Records) -> Chosen:
        workspace = str(opening.settings().workspace)
        times = {"since": moment(since or ""), "until": moment(until) if until else stamp()}
        mine, everyones = (records.journal.landed_between(workspace, each, **times) for each in (me, None))
        owner = me if len(mine) == len(everyones) else OPERATOR
        return Chosen(
            span_between(store, records, workspace, owner, **times), workspace, owner, times, store.site
        )

    return await store.read(of_task if id_prefix else of_time)


def warn_of_gaps(chosen: Chosen) -> None:
    span = chosen.span
    for task_ids, what in ((span.unrecorded, "also wrote directly"), (span.unlanded, "has not landed")):
        for task_id in task_ids:
            shell.tell(f"melra: note: task {task_id[:8]} {what}.")
    if paths := sorted({printable(gap.path) for gap in span.gaps if not is_index(gap.path)}):
        shell.tell(f"melra: note: something else also changed {some_of(paths)} meanwhile.")
    if not span.task_ids:
        shell.tell(f"melra: note: the journal has no such changes in {chosen.workspace!r}.")
