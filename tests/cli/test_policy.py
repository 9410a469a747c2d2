"""`melra policy init` and `melra policy path`"""

import json
from pathlib import Path

import pytest

from tests.support.commands import error_code, printed
from tests.support.site import file, request
from tests.support.trees import mode_of

pytestmark = pytest.mark.slow


def decision(site):
    asked = request(file("write", "a", content="a"))
    return printed(site.cli("policy", "test", stdin=asked))["decision"]["outcome"]


def test_a_workspaces_own_policy_is_in_force_there_and_nowhere_else(site):
    site.extra_environment["MELRA_POLICY"] = ""
    assert error_code(site.cli("policy", "path")) == "policy_not_found"
    own = Path(site.cli("policy", "init").stdout.strip())
    assert (json.loads(own.read_text())["preset"], list(site.workspace.iterdir())) == ("coding", [])
    assert {mode_of(folder) for folder in (site.home, own.parent)} == {0o700}
    assert error_code(site.cli("policy", "init", "ci")) == "policy_exists"

    (site.home / "policy.json").write_text('{"mutations": "deny"}')
    assert (site.cli("policy", "path").stdout, decision(site)) == (f"{own}\n", "allow")
    site.extra_environment["MELRA_WORKSPACE"] = str(site.user_home)
    assert decision(site) == "deny"
    assert str(site.home / "policy.json") in site.cli("policy", "init", "careful").stderr
    assert decision(site) == "confirm"


def test_a_policy_named_in_the_environment_wins_and_init_says_so(site):
    assert "MELRA_POLICY" in site.cli("policy", "init").stderr
    assert (site.cli("policy", "path").stdout, decision(site)) == (f"{site.folder}/policy.json\n", "confirm")
