import pytest

from melra.contract.canonical import digest
from melra.contract.operations import UNAVAILABLE_KINDS
from melra.contract.request import Request, parse_request
from tests.support.records import refused
from tests.support.site import command, file, http, request

LIST = file("list", ".")
LINK = {"kind": "human", "id": "ana"}
EXISTS = {"type": "file_exists", "path": "a"}


def test_defaults_are_filled_in_and_absent_fields_are_left_out():
    assert parse_request(request(command("ls"))).to_json() == {
        "goal": "test",
        "operation": command(
            "ls", interactive=False, appendNewline=True, timeoutMs=30_000, maxOutputChars=100_000
        ),
        "constraints": [],
        "forbiddenEffects": [],
        "budget": {"maxSteps": 10, "maxDurationMs": 120_000, "maxRetries": 2},
        "requiredEvidence": [],
        "reconciliation": [],
    }


@pytest.mark.parametrize(
    ("make", "least", "most"),
    [
        (lambda n: request(LIST, goal="g" * n), 1, 10_000),
        (lambda n: request(LIST, idempotencyKey="k" * n), 1, 256),
        (lambda n: request(LIST, budget={"maxDurationMs": n}), 100, 86_400_000),
        (lambda n: request(LIST, budget={"maxRetries": n}), 0, 10),
        (lambda n: request(LIST, budget={"maxSteps": n}), 1, 100),
        (lambda n: request(LIST, requiredEvidence=[EXISTS] * n), None, 20),
        (lambda n: request(LIST, reconciliation=[EXISTS] * n), None, 5),
        (lambda n: request(LIST, identity={"principal": LINK, "onBehalfOf": [LINK] * n}), None, 7),
        (lambda n: request(LIST, identity={"principal": LINK | {"id": "i" * n}}), 1, 200),
        (lambda n: request(file("read", "p" * n)), 1, 4096),
        (lambda n: request(file("write", "a", content="c" * n)), None, 200_000),
        (lambda n: request(command("c" * n)), 1, 512),
        (lambda n: request(command("ls", *["a"] * n)), None, 100),
        (lambda n: request(command("ls", timeoutMs=n)), 100, 86_400_000),
        (lambda n: request(command("ls", maxOutputChars=n)), 1000, 1_000_000),
    ],
)
def test_each_bound_admits_its_edge_and_nothing_beyond(make, least, most):
    for edge, step in [(most, 1)] + [(least, -1)] * (least is not None):
        parse_request(make(edge))
        with refused("request_invalid"):
            parse_request(make(edge + step))


@pytest.mark.parametrize(
    "sent",
    [
        None,
        [],
        {"goal": "no operation"},
        request(LIST, extra=1),
        request(LIST, required_evidence=[]),
        request(LIST | {"extra": 1}),
        request(LIST | {"recursive": 1}),
        request(LIST | {"kind": ["file"]}),
        request(LIST, budget={"maxRetries": "1"}),
        request(LIST, budget={"maxRetries": True}),
        request(LIST, identity={"principal": LINK | {"kind": "root"}}),
        request(LIST, requiredEvidence=[EXISTS | {"extra": 1}]),
        request(LIST, requiredEvidence=[{"type": "result_equals", "path": "a"}]),
        request(LIST, requiredEvidence=[{"type": "result_equals", "path": "a", "value": float("nan")}]),
        request(LIST, requiredEvidence=[{"type": "result_equals", "path": "a", "value": 10**400}]),
        request(file("read", "\ud800")),
        request(command("ls", env={"\ud800": ""})),
    ],
)
def test_a_request_is_strict_at_every_depth(sent):
    with refused("request_invalid"):
        parse_request(sent)


@pytest.mark.parametrize("value", [None, True, 1, 1.5, 1e300, 2**53 - 1, 2**53, "é"])
def test_an_expected_value_survives_being_hashed_and_stored(value):
    sent = request(LIST, requiredEvidence=[{"type": "result_equals", "path": "a", "value": value}])
    parsed = parse_request(sent)
    assert parsed.to_json()["requiredEvidence"][0]["value"] == value
    assert digest(Request.model_validate_json(parsed.to_text()).to_json()) == digest(parsed.to_json())


def test_what_the_contract_has_and_this_build_lacks_is_told_from_a_mistake():
    for kind in UNAVAILABLE_KINDS:
        with refused(f"operation_capability_unavailable:{kind}"):
            parse_request(request({"kind": kind, "action": "any"}))
    with refused("request_invalid"):
        parse_request(request({"kind": "teleport", "action": "any"}))


def test_http_and_its_verifiers_have_the_contracts_defaults():
    matches = {"type": "http_resource_matches", "url": "u", "path": "json.a", "value": None}
    custom = {"type": "custom", "verifier": "mine", "params": {"a": 1}}
    sent = request({"kind": "http", "action": "request", "url": "u"}, requiredEvidence=[matches, custom])
    parsed = parse_request(sent).to_json()
    assert parsed["operation"] == http("u", maxResponseBytes=1 << 20, timeoutMs=30_000)
    assert parsed["requiredEvidence"] == [matches | {"method": "GET", "timeoutMs": 15_000}, custom]


@pytest.mark.parametrize(
    "sent",
    [
        request({"kind": "http", "action": "request"}),
        request(http("u", "TRACE")),
        request(http("u", maxResponseBytes=999)),
        request(http("u", timeoutMs=120_001)),
        request(http("u", content="\ud800")),
        request(http("u", spend={"provider": "p", "amount": -1, "currency": "USD"})),
        request(http("u", spend={"provider": "p", "amount": 1, "currency": "usd"})),
        request(LIST, reconciliation=[{"type": "http_resource_matches"}]),
        request(LIST, requiredEvidence=[{"type": "custom", "verifier": "Mine"}]),
        request(LIST, requiredEvidence=[{"type": "custom", "verifier": "mine", "params": {"a": {}}}]),
    ],
)
def test_a_malformed_http_request_or_verifier_is_invalid(sent):
    with refused("request_invalid"):
        parse_request(sent)
