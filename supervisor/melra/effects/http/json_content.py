"""A result's `content` as JSON, so that a path can name a part of it."""

import json
import math
from contextlib import suppress

from melra.contract.canonical import JsonObject

# Far below Python's limit on recursion, so that what is parsed can be written out again from any caller.
_MAX_JSON_DEPTH = 200


def with_json(result: JsonObject) -> JsonObject:
    with suppress(TypeError, ValueError, KeyError, RecursionError):
        if _is_shallow(parsed := json.loads(result["content"], parse_constant=_finite, parse_float=_finite)):
            return result | {"json": parsed}
    return result


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _is_shallow(value: object) -> bool:
    level = [value]
    for _ in range(_MAX_JSON_DEPTH + 1):
        holders = [each for each in level if isinstance(each, dict | list)]
        if not holders:
            return True
        level = [item for each in holders for item in (each.values() if isinstance(each, dict) else each)]
    return False
