"""`melra diff`"""

import sys

import trio

from melra.cli import opening, shell, spans
from melra.workspace.diffs import render_diff

_COLOURS = {"+": "32", "-": "31", "@": "36", "d": "1"}


def diff(task: str | None = None, /, *, since: str | None = None, until: str | None = None) -> None:
    """Show what a task changed, or all that tasks changed in this workspace in a span of time.

    Parameters
    ----------
    task
        Its id, or the start of it.
    since
        A span such as 8h, a date or a time. With no zone it is UTC.
    until
        Where the span ends, if not now.
    """
    spans.require_one(task, since, until)
    trio.run(_diff, task, since, until)


async def _diff(task: str | None, since: str | None, until: str | None) -> None:
    async with opening.existing_store() as store:
        span = (await spans.choose(store, task, since, until)).span
        text, _ = await render_diff(span)
    spans.warn_of_gaps(span)
    if shell.flags.json:
        shell.print_json({"taskIds": span.task_ids, "changes": span.change_set.summary(), "diff": text})
    elif sys.stdout.isatty():
        for line in shell.visible(text).split("\n")[:-1]:
            print(shell.coloured(line, _COLOURS.get(line[:1])))
    else:
        sys.stdout.buffer.write(text.encode())
