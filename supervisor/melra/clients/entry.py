"""The settings that make up MELRA's entry in one client."""

import os
import re
from pathlib import Path
from typing import Any

from melra.clients.host import Host
from melra.clients.model import Client, Setting, Shape
from melra.clients.steps import WrongShape
from melra.clients.values import ABSENT, value_at
from melra.contract.errors import MelraError

# What one client or another replaces in a value. They share no way to escape it.
EXPANDED = re.compile(r"\$[{A-Za-z_]|\{(env|file):")
# The value of each key that switches an entry off.
SWITCHED_OFF = {"enabled": False, "disabled": True}


def entry_settings(client: Client, host: Host, home: Path, program: Path, existing: Any) -> list[Setting]:
    """`existing` is the entry that the file has now, if any."""
    shape = client.shape
    if is_remote(existing):
        raise WrongShape("the melra entry has the address of a running server, and cannot have a command too")
    command = _literal(client, str(program))
    args = kept_arguments(argv_of(shape, existing), program.name) or ["serve"]
    fields = {shape.command: command, shape.args: args} if shape.args else {shape.command: [command, *args]}
    switches = {key: not off for key, off in SWITCHED_OFF.items() if value_at(existing, (key,)) is off}
    return [
        *shape.preamble,
        *(
            Setting((*shape.keys, key), value)
            for key, value in {**shape.required, **fields, **switches}.items()
        ),
        *(Setting((*shape.keys, key), value, "offer") for key, value in shape.offered.items()),
        *_variables(client, host, home, has_home=value_at(existing, (shape.env, "MELRA_HOME")) is not ABSENT),
    ]


def kept_arguments(argv: list[str], program_name: str = "melra") -> list[str]:
    """What the user told MELRA to do stays. The arguments of another launcher would make no sense to it."""
    is_melra = bool(argv) and Path(argv[0]).name in ("melra", program_name)
    return argv[1:] if is_melra and not {"serve", "connect"}.isdisjoint(argv[1:]) else []


def is_remote(entry: Any) -> bool:
    return isinstance(entry, dict) and any(map(entry.get, ("url", "httpUrl", "serverUrl", "uri")))


def argv_of(shape: Shape, entry: Any) -> list[str]:
    """Empty if the entry has no well-formed command."""
    argv = value_at(entry, (shape.command,))
    if shape.args:
        args = value_at(entry, (shape.args,))
        argv = [argv, *(args if isinstance(args, list) else [])]
    return argv if isinstance(argv, list) and all(isinstance(each, str) for each in argv) else []


def _variables(client: Client, host: Host, home: Path, *, has_home: bool) -> list[Setting]:
    # These two say which policy governs. A shell that names neither leaves what the entry has.
    chosen = {}
    is_default = home == Path(os.path.realpath(host.user_home / ".melra"))
    if not is_default or (has_home and host.environment.get("MELRA_HOME")):
        chosen["MELRA_HOME"] = str(home)
    if policy := host.environment.get("MELRA_POLICY"):
        chosen["MELRA_POLICY"] = str(host.absolute(policy))
    offered = {"MELRA_HARNESS_TOOLS": "1"}
    if not client.starts_in_project:
        offered["MELRA_WORKSPACE"] = str(host.workspace)
    for name in client.carries:
        if value := _search_path(host) if name == "PATH" else host.environment.get(name):
            offered[name] = value
    keys = (*client.shape.keys, client.shape.env)
    return [
        Setting((*keys, name), _literal(client, value), "set" if name in chosen else "offer")
        for name, value in (offered | chosen).items()
    ]


def _search_path(host: Host) -> str:
    # A relative folder would let a project supply the programs.
    folders = dict.fromkeys(filter(os.path.isabs, host.environment.get("PATH", "").split(os.pathsep)))
    return os.pathsep.join(each for each in folders if each.isprintable() and not EXPANDED.search(each))


def _literal(client: Client, value: str) -> str:
    if not value.isprintable() or (client.expands and EXPANDED.search(value)):
        raise MelraError(
            "client_value_unsafe",
            f"{value!r} is not printable text, or has a part that {client.title} would take for a variable.",
            "Rename the folder, or use another.",
        )
    return value
