"""`melra policy explain` names the rule that decided, and the policy's schema fits the policy."""

import json

import jsonschema
import pytest

from melra.kernel.settings import allowed_hosts_path
from melra.policy.model import Policy
from melra.policy.schema import policy_schema
from tests.support.commands import error_code, printed
from tests.support.records import sql
from tests.support.site import http
from tests.support.tmux import on_terminal

FILE = "the policy file"
GRANT = {"id": "g", "capability": "file.*", "effects": ["read"]}
CASES = [
    ({}, "-- make", "deny", "allowedCommands", "preset careful"),
    ({"allowedCommands": ["sh"]}, "-- sh -c ls", "deny", "preset", "preset careful"),
    ({}, "-- bash -c x", "deny", "preset", "preset careful"),
    ({}, "--read a --json --mode developer", "allow", None, "built in"),
    ({}, "--json --unsafe-local -- ls", "allow", "unhinged", "--unsafe-local"),
    ({}, "-- git status --unsafe-local", "allow", None, "built in"),
    ({}, "-- git status --json -h", "allow", None, "built in"),
    ({}, "--write a", "confirm", "mutations", "preset careful"),
    ({"mutations": "deny"}, "--write a", "deny", "mutations", FILE),
    ({"preset": "coding"}, "-- ./absent", "deny", None, "built in"),
    ({"preset": "coding"}, "-- git push", "allow", "mutations", "preset coding"),
    ({"preset": "coding", "deniedTraits": ["network"]}, "-- git push", "deny", "deniedTraits", FILE),
    ({"preset": "ci", "mutations": "confirm"}, "--write a", "deny", "approvals", "preset ci"),
    ({"preset": "coding"}, "--read app/.env.local", "deny", "sandbox.hidden", "preset coding"),
    ({"sandbox": {"hidden": ["*.pem"]}}, "--read a.pem", "deny", "sandbox.hidden", FILE),
    ({"capabilities": [GRANT]}, "--write a", "deny", "capabilities", FILE),
    ({}, "--read ../outside", "deny", None, "built in"),
]


def explained(site, policy, arguments):
    (site.folder / "policy.json").write_text(json.dumps(policy))
    return printed(site.cli("policy", "explain", *arguments.split()))


@pytest.mark.parametrize(("policy", "arguments", "outcome", "key", "source"), CASES, ids=str)
def test_the_deciding_rule_is_named_with_its_source(site, policy, arguments, outcome, key, source):
    found = explained(site, policy, arguments)
    source = str(site.folder / "policy.json") if source is FILE else source
    assert (found["decision"]["outcome"], found["rule"].get("key"), found["rule"]["source"]) == (
        outcome,
        key,
        source,
    )
    assert found["because"]
    assert sql(site, "SELECT count(*) FROM tasks") == [(0,)]


def test_a_melraignore_is_named_with_its_line(site):
    rules = site.put("app/.melraignore", "# keys\n*.key\n!public.key\n/vault/\n")
    site.put("app/vault/a")
    assert explained(site, {}, "--read app/vault/a")["rule"] == {
        "value": "/vault/",
        "source": f"{rules}, line 4",
    }
    assert explained(site, {}, "--read app/public.key")["decision"]["outcome"] == "allow"


def test_hosts_that_a_person_added_are_not_put_down_to_the_preset(site, tmp_path):
    request = tmp_path / "request.json"
    request.write_text(json.dumps({"goal": "fetch", "operation": http("https://a.test/")}))
    assert explained(site, {"preset": "coding"}, f"--request {request}")["rule"]["source"] == "preset coding"
    added = allowed_hosts_path(site.home, site.workspace)
    added.parent.mkdir(parents=True, exist_ok=True)
    added.write_text(json.dumps({"allowedDomains": ["b.test"]}))
    assert explained(site, {"preset": "coding"}, f"--request {request}")["rule"] == {
        "key": "allowedDomains",
        "value": ["b.test"],
        "source": f"preset coding and {added}",
    }


def test_a_grant_and_a_protected_path_are_named(site):
    assert explained(site, {"capabilities": [GRANT]}, "--read a")["grant"] == "g"
    assert "protectedBy" not in explained(site, {"preset": "coding"}, "--write a")
    with on_terminal(site, "policy", "explain", "--write", ".vscode/tasks.json") as terminal:
        assert terminal.exit_code() == 0
        assert 'sandbox.protected = ".vscode" (built in)' in terminal.transcript()


@pytest.mark.parametrize("arguments", ["--read a --write b", "--read a -- ls", "--nonsense"])
def test_one_thing_is_explained_at_a_time(site, arguments):
    assert error_code(site.cli("policy", "explain", *arguments.split())) == "usage"


def test_the_schema_describes_every_key_and_agrees_with_the_model(site):
    schema = printed(site.cli("policy", "schema"))
    jsonschema.Draft7Validator.check_schema(schema)
    assert all(node.get("description") for node in schema["properties"].values())
    validator = jsonschema.Draft7Validator(schema)
    for policy in (Policy().to_json(), *(case[0] for case in CASES)):
        validator.validate(policy)
    for wrong in ({"preset": "lax"}, {"mutation": "deny"}, {"sandbox": {"limits": {"processes": 0}}}):
        assert not validator.is_valid(wrong)


def test_a_new_policy_points_editors_to_its_schema(site):
    site.extra_environment["MELRA_POLICY"] = ""
    path = site.folder / site.cli("policy", "init").stdout.strip()
    policy = json.loads(path.read_text())
    assert json.loads((path.parent / policy["$schema"]).read_text()) == policy_schema()
    jsonschema.validate(policy, policy_schema())


def test_the_commands_words_are_taken_as_they_are(site):
    site.use_preset("coding")
    assert (
        printed(site.cli("policy", "explain", "--", "git", "commit", "-m", ""))["decision"]["outcome"]
        == "allow"
    )
    assert printed(site.cli("policy", "explain", "--", "-"))["classified"]["target"] == "command:-"


def test_a_protected_path_is_denied_where_nobody_is_asked(site):
    assert explained(site, {"preset": "coding"}, "--write .envrc")["protectedBy"]["outcome"] == "confirm"
    found = explained(site, {"preset": "ci"}, "--write .envrc")
    assert (found["protectedBy"]["outcome"], found["rule"]["key"]) == ("deny", "approvals")
    assert found["because"].endswith("would be denied.")


def test_a_policys_path_is_json_on_request(site):
    site.extra_environment["MELRA_POLICY"] = ""
    made = printed(site.cli("policy", "init", "--json"))
    assert made == printed(site.cli("policy", "path", "--json"))
    assert made == {"policyPath": site.cli("policy", "path").stdout.strip()}


def test_a_read_outside_the_workspace_is_explained(site):
    found = explained(site, {}, "--mode enforced -- cat /etc/os-release")
    assert (found["decision"]["reason"], found["rule"]["key"]) == ("read_outside_workspace", "preset")
    assert "outside the workspace" in found["because"]
