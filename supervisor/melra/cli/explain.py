"""`melra policy explain`"""

import json
from pathlib import Path

import trio

from melra.cli import opening, shell, tables
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.request import Request, parse_request
from melra.kernel.caller import Caller
from melra.kernel.explaining import Explainer
from melra.kernel.startup import open_kernel


def explain(
    *command: str,
    read: str | None = None,
    write: str | None = None,
    request: Path | None = None,
) -> None:
    """Say what policy would decide, and which rule decides it. Nothing is recorded or run.

    Parameters
    ----------
    command
        A program and its arguments, after `--`.
    read
        A file to read, relative to the workspace.
    write
        A file to write.
    request
        A JSON file with a whole request; `-` reads a pipe.
    """
    operations = [
        command and {"kind": "terminal", "action": "run", "command": command[0], "args": list(command[1:])},
        read and {"kind": "file", "action": "read", "path": read},
        write and {"kind": "file", "action": "write", "path": write, "content": ""},
    ]
    chosen = [operation for operation in operations if operation]
    if len(chosen) + bool(request) > 1:
        raise MelraError(
            "usage", "It is unclear what to explain.", "Give one of: -- COMMAND, --read, --write, --request."
        )
    asked = (
        parse_request({"goal": "explain", "operation": chosen[0]})
        if chosen
        else opening.read_request(request)
    )
    found = trio.run(_explain, asked)
    if shell.for_a_person():
        _show(found)
    else:
        shell.print_json(found)


async def _explain(request: Request) -> JsonObject:
    settings = opening.settings()
    async with open_kernel(settings, rehearsal=True) as kernel:
        rehearsed = await kernel.rehearse(request, Caller.local())
    return Explainer(settings).explain(rehearsed, request.operation)


def _show(found: JsonObject) -> None:
    decision, effect, guard = found["decision"], found["classified"], found.get("protectedBy")
    kinds = ", ".join([effect["effect"], *effect["traits"]])
    tables.print_fields(
        [
            (
                "Effect",
                f"{effect['capability']} on {effect['target']} ({kinds})",
            ),
            ("Decision", f"{guard['outcome']}, once the change is known" if guard else decision["outcome"]),
            ("Reason", ["protected_path_changed" if guard else decision["reason"], found["because"]]),
            ("Rule", _rule(found["rule"])),
            ("Grant", found.get("grant")),
            ("Protected by", guard and _rule(guard)),
        ]
    )


def _rule(rule: JsonObject) -> str:
    if "value" not in rule:
        return "MELRA's own; no policy changes it"
    return f"{rule['key'] + ' = ' if 'key' in rule else ''}{json.dumps(rule['value'])} ({rule['source']})"
