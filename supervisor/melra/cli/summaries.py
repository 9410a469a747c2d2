"""A stored task in a few words."""

import shlex

from melra.contract.canonical import JsonObject


def subject(task: JsonObject) -> str:
    """A command's whole line, and for anything else its target."""
    operation = task["request"]["operation"]
    if "command" in operation:
        return shlex.join([operation["command"], *operation["args"]])
    return str(task["target"]) + (f" -> {operation['destination']}" if "destination" in operation else "")


def next_step(task: JsonObject) -> str | None:
    short = task["id"][:8]
    steps = {
        "awaiting_approval": f"melra approve {short}",
        "recovery_required": f"melra resolve {short} --applied (or --not-applied)",
    }
    return steps.get(task["status"])
