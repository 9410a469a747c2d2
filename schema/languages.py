"""The schema as types. One walk serves both languages, so the two SDKs have the same names and shapes."""

import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from keyword import iskeyword

from melra.contract.canonical import JsonObject
from schema.publishing import reachable

_NOTICE = "The wire types. Generated from schema/melra.schema.json by scripts/generate: do not edit."


@dataclass(frozen=True)
class _Spelling:
    """In a pair, the first is for a result, and the second for what is sent, which need not be mutable."""

    scalars: dict[str, str]
    anything: str
    array: tuple[str, str]
    mapping: tuple[str, str]
    is_python: bool = False

    def of(self, node: JsonObject | bool, is_sent: bool) -> str:
        if isinstance(node, bool) or not node.keys() - {"description", "default"}:
            return self.anything
        if "$ref" in node:
            return str(node["$ref"].rpartition("/")[2])
        if options := node.get("anyOf") or node.get("oneOf"):
            return " | ".join(dict.fromkeys(self.of(each, is_sent) for each in options))
        if values := [node["const"]] if "const" in node else node.get("enum"):
            return f"Literal{values!r}" if self.is_python else " | ".join(map(json.dumps, values))
        if node["type"] == "array":
            return self.array[is_sent].format(self.of(node["items"], is_sent))
        if node["type"] == "object" and "properties" not in node:
            [value] = node.get("patternProperties", {}).values() or [node["additionalProperties"]]
            return self.mapping[is_sent].format(self.of(value, is_sent))
        return self.scalars[node["type"]]


_PYTHON = _Spelling(
    {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"},
    "Any",
    ("list[{}]", "Sequence[{}]"),
    ("dict[str, {}]", "Mapping[str, {}]"),
    is_python=True,
)
_TYPESCRIPT = _Spelling(
    {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"},
    "unknown",
    ("Array<{}>", "ReadonlyArray<{}>"),
    ("Record<string, {}>", "Readonly<Record<string, {}>>"),
)


def _in_order(schema: JsonObject) -> Iterator[tuple[str, JsonObject, bool]]:
    for roots, is_sent in ((schema["x-sent"], True), (schema["x-results"], False)):
        for name in reachable(schema["$defs"], roots):
            yield name, schema["$defs"][name], is_sent


def as_python(schema: JsonObject) -> str:
    lines = [
        f'"""{_NOTICE}"""',
        "from collections.abc import Mapping, Sequence",
        "from typing import Any, Literal, NotRequired, TypeAlias, TypedDict",
    ]
    for name, node, is_sent in _in_order(schema):
        if "properties" not in node:
            lines.append(f"{name}: TypeAlias = ({_PYTHON.of(node, is_sent)})")
            continue
        fields = {field: _PYTHON.of(each, is_sent) for field, each in node["properties"].items()}
        fields |= {
            field: f"NotRequired[{fields[field]}]" for field in fields.keys() - node.get("required", ())
        }
        if any(map(iskeyword, fields)):
            pairs = "".join(f"{field!r}: {spelt}," for field, spelt in fields.items())
            lines.append(f"{name} = TypedDict({name!r}, {{{pairs}}})")
            continue
        lines.append(f"class {name}(TypedDict):")
        lines += [f'    """{node["description"]}"""\n'] if "description" in node else []
        lines += [f"    {field}: {spelt}" for field, spelt in fields.items()]
    ruff = [sys.executable, "-m", "ruff", "format", "--isolated", "--line-length=110", "-"]
    source = "\n".join(lines).replace("\nfrom collections", "\n\nfrom collections")
    return subprocess.run(ruff, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def as_typescript(schema: JsonObject) -> str:
    lines = [f"// {_NOTICE}"]
    for name, node, is_sent in _in_order(schema):
        lines += ["", *([f"/** {node['description']} */"] if "description" in node else [])]
        if "properties" not in node:
            lines.append(f"export type {name} = {_TYPESCRIPT.of(node, is_sent)};")
            continue
        lines.append(f"export type {name} = {{")
        for field, each in node["properties"].items():
            optional = "" if field in node.get("required", ()) else "?"
            lines.append(f"  {field}{optional}: {_TYPESCRIPT.of(each, is_sent)};")
        lines.append("};")
    return "\n".join([*lines, ""])
