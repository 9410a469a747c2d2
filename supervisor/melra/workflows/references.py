"""References: `{{output:NODE:path|filter}}` in a request's text stands for part of an earlier output.

There is one pass, and no expression. What is filled in is never read again, so an output cannot add a
reference. `{{output::` stands for the text `{{output:`.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.values import MISSING, value_at
from melra.contract.workflow import NODE_ID, Template

# Five times the largest field of a request.
MAX_FILLED_CHARS = 1_000_000
_OPENING = "{{output:"
_FILTERS: dict[str, Callable[[Any], str]] = {
    "trim": lambda value: _as_text(value).strip(),
    "url": lambda value: quote(_as_text(value).encode(errors="replace"), safe=""),
    "json": lambda value: json.dumps(value, ensure_ascii=False),
}
_REFERENCE = re.compile(
    rf"{re.escape(_OPENING)}(?:(?P<literal>:)|(?P<node>{NODE_ID}):(?P<path>[\w.-]{{1,512}})"
    rf"(?P<filters>(?:\|(?:{'|'.join(_FILTERS)})){{0,3}})\}}\}})?"
)
# What stands in at plan time for a reference in a field that takes only one form of text.
_STAND_INS = {
    **dict.fromkeys(("jobId", "taskId", "id", "supersedesId"), "00000000-0000-4000-8000-000000000000"),
    **dict.fromkeys(("sha256", "expectedSha256"), "0" * 64),
}
# The parts of an output that a limit can cut short.
_BULK = ("content", "json", "stdout", "stderr", "entries", "matches")


class Reference(NamedTuple):
    node: str
    path: str
    filters: list[str]
    # The key whose value it is in.
    field: str


def references_in(template: Template, node_id: str) -> list[Reference]:
    found: list[Reference] = []

    def note(reference: Reference) -> str:
        found.append(reference)
        return ""

    _replaced(template, "", node_id, note)
    return found


def with_stand_ins(template: Template, node_id: str) -> Template:
    """The request as far as it can be known before the run."""
    return dict(_replaced(template, "", node_id, lambda reference: _STAND_INS.get(reference.field, "0")))


def filled(template: Template, node_id: str, outputs: Mapping[str, JsonObject]) -> Template:
    room = MAX_FILLED_CHARS

    def fill(reference: Reference) -> str:
        nonlocal room
        value = _value_of(reference, outputs[reference.node], node_id)
        for name in reference.filters:
            value = _FILTERS[name](value)
        text = _as_text(value)
        if (room := room - len(text)) < 0:
            raise MelraError(
                f"workflow_reference_too_large:{node_id}",
                f"The references of a request of {node_id} come to over {MAX_FILLED_CHARS:,} characters.",
                "Pass so much in a file.",
            )
        return text

    return dict(_replaced(template, "", node_id, fill))


def _value_of(reference: Reference, output: JsonObject, node_id: str) -> object:
    value = value_at(output, reference.path)
    if value is MISSING:
        raise MelraError(
            f"workflow_reference_unresolved:{node_id}",
            f"The output of {reference.node} has no `{reference.path}`.",
            f"It has: {', '.join(sorted(output)) or 'nothing'}.",
        )
    if output.get("truncated") is True and reference.path.partition(".")[0] in _BULK:
        raise MelraError(
            f"workflow_reference_truncated:{node_id}",
            f"The output of {reference.node} was cut short, so `{reference.path}` may not be whole.",
            "Raise that step's limit, or pass the data in a file.",
        )
    return value


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _replaced(value: Any, field: str, node_id: str, fill: Callable[[Reference], str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, key, node_id, fill) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, field, node_id, fill) for item in value]
    if not isinstance(value, str) or _OPENING not in value:
        return value

    def replace(found: re.Match[str]) -> str:
        if found["literal"]:
            return _OPENING
        if not found["node"]:
            raise MelraError(
                f"workflow_reference_invalid:{node_id}",
                f"In a request of {node_id}, `{field[:40]}` has a `{_OPENING}` that starts no reference.",
                "Write {{output:NODE:path}}, with |trim, |url or |json after the path if need be. "
                "For the text itself, write {{output::",
            )
        return fill(Reference(found["node"], found["path"], found["filters"].split("|")[1:], field))

    return _REFERENCE.sub(replace, value)
