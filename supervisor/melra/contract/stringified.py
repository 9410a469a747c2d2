"""Arguments as a client meant them, before they are validated."""

import json
import re

from melra.contract.canonical import JsonObject
from melra.contract.documents import MAX_DEPTH, parse_json
from melra.contract.schema import json_type


def decode_stringified(schema: JsonObject, value: object) -> object:
    """Undo what some MCP clients do to arguments, going by a flat schema. `value` is left unchanged.

    They send other types as strings of JSON, whole numbers as `5.0`, and null or "" for what they mean to
    leave out. Whatever does not decode to the right type stays as it is, for validation to refuse.
    """
    return _decode(schema, value, MAX_DEPTH)


def _decode(schema: JsonObject, value: object, levels_left: int) -> object:
    wanted = schema.get("type")
    if wanted is None or wanted == "string" or levels_left == 0:
        return value
    if isinstance(value, str):
        value = _parsed(value, wanted)
    if wanted == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    if wanted == "array" and isinstance(value, list):
        return [_decode(schema.get("items", {}), item, levels_left - 1) for item in value]
    if wanted == "object" and isinstance(value, dict):
        properties, required = schema.get("properties", {}), schema.get("required", ())
        extra = schema.get("additionalProperties")
        other = extra if isinstance(extra, dict) else {}
        return {
            key: _decode(properties.get(key, other), item, levels_left - 1)
            for key, item in value.items()
            if key not in properties or key in required or not _means_unset(properties[key], item)
        }
    return value


def _parsed(text: str, wanted: str) -> object:
    try:
        value = parse_json(text)
    except json.JSONDecodeError:
        return text
    fitting = ("integer", "number") if wanted in ("integer", "number") else (wanted,)
    return value if json_type(value) in fitting else text


def _means_unset(schema: JsonObject, value: object) -> bool:
    if "type" not in schema:
        return False
    return value is None or (value == "" and not _admits_empty_string(schema))


def _admits_empty_string(schema: JsonObject) -> bool:
    if schema["type"] != "string" or schema.get("minLength", 0) > 0 or "" not in schema.get("enum", [""]):
        return False
    try:
        return re.search(schema.get("pattern", ""), "") is not None
    except re.error:
        # Pydantic's patterns are in Rust's dialect, so leave this one to pydantic.
        return True
