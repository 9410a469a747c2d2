"""Checks messages against Herdr's own schema."""

import json
from functools import cache, lru_cache
from pathlib import Path

from jsonschema import Draft202012Validator

_DOCUMENT = json.loads((Path(__file__).parent / "schema" / "herdr-api.schema.json").read_text())
_SCHEMAS = _DOCUMENT["schemas"]
PROTOCOL = _DOCUMENT["protocol"]
# Each choice has its own constant, so trying only the one that is named gives the verdict of trying all.
_REQUESTS = {each["properties"]["method"]["const"]: each for each in _SCHEMAS["request"]["oneOf"]}
_RESULTS = {
    each["properties"]["type"]["const"]: each
    for each in _SCHEMAS["success_response"]["$defs"]["ResponseResult"]["oneOf"]
}


def faults_of_request(request):
    if not isinstance(request, dict) or str(request.get("method")) not in _REQUESTS:
        return ["the request names no method of Herdr's"]
    method = request["method"]
    if faults := _faults("request", method, request):
        return faults
    # Herdr passes over a field that it does not know, which would hide a misspelt one.
    shape = _SCHEMAS["request"]["$defs"][_REQUESTS[method]["properties"]["params"]["$ref"].split("/")[-1]]
    return [
        f"{method} has no {name}" for name in request["params"] if name not in shape.get("properties", {})
    ]


def faults_of_reply(reply):
    if "error" in reply:
        return _faults("error_response", "error", reply)
    kind = reply.get("result", {}).get("type")
    return _faults("success_response", kind, reply) if kind in _RESULTS else [f"no result is a {kind}"]


def _faults(schema, choice, message):
    # But for their ids, most messages are ones that have been checked before.
    alike = {**message, "id": ""} if isinstance(message.get("id"), str) else message
    return list(_checked(schema, choice, json.dumps(alike)))


@lru_cache(256)
def _checked(schema, choice, text):
    errors = _validator(schema, choice).iter_errors(json.loads(text))
    return tuple(f"{choice} at {error.json_path}: {error.message}" for error in errors)


@cache
def _validator(name, choice):
    schema = dict(_SCHEMAS[name])
    if name == "request":
        del schema["oneOf"]
        schema["allOf"] = [_REQUESTS[choice]]
    elif name == "success_response":
        schema["properties"] = {**schema["properties"], "result": _RESULTS[choice]}
    return Draft202012Validator({**schema, "schemas": _SCHEMAS})
