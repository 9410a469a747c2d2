"""Clients' configuration files. Setup leaves one alone, or adds its entry and can take that out again."""

import json
import re
import tempfile
import tomllib
import warnings
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ruamel.yaml import YAML

from benchmarks.fuzzing.choices import Choices
from benchmarks.fuzzing.target import Target, refused, require
from melra.clients import records
from melra.clients.catalog import CLIENTS
from melra.clients.formats.document import Document
from melra.clients.preview import preview
from melra.clients.values import ABSENT, same, value_at
from melra.clients.writing import carry_out
from melra.contract.errors import MelraError
from tests.clients.desk import Desk

_FILES = (
    (
        "gemini",
        '// note1\n{\n\t"a": [1.5e3, null], /* note2 */\n\t"mcpServers": {\n\t\t"z": {}, // note3\n\t},\n}\n',
    ),
    ("gemini", '{"mcpServers": {"melra": {"command": "old", "args": ["a", "b"], "env": {"A": "\\u00e9"}}}}'),
    ("gemini", '{\r\n  "mcpServers": { }\r\n}'),
    ("openclaw", "{a: +.5, b: 0xF, 'c': 'it\\'s', // note1\n mcp: {servers: {x: {},},},}"),
    (
        "codex",
        '#:schema x\na = """\n[b]"""\n\n[mcp_servers.z] # note1\nargs = [\n  "]", # note2\n]\n[[c.d]]\n',
    ),
    ("codex", "[mcp_servers]\nmelra = { command = 'old', args = ['a', 1979-05-27], env = { A = '1' } }\n"),
    ("codex", "mcp_servers.z.a = 1 # note1\n[mcp_servers.melra.env]\nA = '1'\n"),
    (
        "hermes",
        "---\nb: &b {t: 5} # note1\nmcp_servers:\n  z:\n    <<: *b\n    p: |\n      x\n# note2\nm: !!str 1\n",
    ),
    ("hermes", "mcp_servers:\n  melra:\n    command: npx\n    args:\n    - -y\n    - x\n    env:\n"),
    ("hermes", "{mcp_servers: {z: [1, 2], ? y : 2001-01-01}}"),
    ("continue", "name: Mine\nmcpServers:\n- name: z # note1\n  command: x\n"),
)
_CLIENTS = sorted({name for name, _ in _FILES})
_ENCODINGS = ("utf-8", "utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-32-be")
_BUILT_ONCE = cache(records.TypeAdapter)
_NOTE = re.compile(r"note\d")


def check(data: bytes) -> str:
    choices = Choices(data)
    name, encoding, original = choices.pick(_CLIENTS), choices.pick(_ENCODINGS), choices.rest()
    if encoding != "utf-8":
        original = original.decode(errors="replace").encode(encoding)
    try:
        Document.parse(Path(name), CLIENTS[name].place.syntax, original)
    except MelraError as error:
        return refused(error)
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("os.fsync", lambda _: None),
        patch.object(records, "TypeAdapter", _BUILT_ONCE),
    ):
        desk = Desk(Path(folder))
        path = desk.put(name, original)
        try:
            plan = desk.planner.install(CLIENTS[name], disable_builtin_tools=False)
            preview(plan)
            carry_out(plan, desk.home)
        except MelraError as error:
            require(path.read_bytes() == original, "a file that is refused is left alone")
            return refused(error)
        _require_only_the_entry_differs(name, original, path.read_bytes())
        require(not desk.install(name), "a second run changes nothing")
        desk.remove(name)
        require(path.read_bytes() == original, "removing gives the same bytes back")
    return "edited"


def _require_only_the_entry_differs(name: str, original: bytes, written: bytes) -> None:
    client = CLIENTS[name]
    old, new = (Document.parse(Path(name), client.place.syntax, each) for each in (original, written))
    before, after = _read(old), _read(new)
    require(value_at(after, (*client.shape.keys, "command")) is not ABSENT, "the entry is there")
    require(_keeps(before, after, client.shape.keys), "every other setting stays")
    if value_at(before, client.shape.keys) is ABSENT:
        require(_NOTE.findall(old.text) == _NOTE.findall(new.text), "comments stay")


def _read(document: Document) -> Any:
    """By a library where one can, and not by the code that made the edit."""
    if document.syntax == "toml":
        return tomllib.loads(document.text)
    if document.syntax == "yaml":
        with warnings.catch_warnings(action="ignore"):
            return YAML(typ="safe", pure=True).load(document.text) or {}
    try:
        return json.loads(document.text)
    except ValueError:
        return document.data


def _keeps(before: Any, after: Any, entry: tuple[Any, ...]) -> bool:
    if not entry or before is None:
        return True
    if isinstance(before, list):
        others = [
            [item for item in each if value_at(item, ("name",)) != entry[0]] for each in (before, after)
        ]
        return same(*others)
    return all(
        _keeps(value, after[key], entry[1:]) if key == entry[0] else same(value, after.get(key, ABSENT))
        for key, value in before.items()
    )


TARGET = Target(
    check,
    seeds=[bytes([_CLIENTS.index(name), way]) + text.encode() for name, text in _FILES for way in (0, 4)],
    modules=[
        *(
            f"melra.clients.formats.{name}"
            for name in ("document", "spans", "json_text", "toml_text", "yaml_text")
        ),
        *(f"melra.clients.{name}" for name in ("values", "steps")),
    ],
    runs=20_000,
    words=(
        *(
            b"melra",
            b"command",
            b"args",
            b"env",
            b"name",
            b"MELRA_HOME",
            b"null",
            b"nan",
            b"{}",
            b"[]",
            b"\r\n",
        ),
        *(b"//", b"/*", b"*/", b" # note4", b'"""', b"'''", b"\\ud800", b"\\U", b"\xe2\x80\xa8", b"\xc2\x85"),
        *(b"&a ", b"*a", b"&a [*a]", b"<<: ", b"? ", b"- ", b": ", b"|+", b"---\n", b"...\n", b"%YAML 1.1\n"),
        *(
            b"!!set ",
            b"!!omap ",
            b"!!binary ",
            b"!!int ",
            b"!!bool ",
            b"!!timestamp ",
            b"!!float ",
            b"{2001-01-01: 1}",
            b"[[a]]",
            b"[{a: 1}]",
            b"{1: 2}",
            b".nan",
            b"\xff",
            b"[" * 150 + b"]" * 150,
        ),
    ),
)
