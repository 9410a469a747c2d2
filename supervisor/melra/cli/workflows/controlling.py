"""The commands that look at one run, or halt it. They need only the store."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal

import trio
from cyclopts import Parameter

from melra.cli import opening, shell
from melra.cli.workflows.showing import report
from melra.contract.workflow_run import Control, WorkflowRun
from melra.workflows.picture import mermaid
from melra.workflows.runs import Runs

_RunId = Annotated[str, Parameter(help="Its id, or the start of it.")]


def inspect(run: _RunId, /) -> None:
    """Show a run: each node's status, and what it waits for."""
    trio.run(_act, run, None)


def graph(run: _RunId, /) -> None:
    """Print a run as a Mermaid flowchart."""
    picture = trio.run(_picture, run)
    if shell.flags.json:
        shell.print_json({"mermaid": picture})
    else:
        print(picture)


def pause(run: _RunId, /) -> int:
    """Start no more of a run's steps, until it is resumed."""
    return trio.run(_act, run, "pause")


def suspend(run: _RunId, /) -> int:
    """The same as pause, with a status that says it is for long."""
    return trio.run(_act, run, "suspend")


def resume(run: _RunId, /) -> int:
    """Let a paused or suspended run be advanced again."""
    return trio.run(_act, run, "resume")


def cancel(run: _RunId, /) -> int:
    """End a run for good, undoing nothing. Exits 2, which stands for a cancelled run."""
    return trio.run(_act, run, "cancel")


@asynccontextmanager
async def _found(id_prefix: str) -> AsyncIterator[tuple[Runs, WorkflowRun]]:
    async with opening.existing_store() as store:
        runs = Runs(store, None, None)
        yield runs, await runs.starting_with(id_prefix)


async def _act(id_prefix: str, action: Control | Literal["cancel"] | None) -> int:
    async with _found(id_prefix) as (runs, run):
        if action:
            run = await (runs.cancel(run.id) if action == "cancel" else runs.control(run.id, action))
        return await report(runs, run)


async def _picture(id_prefix: str) -> str:
    async with _found(id_prefix) as (runs, run):
        return mermaid(await runs.definition(run.id), run)
