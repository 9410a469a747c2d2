"""What a command printed, where the store still holds it. Nothing is kept for the console's sake."""

from contextlib import suppress

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.task import Task
from melra.receipts.redaction import redact_text
from melra.store.store import Records

MAX_CHARS = 20_000
_STREAMS = ("stdout", "stderr")


def printed(records: Records, task: Task, footprint: JsonObject) -> JsonObject | None:
    """The end of each stream, or why it is withheld. None if there is no command that has given any."""
    # A job's output is read by tasks whose footprint does not say what the job could see.
    if task.capability != "terminal.run" or not (task.result or {}).keys() & _STREAMS:
        return None
    output: JsonObject = {}
    with suppress(MelraError):
        output = records.tasks.progress(task.id).get("output") or {}
    if not output:
        return {"withheld": "gone"}
    # An agent may hold the token, and what one command was allowed to see is not for every agent.
    if footprint.get("reveal") or footprint.get("unconfined"):
        return {"withheld": "hidden"}
    # Redacted before it is cut, or half of a credential would not be known for one.
    texts = {name: redact_text(output.get(name) or "") for name in _STREAMS}
    return {
        "streams": [
            {"name": name, "text": text[-MAX_CHARS:], "isCut": len(text) > MAX_CHARS}
            for name, text in texts.items()
            if text
        ]
    }
