"""What a stored task acts on, in a few words."""

import shlex

from melra.contract.canonical import JsonObject


def subject(task: JsonObject) -> str:
    """A command's whole line, and for anything else its target."""
    operation = task["request"]["operation"]
    if "command" in operation:
        return shlex.join([operation["command"], *operation["args"]])
    return str(task["target"]) + (f" -> {operation['destination']}" if "destination" in operation else "")
