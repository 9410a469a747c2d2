"""How MELRA stands with each client. This only reads."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from melra.clients import files
from melra.clients.catalog import CLIENTS
from melra.clients.entry import SWITCHED_OFF, is_remote, kept_arguments
from melra.clients.formats.document import Document
from melra.clients.host import Host
from melra.clients.launch import Fault, Launch
from melra.clients.model import Client, Place
from melra.clients.values import ABSENT, value_at
from melra.contract.errors import MelraError


@dataclass(frozen=True)
class ClientState:
    name: str
    config_path: Path
    installed: bool
    # Whether the file has a melra entry, sound or not.
    configured: bool
    problem: str | None = None
    # The command that mends the problem. None if there is no problem, or only the user can mend it.
    fix: list[str] | None = None
    # Whether the entry cannot work, rather than deserves a look.
    fails: bool = False
    # Whether the fix can be run with no thought.
    automatic: bool = False
    launch: Launch | None = field(default=None, compare=False, repr=False)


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
        return ClientState(client.name, path, installed, False, error.cause)
    entry = value_at(data, client.shape.keys)
    if entry is ABSENT:
        return ClientState(client.name, path, installed, False)
    launch = Launch.of(client, entry, host)
    if not (faults := _faults(entry, launch)):
        return ClientState(client.name, path, installed, True, launch=launch)
    fault = next((each for each in faults if each.status == "fail"), faults[0])
    fix, keeps_workspace = _repair(launch, moves=fault.mended_by_setup == "by_choice")
    # Those that go may be what confines the agent, as in `sudo -u melra melra serve`.
    keeps_arguments = launch.argv[1:] in (kept_arguments(launch.argv), ["serve"])
    return ClientState(
        client.name,
        path,
        installed,
        True,
        f"The melra entry in {path} {fault.what}.",
        None if fault.mended_by_setup == "no" else fix,
        fails=fault.status == "fail",
        automatic=fault.mended_by_setup == "safely" and keeps_workspace and keeps_arguments,
        launch=launch,
    )


def _faults(entry: Any, launch: Launch) -> list[Fault]:
    if not isinstance(entry, dict):
        return [Fault("fail", "is not a table of keys", "safely" if entry is None else "no")]
    if is_remote(entry):
        return [Fault("warn", "has the address of a running server, which was not checked")]
    if any(entry.get(key) is off for key, off in SWITCHED_OFF.items()):
        return [Fault("warn", "is disabled", "by_choice")]
    return list(launch.faults())


def _repair(launch: Launch, *, moves: bool) -> tuple[list[str], bool]:
    """Setup, with the entry's own settings in place of this shell's, and whether its workspace stays."""
    client, host = launch.client, launch.host
    # An empty value is as good as none, and setup then leaves what the entry has.
    own = {name: launch.place(name) or "" for name in ("MELRA_HOME", "MELRA_POLICY")}
    workspace = launch.place("MELRA_WORKSPACE")
    if workspace and moves and (not os.path.isdir(workspace) or host.user_home.is_relative_to(workspace)):
        workspace = None
    # For a project's file, the workspace also says which file is meant.
    if workspace and launch.in_project and workspace != host.workspace:
        workspace = None
    if workspace and not client.starts_in_project:
        own["MELRA_WORKSPACE"] = workspace
    variables = [f"{name}={value}" for name, value in own.items() if value or host.environment.get(name)]
    # With no policy the entry runs as `careful`, and a repair must not loosen that.
    has_policy = own["MELRA_POLICY"] or os.path.lexists(launch.home / "policy.json")
    setup = [
        "melra",
        "setup",
        "--client",
        client.name,
        "--write",
        *([] if has_policy else ["--preset", "careful"]),
    ]
    return [*(["env", *variables] if variables else []), *setup], client.starts_in_project or bool(workspace)
