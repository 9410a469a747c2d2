"""JSON Schemas in the plain form that every MCP client accepts.

A flat schema is looser than its model: it admits whatever any member of a union admits, and validation
has the last word. It is built from known keywords only, so nothing new in pydantic's output leaks in.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any, Final

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from melra.contract.canonical import JsonObject

_LOWER_BOUNDS: Final = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_BOUNDS: Final = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
_JSON_TYPES: Final[dict[type, str]] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_TYPE_NAMES: Final = {
    "string": "a string",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "a boolean",
    "array": "a list",
    "object": "an object",
    "null": "null",
}


class _QuickDefaults(GenerateJsonSchema):
    """Pydantic builds a serializer for each default, even for one that is JSON already."""

    def encode_default(self, dft: Any) -> Any:
        return dft if dft is None or type(dft) in (str, int, bool) else super().encode_default(dft)


def flat_schema(model: type[BaseModel]) -> JsonObject:
    """The model's schema by alias. Field descriptions are published; class docstrings are not."""
    root = model.model_json_schema(by_alias=True, schema_generator=_QuickDefaults)
    root.pop("description", None)
    return {"type": "object", "properties": {}} | _flatten([root], root.get("$defs", {}), frozenset())


def alternatives(node: JsonObject, definitions: JsonObject) -> list[JsonObject]:
    """The members of a union in pydantic's schema, with references followed; else just the node.

    A member's `$id` names its model, and its `$tagKeys` are the keys that select it, outermost first.
    """
    if "$ref" in node:
        target = definitions[node["$ref"].rpartition("/")[2]]
        members = [_without(target, "description") | {"$id": node["$ref"]}]
    elif isinstance(node.get("type"), list):
        members = [{"type": name} for name in node["type"]]
    else:
        members = node.get("anyOf") or node.get("oneOf") or []
    if not members:
        return [node]
    shared = _without(node, "$ref", "anyOf", "oneOf", "type", "discriminator")
    tag_keys = [node["discriminator"]["propertyName"]] if "discriminator" in node else []
    return [
        option | shared | {"$tagKeys": tag_keys + option.get("$tagKeys", [])}
        for member in members
        for option in alternatives(member, definitions)
    ]


def allowed_values(option: JsonObject) -> list[Any]:
    """The values of an enum or a constant; none for anything else."""
    return [option["const"]] if "const" in option else list(option.get("enum", ()))


def allowed_types(options: Sequence[JsonObject]) -> list[str]:
    """The JSON types that the options admit, null last; none if they admit anything."""
    found: set[str | None] = set()
    for option in options:
        types = {option["type"]} if "type" in option else set(map(json_type, allowed_values(option)))
        if not types:
            return []
        found |= types
    if "number" in found:
        found.discard("integer")
    return [name for name in _TYPE_NAMES if name in found]


def json_type(value: object) -> str | None:
    return _JSON_TYPES.get(type(value))


def describe_types(types: Iterable[str]) -> str:
    return either(_TYPE_NAMES[name] for name in types)


def either(words: Iterable[str]) -> str:
    """Join words as "a, b or c", leaving out repeats."""
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} or {last}" if others else last


def _flatten(nodes: Sequence[JsonObject], definitions: JsonObject, enclosing: frozenset[str]) -> JsonObject:
    """One schema that admits whatever any of `nodes` admits, apart from null."""
    options = [option for node in nodes for option in alternatives(node, definitions)]
    types = allowed_types(options)
    options = [option for option in options if option.get("type") != "null"]
    notes = [option["description"] for option in options if "description" in option]

    match [name for name in types if name != "null"]:
        case ["object"]:
            flat = {"type": "object"} | _object_keywords(options, definitions, enclosing)
        case ["array"]:
            items = [item for option in options for item in _item_schemas(option)]
            flat = {"type": "array", "items": _flatten(items, definitions, enclosing)} | _bounds(options)
        case [scalar]:
            flat = {"type": scalar} | _bounds(options) | _agreed(options, "pattern", "default")
            if values := _enumerated(options):
                if scalar == "string":
                    flat["enum"] = values
                else:
                    notes.append(f"Must be {either(map(json.dumps, values))}.")
        case _:
            flat = {}
            notes.append(f"{describe_types(types).capitalize()}." if types else "Any JSON value.")

    if notes:
        flat["description"] = " ".join(dict.fromkeys(notes))
    return flat


def _object_keywords(
    options: Sequence[JsonObject], definitions: JsonObject, enclosing: frozenset[str]
) -> JsonObject:
    models = {option["$id"] for option in options if "$id" in option}
    if models & enclosing:
        # A model that contains itself cannot be written out in full.
        return {}
    enclosing |= models

    variants: dict[str, list[JsonObject]] = {}
    for option in options:
        for name, node in option.get("properties", {}).items():
            variants.setdefault(name, []).append(node)

    keywords: JsonObject = {}
    if variants:
        keywords["properties"] = {
            name: _flatten(nodes, definitions, enclosing) for name, nodes in variants.items()
        }
    if required := [name for name in variants if all(_requires(option, name) for option in options)]:
        keywords["required"] = required

    extras = [extra for option in options for extra in extra_schemas(option)]
    if not extras:
        keywords["additionalProperties"] = False
    elif all(extras):
        keywords["additionalProperties"] = _flatten(extras, definitions, enclosing)
    return keywords


def extra_schemas(option: JsonObject) -> list[JsonObject]:
    """The schemas for the values of keys that an object does not name; none if it forbids such keys."""
    if "patternProperties" in option:
        return list(option["patternProperties"].values())
    extra = option.get("additionalProperties", True)
    if extra is False:
        return []
    return [{} if extra is True else extra]


def _requires(option: JsonObject, name: str) -> bool:
    # A union needs its tag even where the member has a default for it.
    return name in option.get("required", ()) or name in option.get("$tagKeys", ())


def _item_schemas(option: JsonObject) -> list[JsonObject]:
    return option.get("prefixItems") or [option.get("items", {})]


def _enumerated(options: Sequence[JsonObject]) -> list[Any]:
    values = [allowed_values(option) for option in options]
    if not all(values):
        return []
    return list(dict.fromkeys(value for some in values for value in some if value is not None))


def _bounds(options: Sequence[JsonObject]) -> JsonObject:
    return {
        keyword: widest(option[keyword] for option in options)
        for keywords, widest in ((_LOWER_BOUNDS, min), (_UPPER_BOUNDS, max))
        for keyword in keywords
        if all(keyword in option for option in options)
    }


def _agreed(options: Sequence[JsonObject], *keywords: str) -> JsonObject:
    first = options[0]
    return {
        keyword: first[keyword]
        for keyword in keywords
        if first.get(keyword) is not None and all(option.get(keyword) == first[keyword] for option in options)
    }


def _without(node: JsonObject, *keywords: str) -> JsonObject:
    return {keyword: value for keyword, value in node.items() if keyword not in keywords}
