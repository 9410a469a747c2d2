"""The policy, a gate file and a workflow in YAML: each is refused with a reason, or has one meaning."""

import json
import os
import tomllib
from collections.abc import Callable
from functools import cache
from typing import Any
from unittest.mock import patch

from benchmarks.fuzzing.choices import ODD_VALUES, Choices
from benchmarks.fuzzing.target import Target, noise, refused, require
from melra.clients.formats.toml_text import _inline
from melra.contract import validation
from melra.contract.canonical import canonical
from melra.contract.documents import parse_document
from melra.contract.errors import MelraError
from melra.contract.validation import validate
from melra.contract.yaml_documents import parse_yaml_document
from melra.gate.file import parse_gate_file
from melra.policy.model import Policy

_POLICY = b"""{"preset": "coding", "allowedCommands": ["git"], "allowedDomains": ["*.a.example:8443"],
"allowedAddresses": ["203.0.113.0/24"], "maxFileBytes": 5000.0, "sandbox": {"hidden": ["*.pem"]},
"capabilities": [{"id": "a", "capability": "file.*", "effects": ["read"],
  "validUntil": "2027-01-31T18:00:00Z", "provider": {"name": "p", "amountMax": 5}}],
"credentials": {"k": {"source": {"env": "K"}, "inject": {"header": "X-Key"}, "hosts": ["a.example"]}}}"""
_GATE = b"""fromBase = ["ci/"]
[bootstraps.p]
kind = "python"
lock = "uv.lock"
hosts = ["a.example"]
[checks.a]
argv = ["sh", "-c", "cd b && ./c.sh"]
cwd = "a/b"
env = { A = "1" }
timeout = "90s"
evidence = [{ type = "exit_code", value = 0 }]
"""
_WORKFLOW = (
    b"%YAML 1.2\n---\nname: &n 'a' # b\nnodes:\n- &m {id: *n, at: 1.5e3}\n- <<: *m\n  text: |\n    c\n"
)
# To explain a refusal, the schema is built anew, which would take most of the time.
_BUILT_ONCE = cache(validation._Schema)
_VALUES = (*ODD_VALUES, "../a", "a\\..\\..", "9" * 30 + "h", "[::1]:0", "0001-01-01T00:00:00+23:59", "'")


def _policy(content: bytes) -> Any:
    policy = validate(Policy, parse_document(content, what="policy", source="a file"), code="policy_invalid")
    return canonical(policy.to_json())


def _gate(content: bytes) -> Any:
    gate = parse_gate_file(content, "a file")
    folders = [
        *(each.cwd for each in gate.checks.values()),
        *(each.lock for each in gate.bootstraps.values()),
    ]
    for path in (*folders, *(script for each in gate.checks.values() for script in each.scripts)):
        require(f"{os.path.normpath(os.path.join('/r', path))}/".startswith("/r/"), "paths stay in the tree")
    return gate.to_text(), gate.pinned


def _workflow(content: bytes) -> Any:
    return canonical(parse_yaml_document(content, what="workflow", source="a file"))


def _changed_policy(choices: Choices) -> bytes:
    return json.dumps(choices.changed(json.loads(_POLICY), _VALUES)).encode()


def _changed_gate(choices: Choices) -> bytes:
    data = choices.changed(tomllib.loads(_GATE.decode()), _VALUES)
    lines = (f"{json.dumps(key)} = {_inline(value)}" for key, value in data.items())
    return "\n".join(lines).encode(errors="backslashreplace")


_WAYS: tuple[tuple[Callable[[bytes], Any], Callable[[Choices], bytes]], ...] = (
    *((read, Choices.rest) for read in (_policy, _gate, _workflow)),
    (_policy, _changed_policy),
    (_gate, _changed_gate),
)


def check(data: bytes) -> str:
    choices = Choices(data)
    read, write = choices.pick(_WAYS)
    content = write(choices)
    try:
        with patch.object(validation, "_Schema", _BUILT_ONCE):
            meaning = read(content)
    except MelraError as error:
        return refused(error)
    if content.isascii() and not {*b"\r\0"} & {*content}:
        as_on_windows = content.decode().replace("\n", "\r\n").encode("utf-16")
        require(read(as_on_windows) == meaning, "a file means the same however it was saved")
    return "taken"


TARGET = Target(
    check,
    seeds=[
        *(b"\0" + _POLICY, b'\0// a\n{/* b */ "mode": "enforced",}', b"\1" + _GATE, b"\2" + _WORKFLOW),
        *(way + choices for way in (b"\3", b"\4") for choices in noise(20, 6)),
    ],
    modules=[
        *(f"melra.contract.{name}" for name in ("documents", "yaml_documents", "validation")),
        *("melra.policy.model", "melra.gate.file", "melra.gate.scripts"),
    ],
    runs=40_000,
    words=(
        *(
            b"\\ud800",
            b"\\u0000",
            b"\\U",
            b"1e999",
            b"nan",
            b"/*",
            b"*/",
            b"//",
            b"../",
            b"\xe2\x80\x9c",
            b"1979-05-27",
        ),
        *(b"&a ", b"*a", b"<<: ", b"? ", b"!!int ", b"!!binary ", b"!!str ", b"0x", b"0o", b".inf", b"---\n"),
    ),
)
