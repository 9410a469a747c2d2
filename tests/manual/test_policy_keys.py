"""The manual's tables have every key of the policy file and no other, and its JSON examples load."""

import json

import pytest

from melra.contract.errors import MelraError
from melra.contract.request import parse_request
from melra.contract.validation import validate
from melra.contract.workflow import parse_definition
from melra.policy.model import Policy
from melra.policy.schema import policy_schema
from tests.manual.pages import PAGES, blocks, column, read, section, spans
from tests.support.site import request

# Each table, and the key whose entries it describes.
TABLES = [
    ("docs/policy.md", "Keys", ""),
    ("docs/policy.md", "Grants", "capabilities."),
    ("docs/credentials.md", "Keys", "credentials."),
]


def keys_of(schema):
    """Dotted. An object stands only as its keys. A list or a map of objects stands as itself too."""
    for name, value in schema.get("properties", {}).items():
        entries = [value.get("items"), value.get("additionalProperties")]
        if "properties" not in value:
            yield name
        for inner in (value, *entries):
            yield from (f"{name}.{key}" for key in keys_of(inner if isinstance(inner, dict) else {}))


def documented(edit=str):
    """In a cell, `.b` after `x.a` is `x.b`."""
    found = set()
    for page, heading, start in TABLES:
        for cell in column(section(edit(read(page)), heading), 0):
            first, *rest = spans(cell)
            parent = first.rpartition(".")[0]
            found |= {start + (parent + key if key.startswith(".") else key) for key in (first, *rest)}
    return found


def test_the_tables_have_exactly_the_policys_keys():
    keys = set(keys_of(policy_schema()))
    assert documented() == keys
    assert documented(lambda text: text.replace("`.dailyMax`", "`.weeklyMax`")) ^ keys == {
        "capabilities.provider.dailyMax",
        "capabilities.provider.weeklyMax",
    }


def load(example):
    """A part of a document is put into a whole one. Heads and predicates are passed over."""
    match example:
        case {"type": _}:
            return None
        case {"nodes": _}:
            return parse_definition(example)
        case {"goal": _}:
            return parse_request(example)
        case {"kind": _} | {"command": _}:
            return parse_request(request({"kind": "terminal", "action": "run", **example}))
        case {"capability": _}:
            return load({"capabilities": [example]})
    return validate(Policy, example, code="policy_invalid")


def examples(text):
    for block in blocks(text, "json"):
        while block := block.strip():
            example, end = json.JSONDecoder().raw_decode(block)
            yield example
            block = block[end:]


def test_every_example_loads():
    pages = [page for page in PAGES if page not in ("docs/benchmarks.md", "docs/governance.md")]
    loaded = {type(load(example)).__name__ for page in pages for example in examples(read(page))}
    assert loaded >= {"Policy", "Request", "Definition"}


@pytest.mark.parametrize(
    "example",
    [{"presets": "ci"}, {"kind": "file", "action": "eat"}, {"command": "ls", "host": []}, {"nodes": []}],
)
def test_a_wrong_example_does_not(example):
    with pytest.raises(MelraError):
        load(example)
