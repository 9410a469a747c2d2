"""Put an approval to the person at the terminal."""

import json
import os
import sys
from collections.abc import Iterator

from melra.cli import shell
from melra.contract.canonical import JsonObject
from melra.kernel.operator import Question

_LABEL_COLUMNS = 14
_MIN_COLUMNS = 20
_USUAL_COLUMNS = 80


def ask(question: Question) -> bool:
    columns = os.get_terminal_size(sys.stderr.fileno()).columns or _USUAL_COLUMNS
    shell.tell(describe(question, max(columns, _MIN_COLUMNS)))
    return shell.confirm("Apply these changes?" if question.task.hold else "Approve?")


def describe(question: Question, columns: int) -> str:
    """Long texts come first, so that they cannot push the effect and its paths off the screen."""
    contract = question.contract
    operation = dict(contract["operation"])
    content = operation.pop("content", None)
    edits = "".join(map(_edit_as_diff, operation.pop("edits", ()))) or None
    del operation["kind"], operation["action"]
    argv = [operation.pop("command"), *operation.pop("args")] if "command" in operation else None
    rows = {
        "Agent's goal": contract["metadata"]["goal"],
        "Task": question.task.id,
        "Workspace": contract["workspace"],
        "Effect": f"{contract['capability']} ({contract['effect']}, {contract['risk']} risk)",
        "Runs": argv and _inline(argv),
        "With": ", ".join(f"{name}={_inline(value)}" for name, value in operation.items()),
        **_footprint(contract["footprint"]),
        "Held": question.task.hold and f"{question.task.hold.reason}: {_inline(question.task.hold.paths)}",
    }
    lines = []
    for title, text in (("Content", content), ("Edits", edits), ("Diff", question.diff)):
        if text is not None:
            lines.append(f"{title}:")
            for line in text.removesuffix("\n").split("\n"):
                lines += _folded("  | ", line.expandtabs(4), "  : ", columns)
    for name, value in rows.items():
        if value:
            lines += _folded(f"{name}:".ljust(_LABEL_COLUMNS), str(value), " " * _LABEL_COLUMNS, columns)
    return "\n".join(lines)


def _edit_as_diff(edit: JsonObject) -> str:
    sides = (sign + line for sign, side in (("-", "old"), ("+", "new")) for line in edit[side].split("\n"))
    return "\n".join(["@@ everywhere" if edit["all"] else "@@ once", *sides, ""])


def _folded(label: str, text: str, indent: str, columns: int) -> Iterator[str]:
    """No text may start a line, even by the terminal's wrapping, or it could pass for a line of ours."""
    line, used = label, len(label)
    for character in shell.as_printed(text):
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
        "Reads": footprint["read"] and _inline(footprint["read"]),
        "Changes": footprint["write"] and _inline(footprint["write"]),
        "Writes": direct,
        "Reaches": footprint.get("hosts", "")
        and f"{_inline(footprint['hosts'])}, and can send there all that it reads",
        "Uses": footprint.get("credentials", "") and f"the credentials {_inline(footprint['credentials'])}",
        "Serves": footprint.get("published", "") and f"on the ports {_inline(footprint['published'])}",
        "Checks": footprint.get("checks", "") and _inline(footprint["checks"]),
        "Scratch": footprint.get("scratch", "") and _inline(footprint["scratch"]),
        "Reveals": footprint.get("reveal", "") and f"the hidden {_inline(footprint['reveal'])}",
    }


def _inline(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
