"""Every rule of `careful`, and of grants."""

from datetime import UTC, datetime

import pytest

from melra.contract.effect import Effect, Footprint
from melra.contract.errors import MelraError
from melra.contract.request import parse_request
from melra.policy.commands import PRIVILEGED, SHELLS
from melra.policy.decide import Proposal, decide
from melra.policy.model import Policy
from tests.support.site import command, file, request

NOW = datetime(2030, 1, 1, tzinfo=UTC)
ASKS, ALLOWS = "explicit_approval_required", "read_only_operation"
EVIDENCE = [{"type": "exit_code", "value": 0}]
OBSTACLE = MelraError("path_outside_workspace", "It leads outside.", "Stay inside.")
GRANT = {"id": "g", "capability": "file.*", "effects": ["mutate"]}
WRITE = file("write", "src/a", content="")


def verdict(operation=WRITE, policy=(), *, effect="mutate", traits=(), obstacle=None, uses=(), **fields):
    target = operation.get("path", "command:x")
    classified = Effect(
        capability=f"{operation['kind']}.{operation['action']}",
        effect=effect,
        risk="medium",
        target=target,
        traits=list(traits),
        footprint=Footprint(write=[] if effect == "read" else [target]),
    )
    parsed = parse_request(request(operation, **{"requiredEvidence": EVIDENCE, **fields}))
    proposal = Proposal(parsed, classified, (target,), obstacle)
    found = decide(Policy.model_validate(dict(policy)), proposal, dict(uses), NOW)
    assert (found.advice is not None) == (found.decision.outcome == "deny")
    return found


def reason(*arguments, **options):
    return verdict(*arguments, **options).decision.reason


def test_the_first_rule_that_applies_wins():
    policy = {
        "capabilities": [GRANT],
        "deniedTraits": ["network"],
        "allowedCommands": [],
        "mutations": "deny",
    }
    options = {"constraints": ["be nice"], "forbiddenEffects": ["mutate"], "requiredEvidence": []}
    operation = command("git", env={"PATH": "."})
    for code, risk, holder, key in [
        ("freeform_constraints_not_enforceable", "medium", options, "constraints"),
        ("effect_forbidden_by_request", "medium", options, "forbiddenEffects"),
        ("capability_not_granted:terminal.run", "critical", policy, "capabilities"),
        ("trait_denied:network", "medium", policy, "deniedTraits"),
        ("command_not_allowlisted", "critical", policy, "allowedCommands"),
        ("environment_variable_not_allowed:PATH", "medium", operation, "env"),
        ("mutation_requires_evidence", "medium", options, "requiredEvidence"),
        ("mutations_disabled", "medium", policy, "mutations"),
    ]:
        decision = verdict(operation, policy, traits=["network"], **options).decision
        assert (decision.outcome, decision.reason, decision.risk) == ("deny", code, risk)
        del holder[key]
    assert verdict(operation, policy, traits=["network"]).decision.outcome == "confirm"


@pytest.mark.parametrize(
    ("effect", "mutations", "outcome"),
    [
        ("read", "confirm", "allow"),
        ("read", "deny", "allow"),
        ("mutate", "confirm", "confirm"),
        ("mutate", "deny", "deny"),
        ("destructive", "confirm", "confirm"),
        ("destructive", "deny", "deny"),
    ],
)
def test_reads_run_and_mutations_ask_unless_disabled(effect, mutations, outcome):
    assert verdict(policy={"mutations": mutations}, effect=effect).decision.outcome == outcome


@pytest.mark.parametrize(
    ("forbidden", "denied"),
    [("read", {"read"}), ("mutate", {"mutate", "destructive"}), ("destructive", {"destructive"})],
)
def test_a_request_can_forbid_its_own_effect(forbidden, denied):
    for effect in ("read", "mutate", "destructive"):
        found = reason(effect=effect, forbiddenEffects=[forbidden])
        assert (found == "effect_forbidden_by_request") == (effect in denied)


@pytest.mark.parametrize(
    ("program", "listed", "admitted"),
    [
        ("make", ["make"], True),
        ("MAKE.exe", ["make"], True),
        ("cmake", ["make"], False),
        ("make all", ["make"], False),
        ("./make", ["make"], False),
        ("./make", ["./make"], True),
        ("make", ["/usr/bin/make"], False),
        ("make", ["*"], True),
        ("make", ["m*"], False),
    ],
)
def test_a_command_must_be_listed_and_a_path_exactly(program, listed, admitted):
    expected = ASKS if admitted else "command_not_allowlisted"
    assert reason(command(program), {"allowedCommands": listed}) == expected


