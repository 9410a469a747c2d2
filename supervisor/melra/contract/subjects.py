"""What a stored task acts on, in a few words."""

import shlex
from collections.abc import Callable

from melra.contract.canonical import JsonObject


def subject(task: JsonObject, quote: Callable[[str], str] = shlex.quote) -> str:
    """A command's whole line, and for anything else its target."""
    operation = task["request"]["operation"]
    if "command" in operation:
        return " ".join(map(quote, [operation["command"], *operation["args"]]))
    return str(task["target"]) + (f" -> {operation['destination']}" if "destination" in operation else "")
