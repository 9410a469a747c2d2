"""Put an approval to the person at the terminal."""

import json

from melra.cli import shell
from melra.contract.canonical import JsonObject
from melra.kernel.operator import Question


def ask(question: Question) -> bool:
    shell.tell(describe(question))
    return shell.confirm("Apply these changes?" if question.task.hold else "Approve?")


def describe(question: Question) -> str:
    contract = question.contract
    operation = dict(contract["operation"])
    content = operation.pop("content", None)
    del operation["kind"], operation["action"]
    argv = [operation.pop("command"), *operation.pop("args")] if "command" in operation else None
    rows = {
        "Task": question.task.id,
        "Workspace": contract["workspace"],
        "Agent's goal": contract["metadata"]["goal"],
        "Effect": f"{contract['capability']} ({contract['effect']}, {contract['risk']} risk)",
        "Runs": argv and _inline(argv),
        "With": ", ".join(f"{name}={_inline(value)}" for name, value in operation.items()),
        **_footprint(contract["footprint"]),
        "Held": question.task.hold and f"{question.task.hold.reason}: {_inline(question.task.hold.paths)}",
    }
    # No value may start a line of its own, or it could pass for one of ours.
    lines = [f"{name + ':':<14}{shell.visible(str(value), keep='')}" for name, value in rows.items() if value]
    for title, text in (("Content", content), ("Changes", question.diff)):
        if text is not None:
            lines += [f"{title}:", *(f"  | {line}" for line in text.removesuffix("\n").split("\n"))]
    return "\n".join(lines)


def _footprint(footprint: JsonObject) -> dict[str, str]:
    direct = footprint["direct"] and f"{_inline(footprint['direct'])} directly, with no review and no undo"
    return {
        "Reads": footprint["read"] and _inline(footprint["read"]),
        "Changes": footprint["write"] and _inline(footprint["write"]),
        "Writes": direct,
    }


def _inline(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