def test_no_allowlist_admits_a_shell_or_a_way_to_root():
    for name in SHELLS | PRIVILEGED:
        for program in (name, f"/bin/{name}", f"{name.upper()}.EXE"):
            assert reason(command(program), {"allowedCommands": [program]}) == "command_not_allowlisted"


@pytest.mark.parametrize("name", ["PATH", "HOME", "LD_PRELOAD", "MELRA_HOME", "https_proxy"])
def test_only_reserved_variables_are_refused(name):
    operation = command("git", env={"MINE": "1", name: "x"})
    assert reason(operation) == f"environment_variable_not_allowed:{name}"
    assert reason(operation, {"reservedEnvironment": []}) == ASKS


def test_only_a_denied_trait_denies_and_it_denies_reads_too():
    policy = {"deniedTraits": ["package-install"]}
    assert reason(command("npm"), policy, effect="read", traits=["network"]) == ALLOWS
    assert (
        reason(command("npm"), policy, effect="read", traits=["package-install"])
        == "trait_denied:package-install"
    )


@pytest.mark.parametrize(
    ("path", "expected"),
    [(".git/config", "path_git_metadata"), ("sub/.GIT", "path_git_metadata"), (".gitignore", ASKS)],
)
def test_gits_own_files_can_be_read_but_not_written(path, expected):
    assert reason(file("write", path, content="")) == expected
    assert reason(file("read", path), effect="read") == ALLOWS


def test_what_cannot_work_is_denied_for_that_and_not_for_its_missing_evidence():
    for effect in ("read", "mutate"):
        assert reason(effect=effect, obstacle=OBSTACLE, requiredEvidence=[]) == OBSTACLE.code


def test_unhinged_waives_the_policy_but_not_the_requests_own_terms():
    policy = {"unhinged": True, "mutations": "deny", "capabilities": [GRANT]}
    assert reason(command("sh"), policy) == "unhinged_mode_no_guardrails"
    assert reason(policy=policy, constraints=["x"]) == "freeform_constraints_not_enforceable"
    assert reason(policy=policy, forbiddenEffects=["mutate"]) == "effect_forbidden_by_request"
    assert reason(policy=policy, obstacle=OBSTACLE) == OBSTACLE.code


@pytest.mark.parametrize(
    ("key", "fits", "misses", "code"),
    [
        ("capability", "file.write", "file.w", "not_granted:file.write"),
        ("effects", ["mutate"], ["read", "destructive"], "not_granted:file.write"),
        ("target", "src/*", "src", "not_granted:file.write"),
        ("principal", "agent:*", "human:*", "not_granted:file.write"),
        ("validUntil", "2030-01-01T00:00:00.001Z", "2030-01-01T02:00:00+02:00", "expired:g"),
        ("policyVersion", "1", "0", "policy_version_mismatch:g"),
        ("maxOperations", 3, 2, "usage_exhausted:g"),
        ("provider", None, {"name": "shop"}, "spend_not_declared:file.write"),
    ],
)
def test_a_grant_covers_only_what_it_says_and_never_waives_approval(key, fits, misses, code):
    assert reason(policy={"capabilities": [GRANT | {key: fits}]}, uses={"g": 2}) == ASKS
    denied = verdict(policy={"capabilities": [GRANT | {key: misses}]}, uses={"g": 2}).decision
    assert (denied.reason, denied.risk) == (f"capability_{code}", "critical")


def test_a_grant_is_for_the_immediate_principal_and_not_those_it_acts_for():
    policy = {"capabilities": [GRANT | {"principal": "human:ana"}]}
    ana, agent = {"kind": "human", "id": "ana"}, {"kind": "agent", "id": "ci"}
    assert reason(policy=policy, identity={"principal": ana, "onBehalfOf": [agent]}) == ASKS
    denied = reason(policy=policy, identity={"principal": agent, "onBehalfOf": [ana]})
    assert denied == "capability_not_granted:file.write"


def test_a_spent_grant_yields_to_another_that_fits():
    policy = {"capabilities": [GRANT | {"maxOperations": 1}, GRANT | {"id": "spare"}]}
    assert [verdict(policy=policy, uses={"g": used}).grant.id for used in (0, 1)] == ["g", "spare"]
