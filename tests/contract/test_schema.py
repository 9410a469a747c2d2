import json
from typing import Annotated, Any, Literal

import pytest
from jsonschema import Draft7Validator
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from melra.contract.schema import flat_schema


class Wire(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, alias_generator=to_camel)


class Element(Wire):
    role: str


class Selector(Wire):
    selector: str


class Browser(Wire):
    """A note for developers."""

    kind: Literal["browser"] = "browser"
    action: Literal["click", "inspect"]
    url: Annotated[str, Field(pattern="^http", description="Where to go.")]
    timeout_ms: Annotated[int, Field(ge=100, le=500)] = 300
    key: Annotated[str, Field(max_length=100)] | None = None
    target: Selector | None = None
    value: str = ""
    scale: int = 1


class Computer(Wire):
    kind: Literal["computer"]
    action: Literal["inspect", "drag"]
    timeout_ms: Annotated[int, Field(ge=200, le=900)] = 400
    key: Literal["TAB"] | None = None
    target: Element | None = None
    value: int = 0
    scale: float = 1


class Request(Wire):
    """A note for developers."""

    title: Annotated[str, Field(min_length=1)]
    operation: Annotated[Browser | Computer, Field(discriminator="kind", description="What to do.")]
    expected: str | int | float | bool | None
    retries: int | None = Field(None, ge=0)
    level: Literal[1, 2] = 1
    env: dict[Annotated[str, Field(pattern="^[A-Z]+$")], str] = {}
    params: dict[str, Any] = {}
    rows: list[list[Element]] = []
    pair: tuple[int, int] | None = None
    anything: list = []


class Tree(Wire):
    children: list["Tree"] = []


class Empty(Wire):
    pass


PROPERTIES = flat_schema(Request)["properties"]


def nodes(schema):
    yield schema
    for child in [
        *schema.get("properties", {}).values(),
        schema.get("items"),
        schema.get("additionalProperties"),
    ]:
        if isinstance(child, dict):
            yield from nodes(child)


@pytest.mark.parametrize("model", [Request, Tree, Empty])
def test_the_form_suits_every_client(model):
    schema = flat_schema(model)
    Draft7Validator.check_schema(schema)
    assert schema["type"] == "object"
    assert "properties" in schema
    assert "developers" not in json.dumps(schema)
    for node in nodes(schema):
        assert not node.keys() & {"oneOf", "anyOf", "allOf", "const", "title", "discriminator"}
        assert not any(keyword.startswith("$") for keyword in node)
        assert node.get("type") in ("object", "array", "string", "integer", "number", "boolean", None)
        assert "type" in node or "description" in node
        assert ("items" in node) == (node.get("type") == "array")
        assert all(isinstance(value, str) for value in node.get("enum", ()))
        assert node.get("default", "") is not None


def test_a_union_of_objects_is_merged():
    assert PROPERTIES["operation"] == {
        "type": "object",
        "description": "What to do.",
        "required": ["kind", "action"],
        "additionalProperties": False,
        "properties": {
            "kind": {"type": "string", "enum": ["browser", "computer"]},
            "action": {"type": "string", "enum": ["click", "inspect", "drag"]},
            "url": {"type": "string", "pattern": "^http", "description": "Where to go."},
            "timeoutMs": {"type": "integer", "minimum": 100, "maximum": 900},
            "key": {"type": "string"},
            "target": {
                "type": "object",
                "properties": {"selector": {"type": "string"}, "role": {"type": "string"}},
                "additionalProperties": False,
            },
            "value": {"description": "A string or a whole number."},
            "scale": {"type": "number", "default": 1},
        },
    }


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("title", {"type": "string", "minLength": 1}),
        ("expected", {"description": "A string, a number, a boolean or null."}),
        ("retries", {"type": "integer", "minimum": 0}),
        ("level", {"type": "integer", "default": 1, "description": "Must be 1 or 2."}),
        ("env", {"type": "object", "additionalProperties": {"type": "string"}}),
        ("params", {"type": "object"}),
        ("pair", {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2}),
    ],
)
def test_a_property_has_one_plain_schema(name, schema):
    assert PROPERTIES[name] == schema


@pytest.mark.parametrize(
    "operation",
    [
        {"kind": "browser", "action": "click", "url": "http://a", "timeoutMs": 100, "key": "x", "value": "v"},
        {"kind": "computer", "action": "drag", "timeoutMs": 900, "target": {"role": "r"}, "scale": 0.5},
    ],
)
def test_what_the_model_accepts_the_schema_accepts(operation):
    data = {"title": "t", "operation": operation, "expected": None, "rows": [[{"role": "r"}]]}
    Request.model_validate(data)
    assert Draft7Validator(flat_schema(Request)).is_valid(data)
