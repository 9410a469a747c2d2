"""`melra diff`"""

import sys
from collections.abc import Iterator
from dataclasses import replace

import trio

from melra.cli import opening, shell, spans
from melra.workspace.diffs import quoted, render_diff
from melra.workspace.history import Span
from melra_executors.changes import Change, Entry, is_folder, parent
from melra_executors.repositories import folder_above, in_git_folder

_COLOURS = {"+": "32", "-": "31", "@": "36", "d": "1"}
# Marks what `git apply` could not make faithfully, and passes over.
_COMMENT = "# "


def diff(task: str | None = None, /, *, since: str | None = None, until: str | None = None) -> None:
    """Show what a task changed, or all that tasks changed in this workspace in a span of time.

    `git apply` takes the output. Folders, Git's own files and all but UTF-8 text are shown as comments.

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
        chosen = await spans.choose(store, task, since, until)
        span = chosen.span
        text = "".join([await _section(span, *each) for each in _as_git_sees(span)])
    spans.warn_of_gaps(chosen)
    if shell.flags.json:
        changes = replace(span.change_set, changes=span.net_changes).summary()
        shell.print_json({"taskIds": span.task_ids, "changes": changes, "diff": text})
    elif sys.stdout.isatty():
        for line in shell.visible(text).split("\n")[:-1]:
            print(shell.coloured(line, _COLOURS.get(line.removeprefix(_COMMENT)[:1])))
    else:
        sys.stdout.buffer.write(text.encode())


def _as_git_sees(span: Span) -> Iterator[tuple[Change, Change | None]]:
    """Each change, protected ones first, with the removal that makes it a move, if there is one."""
    protected = set(span.change_set.protected)
    changes = span.net_changes
    # A folder that comes or goes with what it holds needs no mention.
    implied = {parent(change.path) for change in changes}
    # To Git a change of type is a removal and a creation.
    steps = [
        step
        for change in changes
        if change.path in protected or not folder_above(change.path, "objects")
        for step in (_in_two(change) if _is_replaced(span, change) else [change])
        if step.path in protected or not (step.path in implied and _only_makes_or_removes_a_folder(step))
    ]
    movable = [step for step in steps if step.path not in protected and not in_git_folder(step.path)]
    removed: dict[tuple[str, str], list[Change]] = {}
    for step in reversed(movable):
        if step.before and step.before.sha256 and not step.after:
            removed.setdefault(_identity(step.before), []).append(step)
    sources = {
        step: found.pop()
        for step in movable
        if step.after and not step.before and (found := removed.get(_identity(step.after)))
    }
    moved = set(sources.values())
    for step in sorted(steps, key=lambda step: step.path not in protected):
        if step not in moved:
            yield step, sources.get(step)


def _is_replaced(span: Span, change: Change) -> bool:
    _, before, after = change
    if not (before and after) or change.keeps_content:
        return False
    # The journal has no copy of a file that was moved, to this name or away from it.
    return before.type != after.type or not span.holders.keys() >= {before.sha256, after.sha256}


def _in_two(change: Change) -> list[Change]:
    return [change._replace(after=None), change._replace(before=None)]


def _only_makes_or_removes_a_folder(step: Change) -> bool:
    return is_folder(step.before or step.after) and not (step.before and step.after)


def _identity(entry: Entry) -> tuple[str, str]:
    return entry.type, entry.sha256


async def _section(span: Span, change: Change, source: Change | None) -> str:
    if source:
        old, new = quoted(f"a/{source.path}"), quoted(f"b/{change.path}")
        modes = (await _rendered(span, change._replace(before=source.before))).partition("\n")[2]
        names = f"rename from {quoted(source.path)}\nrename to {quoted(change.path)}\n"
        return f"diff --git {old} {new}\n{modes}similarity index 100%\n{names}"
    text = await _rendered(span, change)
    if "\nContent not shown: " not in text and await _git_can_apply(span, change):
        return text
    return "".join(f"{_COMMENT}{line}\n" for line in text.split("\n")[:-1])


async def _rendered(span: Span, change: Change) -> str:
    protected = [change.path] if change.path in span.change_set.protected else []
    alone = replace(span.change_set, changes=[change], protected=protected)
    return (await render_diff(replace(span, change_set=alone)))[0]


async def _git_can_apply(span: Span, change: Change) -> bool:
    entries = [entry for entry in (change.before, change.after) if entry]
    if in_git_folder(f"{change.path}/") or not all(entry.sha256 for entry in entries):
        return False
    try:
        for entry in [] if change.keeps_content else entries:
            (await span.whole(entry.sha256) or b"").decode()
    except UnicodeDecodeError:
        return False
    return True
