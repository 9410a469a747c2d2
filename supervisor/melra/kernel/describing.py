"""Put a question into words for the person who decides on it."""

import json
from collections.abc import Callable, Iterator

from melra.contract.canonical import JsonObject
from melra.contract.effect import PRIVATE_DISPLAY
from melra.contract.visible import visible
from melra.kernel.operator import Question

_LABEL_COLUMNS = 14
# Every request has these unless it says otherwise, so they tell nothing.
_USUAL: tuple[tuple[str, object], ...] = (
    *(("recursive", False), ("interactive", False), ("appendNewline", True)),
    *(("encoding", "utf8"), ("maxOutputChars", 100_000)),
    *(("confidence", 1), ("tags", []), ("includeSuperseded", False)),
    *(("delayMs", 0), ("clearFirst", True), ("pixels", 600), ("fullPage", False), ("maxChars", 20_000)),
    *(("settleQuietMs", 180), ("settleTimeoutMs", 1500)),
)
_CONFINED = {
    "jail": "in a jail",
    "user": "another user",
    "container": "in another container",
    None: "not confined",
}


def _on_one_line(text: str) -> str:
    return visible(text, keep="")


def describe(
    question: Question,
    columns: int,
    standing: str = "",
    spelt: Callable[[str], str] = _on_one_line,
) -> str:
    """Long texts come first, so that they cannot push the effect and its paths off the screen."""
    contract, task = question.contract, question.task
    fields = question.operation.as_shown()
    operation = {name: value for name, value in fields.items() if (name, value) not in _USUAL}
    content = operation.pop("content", None)
    edits = "".join(map(_edit_as_diff, operation.pop("edits", ()))) or None
    if (
        question.diff
        and question.operation.acts_on_named_files
        and (not task.hold or "\n@@ " in question.diff)
    ):
        content = edits = None
        operation.pop("encoding", None)
    del operation["kind"], operation["action"]
    argv = [operation.pop("command"), *operation.pop("args")] if "command" in operation else None
    rows = {
        "Agent's goal": contract["metadata"]["goal"],
        "Task": task.id,
        "Agent": f"{task.owner} ({_CONFINED[None if task.boundary == 'none' else task.boundary]})",
        "Site": task.site,
        "Workspace": contract["workspace"],
        "Effect": f"{contract['capability']} ({contract['effect']}, {contract['risk']} risk)",
        "Target": "origins" in contract["footprint"] and contract["target"],
        "Asks because": not task.hold and task.policy_decision.reason,
        "Has run" if task.hold else "Runs": argv and _inline(argv),
        "With": ", ".join(f"{name}={_inline(value)}" for name, value in operation.items()),
        **_footprint(contract["footprint"]),
        "Held": task.hold and f"{task.hold.reason}: {_inline(task.hold.paths)}",
        "Stands": standing,
    }
    lines = []
    for title, text in (("Content", content), ("Edits", edits), ("Diff", question.diff)):
        if text is not None:
            lines.append(f"{title}:")
            for line in text.removesuffix("\n").split("\n"):
                lines += _folded("  | ", spelt(line.expandtabs(4)), "  : ", columns)
    for name, value in rows.items():
        if value:
            lines += _folded(
                f"{name}:".ljust(_LABEL_COLUMNS), spelt(str(value)), " " * _LABEL_COLUMNS, columns
            )
    return "\n".join(lines)


def _edit_as_diff(edit: JsonObject) -> str:
    sides = (sign + line for sign, side in (("-", "old"), ("+", "new")) for line in edit[side].split("\n"))
    return "\n".join(["@@ everywhere" if edit["all"] else "@@ once", *sides, ""])


def _folded(label: str, text: str, indent: str, columns: int) -> Iterator[str]:
    """No text may start a line, even by the terminal's wrapping, or it could pass for a line of ours."""
    line, used = label, len(label)
    for character in text:
        # Terminals disagree on which characters are wide, so only ASCII is taken to be narrow.
        width = 1 if character.isascii() else 2
        if used + width > columns:
            yield line
            line, used = indent, len(indent)
        line, used = line + character, used + width
    yield line


def _footprint(footprint: JsonObject) -> dict[str, str]:
    direct = footprint["direct"] and f"{_inline(footprint['direct'])} directly, with no review and no undo"
    return {
        "Sandbox": "NONE: it can reach the network and all of your files" * footprint.get("unconfined", 0),
        "Program": footprint.get("program", "")
        and f"{_inline(footprint['program'])}, which the agent can change",
        "Reads": _paths(footprint["read"]),
        "Changes": _paths(footprint["write"]),
        "Lane": _lane(footprint["lane"]) if "lane" in footprint else "",
        "Writes": direct,
        "Reaches": footprint.get("hosts", "")
        and f"{_inline(footprint['hosts'])}, and can send there all that it reads",
        "On a page of": footprint.get("origins", "") and _inline(footprint["origins"]),
        "May load": footprint.get("domains", "") and f"from the listed {_inline(footprint['domains'])}",
        "Desktop": _display(footprint["display"]) if "display" in footprint else "",
        "Uses": footprint.get("credentials", "") and f"the credentials {_inline(footprint['credentials'])}",
        "Serves": footprint.get("published", "") and f"on the ports {_inline(footprint['published'])}",
        "Checks": footprint.get("checks", "") and _inline(footprint["checks"]),
        "Scratch": footprint.get("scratch", "") and _inline(footprint["scratch"]),
        "Reveals": footprint.get("reveal", "") and f"the hidden {_inline(footprint['reveal'])}",
    }


def _display(display: str) -> str:
    if display == PRIVATE_DISPLAY:
        return "the agent's private one"
    return f"YOUR REAL DISPLAY {display}: it acts as you, in any program there, with no sandbox and no undo"


def _lane(lane: JsonObject) -> str:
    if "branch" not in lane:
        return "a reviewer's, so all that it writes is thrown away"
    return f"only {_inline(lane['writable'])}, scratch folders and the branch {_inline(lane['branch'])}"


def _paths(paths: list[str]) -> str:
    return _inline(paths) + " (the whole workspace)" * (paths == ["."]) if paths else ""


def _inline(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
