"""How MELRA stands with each client. This only reads."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from melra.clients import files
from melra.clients.catalog import CLIENTS
from melra.clients.entry import EXPANDED, SWITCHED_OFF, argv_of, is_remote
from melra.clients.formats.document import Document
from melra.clients.host import Host
from melra.clients.model import Client, Place
from melra.clients.records import Records
from melra.clients.values import ABSENT, Keys, value_at
from melra.contract.errors import MelraError


@dataclass(frozen=True)
class ClientState:
    name: str
    config_path: Path
    installed: bool
    # Whether the file has a melra entry, sound or not.
    configured: bool
    problem: str | None
    # The command that mends the problem. None if there is no problem, or only the user can mend it.
    fix: list[str] | None


def client_states(environment: Mapping[str, str], workspace: Path) -> list[ClientState]:
    """One for each client that has a file, which is all but `generic`."""
    host = Host(environment, workspace)
    return [_state(client, client.place, host) for client in CLIENTS.values() if client.place]


def _state(client: Client, place: Place, host: Host) -> ClientState:
    path, installed = host.file(place), host.has(client)
    try:
        content = files.read(path)
        data = Document.parse(path, place.syntax, content).data if content else {}
    except MelraError as error:
        return ClientState(client.name, path, installed, False, error.cause, None)
    entry = value_at(data, client.shape.keys)
    if entry is ABSENT:
        return ClientState(client.name, path, installed, False, None, None)
    fault, mendable = _fault(client, entry, host)
    problem = fault and f"The melra entry in {path} {fault}."
    fix = ["melra", "setup", "--client", client.name, "--write"] if mendable else None
    return ClientState(client.name, path, installed, True, problem, fix)


def _fault(client: Client, entry: Any, host: Host) -> tuple[str | None, bool]:
    """What is wrong, and whether setup mends it."""
    shape = client.shape
    if not isinstance(entry, dict):
        return "is not a table of keys", entry is None
    if is_remote(entry):
        return None, False
    if any(entry.get(key) is off for key, off in SWITCHED_OFF.items()):
        return "is disabled", True
    if not (argv := argv_of(shape, entry)):
        return "has no command", True
    variables = entry.get(shape.env) if isinstance(entry.get(shape.env), dict) else {}
    if fault := _program_fault(client, argv[0], value_at(variables, ("PATH",)), host):
        return fault, True
    if Path(argv[0]).name == "melra" and "serve" not in argv[1:]:
        return "does not run `melra serve`", True
    for name, exists in (("MELRA_WORKSPACE", os.path.isdir), ("MELRA_POLICY", os.path.exists)):
        value = value_at(variables, (name,))
        is_path = isinstance(value, str) and value.startswith(("/", "~/")) and not EXPANDED.search(value)
        if is_path and not exists(host.absolute(value)):
            is_ours = _was_written_by_setup(client, (*shape.keys, shape.env, name), value, host)
            return f"sets {name} to {value}, which is not there", is_ours
    return None, False


def _was_written_by_setup(client: Client, keys: Keys, value: str, host: Host) -> bool:
    """If not, setup will not replace it, since only the user knows what was meant."""
    home = host.absolute(host.environment.get("MELRA_HOME") or "~/.melra")
    with suppress(MelraError, OSError):
        if client.place and (record := Records(home).of(host.file(client.place))):
            return any((step.keys, step.value) == (keys, value) for step in record.steps)
    return False


def _program_fault(client: Client, program: str, search_path: Any, host: Host) -> str | None:
    if client.expands and EXPANDED.search(program):
        return None
    if "/" not in program:
        is_literal = isinstance(search_path, str) and not EXPANDED.search(search_path)
        found = shutil.which(program, path=search_path) if is_literal else host.program(program)
        return None if found else f"runs {program}, which is not on PATH"
    path = host.workspace / program
    if not os.path.exists(path):
        return f"runs {program}, which is missing"
    return None if shutil.which(path) else f"runs {program}, which is not executable"
