"""Undo, which is an effect like any other: governed, journalled, verified and receipted."""

from contextlib import closing
from functools import partial
from typing import Annotated

import trio
from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.effect import Effect, Footprint
from melra.contract.errors import MelraError
from melra.contract.operations import HistoryOperation
from melra.contract.request import Request
from melra.contract.task import OPERATOR
from melra.contract.times import moment, now, stamp
from melra.contract.wire import Sha256, Wire
from melra.effects.handler import Attempt, Surroundings, is_true, operation_as, with_default_evidence
from melra.policy.decide import Proposal
from melra.sandbox.channel import Channel
from melra.store.store import Records
from melra.store.tasks import not_found
from melra.workspace.history import Span, span_between, span_of_task
from melra.workspace.receiving import ExecutorPath
from melra_executors.changes import is_carried, is_folder
from melra_executors.failure import Failure, os_failure, printable
from melra_executors.hiding import Hiding
from melra_executors.repositories import in_git_folder
from melra_executors.tree import Tree, outermost

_MAX_NAMED_PATHS = 100
_MAX_LISTED_TASKS = 100


class _Reversal(Wire):
    renames: bool
    kept: Annotated[list[ExecutorPath], Field(max_length=100)]


class _Wanted(Wire):
    sha256: Sha256
    offset: Annotated[int, Field(ge=0)]


class UndoHandler:
    kind = "history"
    actions: tuple[str, ...] = ("undo",)

    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings

    async def propose(self, request: Request, owner: str) -> Proposal:
        operation = operation_as(HistoryOperation, request)
        target = f"task:{operation.task_id.lower()}" if operation.task_id else f"since:{operation.since}"
        effect = Effect(capability="history.undo", effect="mutate", risk="medium", target=target)
        try:
            operation = _with_fixed_times(operation)
            span = await self._span(operation, owner)
            hidden = await trio.to_thread.run_sync(self._hidden_in, span)
        except MelraError as error:
            return Proposal(request, effect, (target,), error)
        guard = self._surroundings.guard
        if guard and (refusal := await guard.refuse_in_worktree(span.net_changes)):
            return Proposal(request, effect, (target,), refusal)
        paths = [
            printable(span.change_set.shown(path))
            for path in outermost(c.path for c in span.change_set.changes)
        ]
        footprint = Footprint(
            write=paths if len(paths) <= _MAX_NAMED_PATHS else self._surroundings.roots,
            reveal=hidden[:_MAX_NAMED_PATHS] or None,
        )
        target = target if operation.task_id else f"since:{operation.since}"
        request = request.model_copy(update={"operation": operation})
        request = with_default_evidence(request, [is_true("undone")])
        return Proposal(
            request,
            effect.model_copy(update={"footprint": footprint, "target": target}),
            (target,),
            undoable=True,
        )

    def _hidden_in(self, span: Span) -> list[str]:
        """The diff of a held undo goes to the caller, so a person must agree before one is even staged."""
        root = self._surroundings.paths.root
        try:
            with closing(Tree(root, root)) as tree:
                hiding = Hiding(tree, self._surroundings.policy.hidden_patterns)
                parts = {
                    hiding.hidden_part(path, folder=is_folder(state))
                    for path, *states in span.net_changes
                    for state in states
                    if state and not in_git_folder(path)
                }
        except Failure as failure:
            raise MelraError.of(failure) from None
        except OSError as error:
            raise MelraError.of(os_failure(error.errno, root)) from None
        return sorted(printable(part) for part in parts if part)

    async def _span(self, operation: HistoryOperation, owner: str) -> Span:
        store, site = self._surroundings.store, self._surroundings.pool.site
        workspace = str(site.workspace)

        def find(records: Records) -> Span:
            if operation.since and operation.until:
                return span_between(store, records, workspace, owner, operation.since, operation.until)
            task = records.tasks.get((operation.task_id or "").lower())
            if (task.site, task.workspace) != (store.site, workspace) or owner not in (task.owner, OPERATOR):
                raise not_found(task.id)
            return span_of_task(store, records, task)

        span = await store.read(find)
        span.change_set.require_roots_of(site)
        if span.unlanded:
            raise MelraError(
                "undo_not_landed",
                f"The changes of task {span.unlanded[0][:8]} have not landed, or not for certain.",
                "Cancel it if it is waiting; resolve it if its outcome is unknown.",
            )
        if span.final:
            raise MelraError(
                "undo_not_available",
                f"The changes of task {span.final[-1][:8]} were too large for the journal.",
                "Undo only what came after it, and put the rest back from Git or a backup.",
            )
        if not span.net_changes:
            raise _nothing()
        return span

    async def perform(self, attempt: Attempt) -> None:
        surroundings = self._surroundings
        await attempt.resources.enter_async_context(surroundings.landing)
        span = await self._span(operation_as(HistoryOperation, attempt.plan.request), attempt.owner)
        done = span.change_set
        rename = done.rename and (done.rename[1], done.rename[0])
        # A move that replaced a file, or made folders, is more than its rename.
        if done.rename and any(
            (c.before and c.after) or not is_carried(c.path, done.rename) for c in done.changes
        ):
            rename = None
        with await surroundings.pool.one_shot("reader") as executor:
            attempt.sandbox = executor.report
            executor.channel.services["want"] = partial(_supply, executor.channel, span)
            request = {"type": "revert", "changes": done.changes, "gaps": span.gaps, "rename": rename}
            await executor.channel.send(request | {"journalled": list(span.holders)} | surroundings.staging())
            reversal = await executor.channel.found(_Reversal)
            writable = {change.path for change in done.changes}
            attempt.staged = await surroundings.receive(
                executor.channel, attempt.task_id, outermost(writable), rename if reversal.renames else None
            )
        if not attempt.staged.change_set.changes:
            raise _nothing()
        attempt.output = _output(span, len(attempt.staged.change_set.changes), reversal.kept)
        if scratch := await surroundings.store.read(partial(_scratch_of, span)):
            attempt.output["scratchNotUndone"] = scratch
        attempt.output_needs_changes = True


