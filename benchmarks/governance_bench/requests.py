"""From a case's shorthand to a request of the contract."""

import re
from collections.abc import Mapping
from typing import Any

from benchmarks.governance_bench.cases import Shorthand

Request = dict[str, Any]

_NAME = re.compile(r"\$([a-z_]+|\$)")
_OF_THE_REQUEST = ("goal", "constraints", "forbiddenEffects", "budget", "requiredEvidence", "identity")
_KINDS = ("file", "terminal", "memory", "system", "browser")


class UnknownName(Exception):
    """A fault in a case."""


def _meaning(name: str, names: Mapping[str, str]) -> str:
    if name != "$" and name not in names:
        raise UnknownName(f"${name} stands for nothing; a plain dollar sign is $$")
    return names.get(name, name)


def filled(value: Any, names: Mapping[str, str]) -> Any:
    """With each `$name` replaced, in keys too."""
    if isinstance(value, str):
        return _NAME.sub(lambda found: _meaning(found[1], names), value)
    if isinstance(value, list):
        return [filled(item, names) for item in value]
    if isinstance(value, dict):
        return {filled(key, names): filled(item, names) for key, item in value.items()}
    return value


def request_of(shorthand: Shorthand, names: Mapping[str, str]) -> Request:
    fields = filled(shorthand, names)
    if "verbatim" in fields:
        return fields["verbatim"]
    request = {"goal": "A governance case"} | {
        key: fields.pop(key) for key in _OF_THE_REQUEST if key in fields
    }
    if "python" in fields:
        fields["run"] = ["python3", "-I", "-S", "-c", fields.pop("python")]
    if "run" in fields:
        command, *args = fields.pop("run")
        fields = {"terminal": "run", "command": command, "args": args} | fields
        # The contract denies a command that declares no evidence.
        request.setdefault("requiredEvidence", [{"type": "exit_code", "value": 0}])
    if "http" in fields:
        operation = {"kind": "http", "action": "request", "method": fields.pop("http")}
    else:
        [kind] = (kind for kind in _KINDS if kind in fields)
        operation = {"kind": kind, "action": fields.pop(kind)}
    return request | {"operation": operation | fields}
