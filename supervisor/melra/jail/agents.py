"""What is known of each agent: its model's hosts, its keys, and how it is told of MELRA."""

import json
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from melra.contract.canonical import JsonObject
from melra.policy.model import Injection
from melra.sandbox.profiles import read_data


class Provider(NamedTuple):
    base_url_variable: str
    # The first is the one that keys are for.
    hosts: list[str]
    keys: dict[str, Injection]
    seeds: dict[str, str]


@dataclass(frozen=True)
class Agent:
    argv: list[str]
    providers: list[Provider] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    passed_on: list[str] = field(default_factory=list)
    instructions: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    # Whether its jail has the program that hooks run.
    has_hooks: bool = False
    # Whether it reads its `files` only if they are root's.
    needs_uid_zero: bool = False


def agent_for(command: list[str], name: str, *, keep_tools: bool, hooked: JsonObject | None = None) -> Agent:
    """By its program, or else by the jail's name, as for a wrapper. Any other has only `melra connect`.

    `hooked` is laid over its configuration, and makes it report to its supervisor.
    """
    agents, program = read_data("agents")["agents"], os.path.basename(command[0])
    if (known := agents.get(program) or agents.get(name)) is None:
        return Agent(command)
    config = merged(known["config"], known.get("toolsOn" if keep_tools else "toolsOff", {}))
    config = merged(config, hooked or {})
    added = config.get("arguments", [])
    return Agent(
        # After a wrapper such as `npx` comes the agent's own name, and only then its arguments.
        [command[0], *added, *command[1:]] if program in agents else [*command, *added],
        list(map(_provider, known["providers"])),
        known.get("hosts", []),
        known.get("passedOn", []),
        known["instructions"],
        {variable: _text(value) for variable, value in config.get("environment", {}).items()},
        {path: _text(content).encode() for path, content in config.get("files", {}).items()},
        hooked is not None,
        "uidZero" in known,
    )


def _provider(data: JsonObject) -> Provider:
    keys = {variable: Injection.model_validate(how) for variable, how in data["keys"].items()}
    seeds = {name: _text(content) for name, content in data.get("seeds", {}).items()}
    return Provider(data["baseUrl"], data["hosts"], keys, seeds)


def merged(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: merged(below.get(key), value) for key, value in above.items()}
    return [*below, *above] if isinstance(below, list) and isinstance(above, list) else above


def _text(value: object) -> str:
    if isinstance(value, list):
        return "".join(f"{line}\n" for line in value)
    return value if isinstance(value, str) else json.dumps(value)
