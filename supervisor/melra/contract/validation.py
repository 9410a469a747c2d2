"""Turning what a client sent into a model, or into an error that says what to change."""

import difflib
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final, TypeAlias, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.schema import (
    allowed_types,
    allowed_values,
    alternatives,
    describe_types,
    either,
    extra_schemas,
    json_type,
)

M = TypeVar("M", bound=BaseModel)
WirePath: TypeAlias = tuple[str | int, ...]

MAX_FAULTS: Final = 5
_MAX_ERRORS_EXAMINED: Final = 100
_MAX_ECHO_CHARS: Final = 40
_MAX_MESSAGE_CHARS: Final = 300
_MIN_SIMILARITY: Final = 0.7
_SECRET_KEY: Final = re.compile(
    r"content|env|token|secret|passw|phrase|credential|auth|header|cookie|api.?key", re.IGNORECASE
)
_PLAIN_KEY: Final = re.compile(rf"[\w$-]{{1,{_MAX_ECHO_CHARS}}}", re.ASCII)

# By pydantic's error type; the fields come from the error's context.
_PROBLEMS: Final = {
    "missing": "is missing",
    "greater_than": "must be more than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be at most {le}",
    "finite_number": "must be a finite number",
    "string_too_short": "must have at least {min_length} characters",
    "string_too_long": "must have at most {max_length} characters",
    "string_pattern_mismatch": "must match the pattern {pattern}",
    "string_unicode": "must be valid Unicode text",
    "too_short": "must have at least {min_length} entries",
    "too_long": "must have at most {max_length} entries",
    "value_error": "is not valid: {error}",
}


def validate(model: type[M], data: object, *, code: str) -> M:
    """Build the model, or raise an error with `code` that names the faults by their paths on the wire."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        errors = error.errors(include_url=False)
    # Raised out here, so that pydantic's error, which quotes the input, is not chained to it.
    schema = _Schema(model)
    faults = _distinct([schema.locate(error) for error in errors[:_MAX_ERRORS_EXAMINED]])
    sentences = [_describe(fault, schema) for fault in faults[:MAX_FAULTS]]
    if len(faults) > MAX_FAULTS or len(errors) > _MAX_ERRORS_EXAMINED:
        sentences.append("There are more faults besides these.")
    fix = "Correct this and try again." if len(sentences) == 1 else "Correct these and try again."
    raise MelraError(code, " ".join(sentences), fix)


@dataclass(frozen=True)
class _Fault:
    error: ErrorDetails
    path: WirePath
    # The schemas of the object that holds the faulty value, and of the value itself.
    holder: Sequence[JsonObject]
    expected: Sequence[JsonObject]

    @property
    def kind(self) -> str:
        return self.error["type"]

    @property
    def sibling_keys(self) -> list[str]:
        return list(dict.fromkeys(key for option in self.holder for key in option.get("properties", ())))


class _Schema:
    """A model's full schema, which tells keys from the labels that pydantic gives to union members."""

    def __init__(self, model: type[BaseModel]) -> None:
        root = model.model_json_schema(by_alias=True)
        self._definitions = root.get("$defs", {})
        self._root = self._options([root])

    def locate(self, error: ErrorDetails) -> _Fault:
        path: list[str | int] = []
        holder: list[JsonObject] = []
        expected = remaining = self._root
        for step in error["loc"]:
            members = [option for option in remaining if option.get("type") != "null"]
            if len(members) > 1 or any(map(_tag_key, members)):
                remaining = _choose_members(members, str(step))
                if any(map(_tag_key, remaining)):
                    expected = remaining
            elif step != "[key]":
                path.append(step)
                holder = remaining
                expected = remaining = self.child(remaining, step)
        return _Fault(error, tuple(path), holder, expected)

    def child(self, options: Sequence[JsonObject], step: str | int) -> list[JsonObject]:
        nodes = []
        for option in options:
            if step in option.get("properties", ()):
                nodes.append(option["properties"][step])
            elif isinstance(step, int) and "items" in option:
                nodes.append(option["items"])
            elif option.get("type") == "object" and "properties" not in option:
                nodes += extra_schemas(option)
        return self._options(nodes)

    def key_paths(self) -> Iterator[tuple[WirePath, JsonObject]]:
        """Every key's path, shallowest first and with 0 for any index, and the object that has it."""
        queue: deque[tuple[WirePath, JsonObject, frozenset[str]]] = deque(
            ((), option, frozenset()) for option in self._root
        )
        while queue:
            path, option, enclosing = queue.popleft()
            if "$id" in option:
                if option["$id"] in enclosing:
                    continue
                enclosing |= {option["$id"]}
            for step in [0] if "items" in option else option.get("properties", ()):
                if isinstance(step, str):
                    yield (*path, step), option
                queue.extend(((*path, step), child, enclosing) for child in self.child([option], step))

    def _options(self, nodes: Iterable[JsonObject]) -> list[JsonObject]:
        return [option for node in nodes for option in alternatives(node, self._definitions)]


