import copy
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from melra.contract.errors import MelraError
from melra.contract.schema import flat_schema
from melra.contract.stringified import decode_stringified
from melra.contract.validation import validate

Name = Annotated[str, Field(min_length=1, max_length=10)]


class Wire(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, alias_generator=to_camel)


class File(Wire):
    kind: Literal["file"]
    action: Literal["read", "write"]
    # Named like its own tag, which a path must not be confused by.
    file: Name | None = None
    content: str | None = None
    encoding: Literal["utf8", "base64"] = "utf8"


class Terminal(Wire):
    kind: Literal["terminal"]
    args: list[str] = []
    env: dict[Name, Literal["0", "1"]] | None = None
    timeout_ms: Annotated[int, Field(ge=1)] = 5
    interactive: bool = False
    job_id: Annotated[str, Field(pattern="^[0-9a-f]+$")] | None = None


class Equals(Wire):
    type: Literal["equals"]
    value: Name | float | bool | None


class Exists(Wire):
    type: Literal["exists"]
    path: Name


class Budget(Wire):
    max_retries: int = 2
    share: float = 1

    @model_validator(mode="after")
    def _is_usable(self):
        if self.share < 0:
            raise ValueError("the share is negative.")
        return self


class Request(Wire):
    goal: Name
    operation: Annotated[File | Terminal, Field(discriminator="kind")] | None = None
    required_evidence: list[Annotated[Equals | Exists, Field(discriminator="type")]] = []
    allowed_commands: list[str] = []
    budget: Budget = Budget()
    limits: dict[str, int] = {}
    hosts: str | list[str] = ""


SCHEMA = flat_schema(Request)


def refusal(data):
    with pytest.raises(MelraError) as caught:
        validate(Request, data, code="request_invalid")
    assert caught.value.code == "request_invalid"
    return caught.value


def terminal(**fields):
    return {"operation": {"kind": "terminal", **fields}}


def file(**fields):
    return {"operation": {"kind": "file", "action": "read", **fields}}


def evidence(*items):
    return {"requiredEvidence": list(items)}


def test_valid_data_becomes_the_model():
    request = validate(Request, {"goal": "g", **terminal(args=["a"])}, code="request_invalid")
    assert request.operation == Terminal(kind="terminal", args=["a"])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (terminal(args=["a", "b", 3]), "`operation.args[2]` must be a string, not a whole number."),
        (terminal(timeoutMs=0), "`operation.timeoutMs` must be at least 1."),
        (terminal(env=[]), "`operation.env` must be an object, not a list."),
        (terminal(env={"": "1"}), 'The name of `operation.env[""]` must not be empty.'),
        (terminal(env={"A": "hunter2"}), '`operation.env.A` must be "0" or "1".'),
        (file(file=""), "`operation.file` must not be empty."),
        (file(action="rm"), '`operation.action` must be "read" or "write", not "rm".'),
        (file(action="x" * 99), '`operation.action` must be "read" or "write".'),
        ({"operation": {"kind": "file"}}, '`operation.action` is missing; it must be "read" or "write".'),
        ({"operation": {"kind": "sh"}}, '`operation.kind` must be "file" or "terminal", not "sh".'),
        ({"operation": {"kind": ["x"]}}, '`operation.kind` must be "file" or "terminal".'),
        ({"operation": {}}, '`operation.kind` is missing; it must be "file" or "terminal".'),
        ({"operation": "ls"}, "`operation` must be an object, not a string."),
        (evidence({"type": "exists"}), "`requiredEvidence[0].path` is missing."),
        (
            evidence({"type": "equals", "value": []}),
            "`requiredEvidence[0].value` must be a string, a number, a boolean or null, not a list.",
        ),
        (
            evidence({"type": "equals", "value": "x" * 11}),
            "`requiredEvidence[0].value` must have at most 10 characters.",
        ),
        ({"hosts": ["a", None]}, "`hosts[1]` must be a string, not null."),
        ({"budget": {"share": -1}}, "`budget` is not valid: the share is negative."),
        ({"allowedComands": []}, "`allowedComands` is not a known key; did you mean `allowedCommands`?"),
        ({"allowed_commands": []}, "`allowed_commands` is not a known key; did you mean `allowedCommands`?"),
        (terminal(timeout=1), "`operation.timeout` is not a known key; did you mean `timeoutMs`?"),
        ({"max_retries": 1}, "`max_retries` is not a known key here; it belongs at `budget.maxRetries`."),
        (file(goal="g"), "`operation.goal` is not a known key here; it belongs at the top level, as `goal`."),
        (file(args=[]), '`operation.args` is not a known key here; it belongs where `kind` is "terminal".'),
        ({"budget": {"zzz": 1}}, "`budget.zzz` is not a known key; use `maxRetries` or `share`."),
    ],
)
def test_a_fault_is_explained_by_its_wire_path(fields, cause):
    assert refusal({"goal": "g", **fields}).cause == cause