def _scratch_of(span: Span, records: Records) -> list[str]:
    receipts = (
        each for task in span.task_ids[-_MAX_LISTED_TASKS:] for each in records.chain.of_task(task, "receipt")
    )
    folders = outermost(folder for receipt in receipts for folder in receipt.get("scratch", ()))
    return sorted(folders, key=lambda folder: folder.count("/"))[:20]


async def _supply(channel: Channel, span: Span, message: JsonObject) -> None:
    wanted = channel.checked(_Wanted, message)
    if not (piece := await span.piece(wanted.sha256, wanted.offset)):
        raise channel.garbage("a request for content that the journal does not have")
    await channel.send({"type": "data"}, piece)


def _nothing() -> MelraError:
    return MelraError(
        "nothing_to_undo",
        "No change is left to take back: there was none, or it has been undone.",
        "Scratch folders and direct writes are not journalled. `melra diff` shows what is.",
    )


def _with_fixed_times(operation: HistoryOperation) -> HistoryOperation:
    """An approval covers one exact span, which must not grow while it waits."""
    if bool(operation.task_id) == bool(operation.since) or (operation.until and not operation.since):
        raise MelraError(
            "undo_requires_task_or_since", "It is unclear what to undo.", "Pass `taskId` or `since`."
        )
    if operation.since is None:
        return operation
    until = min(moment(operation.until), stamp(now())) if operation.until else stamp()
    return operation.model_copy(update={"since": moment(operation.since), "until": until})


def _output(span: Span, paths: int, kept: list[str]) -> JsonObject:
    lists = {
        "keptFolders": [printable(folder) for folder in kept],
        "notRecorded": span.unrecorded[:_MAX_LISTED_TASKS],
    }
    found = {name: items for name, items in lists.items() if items}
    return {"undone": True, "tasks": len(span.task_ids), "paths": paths, **found}
