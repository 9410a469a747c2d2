"""What `lanes.json` says of one agent: its hooks, what they mean, and what its home needs."""

import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.jail.agents import merged
from melra.jail.cell import HOOK
from melra.mesh.turns import Event
from melra.sandbox.profiles import read_data

_FOLDER = "{folder}"


class Meaning(NamedTuple):
    event: Event
    text_field: str | None
    takes_over: bool


class Profile:
    def __init__(self, data: JsonObject) -> None:
        self._data = data
        self.copied: list[str] = data["copied"]

    def hooked(self, folders: Sequence[str]) -> JsonObject:
        """To lay over the jail's configuration of the agent."""
        data = self._data
        added: JsonObject = {
            path: (files("melra_profiles") / name).read_text("utf-8")
            for path, name in data.get("plugins", {}).items()
        }
        if "hooksFile" in data:
            groups = [{"hooks": [{"type": "command", "command": HOOK, "timeout": data["timeout"]}]}]
            added[data["hooksFile"]] = {"hooks": dict.fromkeys(data["events"], groups)}
        return dict(merged(_for_each(data.get("config", {}), folders), {"files": added}))

    def settled(self, folders: Sequence[str]) -> JsonObject:
        """By file of the home, the settings that spare the agent its first-run dialogs."""
        return dict(_for_each(self._data.get("settled", {}), folders))

    def defaults(self, keys: dict[str, str]) -> JsonObject:
        """Like `settled`, for the variables that the agent will have, where the user has chosen nothing."""
        found: JsonObject = {}
        for name, settings in self._data.get("defaults", {}).items():
            if name in keys:
                text = json.dumps(settings).replace('"{key}"', json.dumps(keys[name].strip()[-20:]))
                found = merged(found, json.loads(text))
        return found

    def meaning_of(self, payload: JsonObject) -> Meaning | None:
        name = payload.get("hook_event_name")
        if not isinstance(name, str) or any(map(payload.get, self._data.get("subagent", ()))):
            return None
        for rule in self._data["events"].get(name, ()):
            if all(payload.get(field) in values for field, values in rule.get("if", {}).items()):
                return Meaning(rule["report"], rule.get("text"), rule.get("takesOver", False))
        return None


def profile_of(kind: str) -> Profile:
    if (data := read_data("lanes")["agents"].get(kind)) is None:
        raise MelraError("lane_kind_unknown", f"MELRA has no jail for {kind!r}.", "Choose another kind.")
    return Profile(data)


def _for_each(value: Any, folders: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {
            name: _for_each(inner, folders)
            for key, inner in value.items()
            for name in (folders if key == _FOLDER else [key])
        }
    if isinstance(value, list):
        # A line is TOML, which quotes as JSON does.
        quoted = [json.dumps(each, ensure_ascii=False) for each in folders]
        return [
            line.replace(_FOLDER, each) for line in value for each in quoted[: None if _FOLDER in line else 1]
        ]
    return value
