"""`melra memory`"""

import json
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from cyclopts import App, Parameter

from melra.cli import shell, tables
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError

if TYPE_CHECKING:
    from melra.memory.operator import Selection
    from melra.store.store import Records, Store

T = TypeVar("T")

_MAX_LIMIT = 500
_MAX_KEY_CHARS = 30
_MAX_VALUE_CHARS = 300

memory = App(name="memory", help="See what agents remember, and make them forget.")


@Parameter(name="*")
@dataclass(frozen=True)
class _Where:
    """
    Parameters
    ----------
    workspace
        Only this workspace's memories and its project's; `.` is the current folder.
    owner
        Only this owner's, such as jail:claude.
    scope
        Only those in this scope.
    """

    workspace: Path | None = None
    owner: str | None = None
    scope: Literal["session", "task", "project", "workspace", "user", "procedural"] | None = None

    def selection(self, home: Path) -> "Selection":
        from melra.memory.operator import Selection
        from melra.memory.scopes import project_of
        from melra.workspace.linked import find_linked_git

        if self.workspace is None:
            return Selection(self.owner, self.scope)
        real = Path(os.path.realpath(self.workspace))
        return Selection(self.owner, self.scope, (str(real), project_of(real, find_linked_git(real, home))))


_EVERYWHERE = _Where()


@memory.command(name="list", sort_key=0)
def list_(*, where: _Where = _EVERYWHERE, limit: int = 20, superseded: bool = False) -> None:
    """List the latest memories of every owner, newest first.

    Parameters
    ----------
    limit
        How many, up to 500.
    superseded
        Also those that another has replaced.
    """
    from melra.memory.operator import newest

    _check(limit)
    _show(
        _run(
            where, lambda store, chosen: store.read(lambda r: newest(r, chosen, limit, superseded=superseded))
        )
    )


@memory.command(sort_key=1)
def search(*words: str, where: _Where = _EVERYWHERE, limit: int = 20, superseded: bool = False) -> None:
    """Search the memories of every owner.

    Parameters
    ----------
    words
        What to look for.
    limit
        How many, up to 500.
    superseded
        Also those that another has replaced.
    """
    from melra.memory import operator

    _check(limit)
    if not (query := " ".join(words)):
        raise MelraError("usage", "There is nothing to search for.", "Give some words.")
    _show(
        _run(where, lambda store, chosen: operator.search(store, chosen, query, limit, superseded=superseded))
    )


@memory.command(sort_key=2)
def export(*, where: _Where = _EVERYWHERE) -> None:
    """Print every stored memory, one JSON object a line."""
    from melra.memory.operator import everything

    def print_all(records: "Records", selection: "Selection") -> None:
        for record in everything(records, selection):
            print(json.dumps(record))

    _run(where, lambda store, chosen: store.read(lambda records: print_all(records, chosen)))


@memory.command(sort_key=3)
def forget(
    *ids: str,
    where: _Where = _EVERYWHERE,
    every: Annotated[bool, Parameter(name="--all")] = False,
    expired: bool = False,
    yes: bool = False,
) -> int:
    """Delete memories, named by their ids or the starts of them. It cannot be undone.

    Parameters
    ----------
    ids
        As `melra memory list` shows them.
    every
        All that --workspace, --owner and --scope select.
    expired
        Only those of them that have expired.
    yes
        Do not ask on a terminal.
    """
    from melra.cli.opening import operator_name
    from melra.memory.operator import choose_all, choose_by_id, forget_chosen
    from melra.receipts.redaction import redact_text

    if bool(ids) + every + expired != 1:
        raise MelraError("usage", "It is unclear what to forget.", "Give ids, or --all, or --expired.")

    async def carry_out(store: "Store", selection: "Selection") -> int | None:
        if ids:
            chosen = await store.read(lambda records: choose_by_id(records, selection, ids))
        else:
            chosen = await store.read(lambda records: choose_all(records, selection, only_expired=expired))
        asks = every and chosen and shell.can_ask() and not yes
        if asks and not shell.confirm(f"Forget {_counted(sum(map(len, chosen.values())))}, with no undo?"):
            return None
        return await forget_chosen(store, chosen, redact_text(operator_name()))

    if (forgotten := _run(where, carry_out)) is None:
        shell.tell("Nothing was forgotten.")
        return 1
    if shell.for_a_person():
        print(f"Forgot {_counted(forgotten)}.")
    else:
        shell.print_json({"forgotten": forgotten})
    return 0


def _run(where: _Where, work: Callable[["Store", "Selection"], Awaitable[T]]) -> T:
    import trio

    from melra.cli.opening import existing_store

    async def opened() -> T:
        async with existing_store() as store:
            return await work(store, where.selection(store.home))

    return trio.run(opened)


def _check(limit: int) -> None:
    if not 1 <= limit <= _MAX_LIMIT:
        raise MelraError("usage", f"--limit is {limit}.", f"Choose from 1 to {_MAX_LIMIT}.")


def _counted(count: int) -> str:
    return f"{count:,} {'memory' if count == 1 else 'memories'}"


def _show(found: list[JsonObject]) -> None:
    if not shell.for_a_person():
        shell.print_json({"memories": found})
    elif not found:
        print("No memories.")
    else:
        tables.print_table(("MEMORY", "WHEN", "OWNER", "FROM", "SCOPE", "KEY", "VALUE"), map(_row, found))


def _row(record: JsonObject) -> tuple[str, ...]:
    origin = record["provenance"]
    return (
        *(record["id"][:8], tables.age(record["updatedAt"]), origin["owner"]),
        *(os.path.basename(origin["workspace"])[:24], record["scope"], record["key"][:_MAX_KEY_CHARS]),
        "(superseded) " * ("supersededById" in record) + record["value"][:_MAX_VALUE_CHARS],
    )