class Search(Wire):
    kind: Literal["file"]
    action: Literal["search"]
    limit: int = 1


class Step(Wire):
    operation: Annotated[
        Annotated[File | Search, Field(discriminator="action")] | Terminal, Field(discriminator="kind")
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (file(action="search", limit=[]), "`operation.limit` must be a whole number, not a list."),
        (file(action="rm"), '`operation.action` must be "read", "write" or "search", not "rm".'),
        (file(kind="sh"), '`operation.kind` must be "file" or "terminal", not "sh".'),
    ],
)
def test_a_union_inside_a_union_is_followed(data, cause):
    with pytest.raises(MelraError) as caught:
        validate(Step, data, code="step_invalid")
    assert caught.value.cause == cause


def test_the_root_must_be_an_object():
    assert refusal([]).cause == "The input must be an object, not a list."


def test_a_misspelt_key_is_not_also_missing():
    assert refusal({"goall": "g"}).cause == "`goall` is not a known key; did you mean `goal`?"


@pytest.mark.parametrize(("count", "has_more"), [(5, False), (6, True), (5000, True)])
def test_at_most_five_faults_are_listed(count, has_more):
    cause = refusal({"goal": "g", "allowedCommands": [0] * count}).cause
    assert cause.count("allowedCommands[") == 5
    assert ("more faults" in cause) == has_more


def test_secrets_are_neither_echoed_nor_chained():
    error = refusal({"goal": "hunter2" * 9, "token": "hunter2", **file(content=["hunter2"])})
    assert "hunter2" not in str(error)
    assert error.__context__ is None


@pytest.mark.parametrize("key", ["k" * 100_000, "\x1b[2J\n", "\ud800", 7], ids=range(4))
def test_a_strange_key_gives_a_short_printable_message(key):
    cause = refusal({"goal": "g", key: 1}).cause
    assert cause.isprintable()
    assert len(cause) < 300


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        (terminal(args='["ls"]', timeoutMs="5"), terminal(args=["ls"], timeoutMs=5)),
        ({"operation": '{"kind": "terminal", "interactive": "true"}'}, terminal(interactive=True)),
        (evidence('{"type": "exists", "path": "1"}'), evidence({"type": "exists", "path": "1"})),
        ({"limits": {"a": "1"}, "budget": {"share": "0.5"}}, {"limits": {"a": 1}, "budget": {"share": 0.5}}),
        (terminal(timeoutMs=5.0), terminal(timeoutMs=5)),
        (terminal(args=None, env="", timeoutMs="", jobId=""), terminal()),
        (file(file="", encoding="", content=None), file()),
        ('{"goal": "g"}', {"goal": "g"}),
    ],
)
def test_client_quirks_are_undone(sent, meant):
    # Compared as text, because 5.0 == 5 and True == 1.
    assert repr(decode_stringified(SCHEMA, sent)) == repr(meant)


@pytest.mark.parametrize(
    "sent",
    [
        file(content='{"a": 1}'),
        file(content=""),
        terminal(args=["5", "null", "", None], env={"A": "1", "B": None}),
        evidence(*({"type": "equals", "value": value} for value in ("5", "true", "", None))),
        {"goal": None, "unknown": None, "other": "[]"},
        {"goal": ""},
        terminal(args="ls -l", timeoutMs="true", interactive="1", env="[]"),
        terminal(args="[" * 100_000, timeoutMs="9" * 10_000),
        terminal(args='["\\ud800"]', timeoutMs="NaN", env='{"A": "0", "A": "1"}'),
        terminal(timeoutMs=float("inf")),
    ],
)
def test_everything_else_is_left_for_validation(sent):
    assert decode_stringified(SCHEMA, sent) == sent


keys = st.sampled_from(
    ["goal", "operation", "kind", "args", "env", "budget", "type", "value", "hosts", "[key]"]
)
anything = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "", "5", "[]", "{}", "file", "terminal", "equals"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=8,
)
objects = st.dictionaries(keys, anything, max_size=3)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(objects | objects.map(lambda fields: terminal(**fields)) | objects.map(evidence))
def test_any_input_is_decoded_once_and_then_accepted_or_explained(sent):
    original = copy.deepcopy(sent)
    decoded = decode_stringified(SCHEMA, sent)
    assert sent == original
    assert decode_stringified(SCHEMA, decoded) == decoded
    try:
        assert validate(Request, decoded, code="request_invalid").goal
    except MelraError as error:
        assert error.cause.endswith((".", "?"))
