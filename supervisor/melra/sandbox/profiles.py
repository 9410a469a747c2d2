"""Sandbox profiles, read from `melra_profiles`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from melra.contract.canonical import JsonObject, digest


class Bind(NamedTuple):
    source: str
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Profile:
    name: str
    digest: str
    flags: list[str]
    # Host paths, or globs, to show read-only where they exist.
    host: list[str]
    # Empty folders in memory.
    private: list[str]
    # Mounts that the executor makes read-only before any request.
    sealed: list[str]
    syscalls: list[JsonObject]
    # What one sandbox is given besides, such as a program that the operator has named.
    binds: Sequence[Bind] = ()


def read_data(name: str) -> JsonObject:
    return dict(json.loads((files("melra_profiles") / f"{name}.json").read_bytes()))


@cache
def load_profile(name: str) -> Profile:
    own = read_data(name)
    parts = [*map(read_data, ("base", *own.get("extends", ()))), own]

    def rules(section: str) -> list[JsonObject]:
        return [rule for part in parts for rule in part.get(section, ())]

    def listed(section: str, key: str = "paths") -> list[str]:
        return [item for rule in rules(section) for item in rule[key]]

    return Profile(
        name=name,
        digest=digest(parts),
        flags=listed("flags", "arguments"),
        host=listed("host"),
        private=listed("private"),
        sealed=listed("sealed"),
        syscalls=rules("syscalls"),
    )
