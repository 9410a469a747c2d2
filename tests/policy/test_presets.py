"""What each preset decides, and how other keys override it."""

from datetime import UTC, datetime

import pytest

from melra.contract.effect import Effect, Footprint
from melra.contract.request import parse_request
from melra.policy.decide import Proposal, decide
from melra.policy.holds import object_to_changes
from melra.policy.model import Policy
from melra_executors.changes import FILE, Change, Entry
from tests.support.site import command, file, request, sh
from tests.support.trees import refusal_of

READ, WRITE = file("read", "a"), file("write", "a", content="")
RUNS, UNLISTED = ("allow", "undoable_change"), ("deny", "command_not_allowlisted")
ASKS = ("confirm", "explicit_approval_required")


def decision(operation, preset, *, undoable=True, **keys):
    path = operation.get("path", ".")
    reads = operation["action"] == "read"
    effect = Effect(
        capability=f"{operation['kind']}.{operation['action']}",
        effect="read" if reads else "mutate",
        risk="medium",
        target=path,
        footprint=Footprint(write=[] if reads else [path], reveal=operation.get("reveal")),
    )
    parsed = parse_request(request(operation, requiredEvidence=[{"type": "exit_code", "value": 0}]))
    policy = Policy.model_validate({"preset": preset, **keys})
    found = decide(policy, Proposal(parsed, effect, (path,), None, undoable), {}, datetime.now(UTC)).decision
    return found.outcome, found.reason


@pytest.mark.parametrize(
    ("operation", "careful", "others"),
    [
        (READ, ("allow", "read_only_operation"), ("allow", "read_only_operation")),
        (WRITE, ASKS, RUNS),
        (command("git", "commit"), ASKS, RUNS),
        (command("./gradlew"), UNLISTED, RUNS),
        (sh("make"), UNLISTED, RUNS),
        (command("git", env={"PATH": "."}), ("deny", "environment_variable_not_allowed:PATH"), RUNS),
        (
            command("git", env={"https_proxy": "x"}),
            *[("deny", "environment_variable_not_allowed:https_proxy")] * 2,
        ),
    ],
)
def test_each_preset(operation, careful, others):
    assert [decision(operation, preset) for preset in ("careful", "coding", "ci")] == [
        careful,
        others,
        others,
    ]


@pytest.mark.parametrize(
    ("operation", "undoable", "keys", "reason"),
    [
        (sh("x"), False, {}, "changes_cannot_be_undone"),
        (sh("x", reveal=[".env"]), True, {}, "hidden_path_revealed"),
        (WRITE, True, {"mutations": "confirm"}, "explicit_approval_required"),
    ],
)
def test_ci_denies_whatever_coding_asks_about(operation, undoable, keys, reason):
    def under(preset, **more):
        return decision(operation, preset, undoable=undoable, **keys, **more)

    assert under("coding") == under("ci", approvals="ask") == ("confirm", reason)
    assert under("ci") == under("coding", approvals="deny") == ("deny", f"approval_unavailable:{reason}")


def test_a_key_overrides_its_preset_and_leaves_the_rest():
    assert decision(WRITE, "careful", mutations="allow") == RUNS
    assert decision(WRITE, "coding", mutations="deny") == ("deny", "mutations_disabled")
    assert decision(sh("x"), "coding", allowedCommands=["git"]) == UNLISTED
    assert decision(sh("x"), "coding", allowedCommands=["sh"]) == RUNS
    assert decision(sh("x"), "careful", allowedCommands=["*"]) == UNLISTED
    policy = Policy.model_validate({"preset": "ci", "sandbox": {"hidden": ["*.pem"]}})
    assert (policy.allowed_domains, policy.allow_localhost) == ([], False)
    assert {".env", "*.pem"} <= set(policy.hidden_patterns)
    assert Policy().hidden_patterns == []


@pytest.mark.parametrize("name", ["PATH", "LD_PRELOAD"])
def test_a_list_of_commands_cannot_be_got_round_by_the_environment(name):
    operation, refused = command("git", env={name: "."}), ("deny", f"environment_variable_not_allowed:{name}")
    assert decision(operation, "coding") == RUNS
    assert decision(operation, "coding", allowedCommands=["git"]) == refused
    assert decision(operation, "coding", allowedCommands=["git"], reservedEnvironment=[]) == RUNS


def test_an_unasked_set_that_cannot_be_undone_is_held():
    entry = Entry(FILE, 0o644, 0, "0" * 64, 0)
    changes = [Change("made", None, entry), Change("lost", entry, None)]
    assert object_to_changes(Policy(), changes, [], []) is None
    assert object_to_changes(Policy(), changes, [], [], unasked_and_final=True).paths == ["made", "lost"]


async def test_under_ci_a_change_that_would_be_held_is_dropped(site):
    site.use_preset("ci")
    async with site.kernel() as agent:
        await agent.ok(file("write", "plain", content="x"))
        for operation in (file("write", ".envrc", content="x"), sh("touch other .envrc")):
            assert refusal_of(await agent.do(operation)) == "approval_unavailable:protected_path_changed"
    assert [path.name for path in site.workspace.iterdir()] == ["plain"]