def _choose_members(members: Sequence[JsonObject], label: str) -> list[JsonObject]:
    """The members that a tag, or a label such as `Budget` or `list[str]`, stands for."""
    if tagged := [member for member in members if label in _tags(member)]:
        return [member | {"$tagKeys": member["$tagKeys"][1:]} for member in tagged]
    container = {"list": "array", "dict": "object"}.get(label.partition("[")[0], "")
    named = [member for member in members if label == member.get("title") or container == member.get("type")]
    return named[:1]


def _tag_key(option: JsonObject) -> str:
    return next(iter(option.get("$tagKeys", ())), "")


def _tags(option: JsonObject) -> list[str]:
    return allowed_values(option.get("properties", {}).get(_tag_key(option), {}))


def _distinct(faults: Sequence[_Fault]) -> list[_Fault]:
    """One fault for each mistake, though pydantic reports a bad value once for each member of a union."""
    by_path: dict[WirePath, _Fault] = {}
    for fault in faults:
        if fault.path not in by_path or _is_wrong_type(by_path[fault.path]):
            by_path[fault.path] = fault
    enclosing = {path[:length] for path in by_path for length in range(len(path))}
    # A misspelt key is both unknown and, under its right name, missing.
    misspelt = {
        (*fault.path[:-1], _nearest(str(fault.path[-1]), fault.sibling_keys))
        for fault in by_path.values()
        if fault.kind == "extra_forbidden"
    }
    kept = [
        fault
        for path, fault in by_path.items()
        if not (fault.kind == "missing" and path in misspelt)
        and not (_is_wrong_type(fault) and path in enclosing)
    ]
    # Unknown keys go first, because they tend to explain the other faults.
    return sorted(kept, key=lambda fault: fault.kind != "extra_forbidden")


def _is_wrong_type(fault: _Fault) -> bool:
    return fault.kind.endswith("_type")


def _describe(fault: _Fault, schema: _Schema) -> str:
    given = fault.error["input"]
    subject = f"`{_render(fault.path)}`" if fault.path else "The input"
    if fault.error["loc"][-1:] == ("[key]",):
        return f"The name of {subject} {_problem(fault)}."
    if fault.kind == "extra_forbidden":
        return f"{subject} is not a known key{_key_advice(fault, schema)}"

    if fault.kind.startswith("union_tag_") and (key := _tag_key(fault.expected[0]) if fault.expected else ""):
        path = (*fault.path, key)
        tags = [tag for option in fault.expected for tag in _tags(option)]
        if isinstance(given, dict) and key in given:
            return f"`{_render(path)}` must be {_choices(tags)}{_echo(path, given[key])}."
        return f"`{_render(path)}` is missing; it must be {_choices(tags)}."

    if values := [value for option in fault.expected for value in allowed_values(option)]:
        if fault.kind == "missing":
            return f"{subject} is missing; it must be {_choices(values)}."
        if fault.kind in ("literal_error", "enum"):
            return f"{subject} must be {_choices(values)}{_echo(fault.path, given)}."

    if _is_wrong_type(fault) and (types := allowed_types(fault.expected)):
        actual = json_type(given)
        instead = f", not {describe_types([actual])}" if actual and actual not in types else ""
        # Beside one other type, null only marks the key as optional.
        wanted = types[:1] if types[1:] == ["null"] else types
        return f"{subject} must be {describe_types(wanted)}{instead}."
    return f"{subject} {_problem(fault)}."


