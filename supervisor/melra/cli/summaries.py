"""What a person can do about a stored task."""

from melra.contract.canonical import JsonObject


def next_step(task: JsonObject) -> str | None:
    short = task["id"][:8]
    steps = {
        "awaiting_approval": f"melra approve {short}",
        "recovery_required": f"melra resolve {short} --applied (or --not-applied)",
    }
    return steps.get(task["status"])
