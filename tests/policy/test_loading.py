import json

import pytest

from melra.policy.loading import load_policy
from tests.support.records import refused

GRANT = {"id": "g", "capability": "*", "effects": ["read"]}
CREDENTIAL = {"source": {"file": "/a"}, "inject": {"header": "X-Key"}, "hosts": ["api.invalid"]}


@pytest.fixture
def load(tmp_path):
    def write_and_load(document):
        path = tmp_path / "policy.json"
        path.write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
        return load_policy(path)

    return write_and_load


def test_an_empty_policy_has_the_contracts_defaults(load):
    commands = "cat echo findstr git head ls node npm npx pnpm pwd rg tail tasklist wc where"
    expected = {
        "preset": "careful",
        "version": "1",
        "allowedCommands": commands.split(),
        "allowedDomains": ["*"],
        "allowLocalhost": True,
        "popups": "block",
        "mutations": "confirm",
        "approvalTtlMs": 300_000,
        "maxFileBytes": 10_485_760,
        "memoryRetention": {"maxAgeDays": 30, "maxPerScope": 0},
        "deniedTraits": [],
        "capabilities": [],
        "circuitBreaker": {"threshold": 3, "cooldownMs": 60_000},
        "unhinged": False,
        "credentials": {},
        "mode": "developer",
    }
    loaded = load({}).to_json()
    assert {key: loaded[key] for key in expected} == expected
    assert load(loaded) == load({})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_the_editor_makes_no_difference(load, encoding):
    assert load('{\r\n"mutations": "deny"\r\n}\r\n'.encode(encoding)) == load({"mutations": "deny"})


@pytest.mark.parametrize(
    ("document", "meant"),
    [
        ({"alowedCommands": []}, "allowedCommands"),
        ({"allowed_commands": []}, "allowedCommands"),
        ({"mutation": "deny"}, "mutations"),
        ({"sandbox": {"limits": {"memorybytes": 1}}}, "memoryBytes"),
        ({"capabilities": [GRANT | {"validUntill": ""}]}, "validUntil"),
    ],
)
def test_a_misspelt_key_suggests_the_right_one(load, document, meant):
    with refused("policy_invalid") as caught:
        load(document)
    assert meant.lower() in caught.value.cause.lower().partition("did you mean")[2]


@pytest.mark.parametrize(
    ("document", "code", "named"),
    [
        (b"", "policy_malformed", "empty"),
        (b'{"mutations": "deny"', "policy_malformed", "line 1"),
        (b'{"mutations": "deny", "mutations": "confirm"}', "policy_malformed", "mutations"),
        ([], "policy_malformed", "object"),
        ({"mutations": "always"}, "policy_invalid", "mutations"),
        ({"unhinged": "false"}, "policy_invalid", "unhinged"),
        ({"allowedCommands": "git"}, "policy_invalid", "allowedCommands"),
        ({"deniedTraits": ["netwrok"]}, "policy_invalid", "deniedTraits"),
        ({"capabilities": None}, "policy_invalid", "capabilities"),
        ({"capabilities": [GRANT, GRANT]}, "policy_invalid", "id of its own"),
        ({"capabilities": [GRANT | {"validUntil": "2030-01-01"}]}, "policy_invalid", "zone"),
        ({"capabilities": [GRANT | {"maxOperations": 0}]}, "policy_invalid", "maxOperations"),
        ({"workspaceRoot": "a\0b"}, "policy_invalid", "workspaceRoot"),
        ({"sandbox": {"readOnly": ["a\0b"]}}, "policy_invalid", "readOnly"),
        ({"credentials": {"api": CREDENTIAL | {"source": {"file": "/a\0b"}}}}, "policy_invalid", "NUL"),
    ],
)
def test_a_broken_policy_names_its_file_and_its_fault(load, document, code, named):
    with refused(code) as caught:
        load(document)
    assert "policy.json" in caught.value.cause
    assert named in caught.value.cause