def _problem(fault: _Fault) -> str:
    context = fault.error.get("ctx", {})
    if context.get("min_length") == 1:
        return "must not be empty"
    template = _PROBLEMS.get(fault.kind)
    problem = template.format_map(context) if template else f"is not valid: {fault.error['msg']}"
    return problem[:_MAX_MESSAGE_CHARS].removesuffix(".")


def _key_advice(fault: _Fault, schema: _Schema) -> str:
    key, siblings = str(fault.path[-1]), fault.sibling_keys
    nearest = _nearest(key, siblings)
    # The very same key in another place is a better guess than a similar key in this one.
    if (nearest is None or _fold(nearest) != _fold(key)) and (advice := _misplacement(fault.path, schema)):
        return advice
    if nearest:
        return f"; did you mean `{nearest}`?"
    return f"; use {either(f'`{sibling}`' for sibling in siblings)}." if siblings else "."


def _misplacement(path: WirePath, schema: _Schema) -> str | None:
    key = _fold(str(path[-1]))
    here = tuple(0 if isinstance(step, int) else step for step in path[:-1])
    homes = [(home, holder) for home, holder in schema.key_paths() if _fold(str(home[-1])) == key]
    if variants := [holder for home, holder in homes if home[:-1] == here and _tags(holder)]:
        tags = [tag for variant in variants for tag in _tags(variant)]
        return f" here; it belongs where `{_tag_key(variants[0])}` is {_choices(tags)}."
    if not homes:
        return None
    home = min((home for home, _ in homes), key=lambda home: _distance(here, home[:-1]))
    shared = _shared_length(here, home[:-1])
    where = _render(path[:shared] + home[shared:])
    return f" here; it belongs at {'the top level, as ' if len(home) == 1 else ''}`{where}`."


def _distance(one: WirePath, other: WirePath) -> int:
    return len(one) + len(other) - 2 * _shared_length(one, other)


def _shared_length(one: WirePath, other: WirePath) -> int:
    return max(length for length in range(min(len(one), len(other)) + 1) if one[:length] == other[:length])


def _nearest(key: str, known: Sequence[str]) -> str | None:
    by_folded = {_fold(name): name for name in known}
    matches = difflib.get_close_matches(_fold(key[:_MAX_MESSAGE_CHARS]), by_folded, 1, _MIN_SIMILARITY)
    return by_folded[matches[0]] if matches else None


def _fold(key: str) -> str:
    return re.sub(r"[_\s-]", "", key).lower()


def _choices(values: Iterable[object]) -> str:
    return either(json.dumps(value) for value in values)


def _echo(path: WirePath, value: object) -> str:
    if not isinstance(value, str) or len(value) > _MAX_ECHO_CHARS:
        return ""
    return "" if any(_SECRET_KEY.search(str(step)) for step in path) else f", not {json.dumps(value)}"


def _render(path: WirePath) -> str:
    return "".join(map(_render_step, path)).removeprefix(".")


def _render_step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    if _PLAIN_KEY.fullmatch(step):
        return f".{step}"
    return f"[{json.dumps(step if len(step) <= _MAX_ECHO_CHARS else step[:_MAX_ECHO_CHARS] + '...')}]"
