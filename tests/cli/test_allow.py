"""`melra policy allow`"""

import subprocess

import pytest
import trio

from melra.kernel.settings import allowed_hosts_path
from tests.support.commands import error_code, printed
from tests.support.site import MELRA, request, sh
from tests.support.trees import mode_of

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def coding(site):
    site.use_preset("coding", allowedDomains=["listed.invalid"])


def allow(site, *arguments):
    return printed(site.cli("policy", "allow", *arguments))["allowedDomains"]


def outcome(site, *hosts):
    """Only decided: nothing is run."""
    asked = request(sh("true", hosts=list(hosts)))
    return printed(site.cli("policy", "test", stdin=asked))["decision"]["outcome"]


def test_a_host_is_added_to_the_policys_own_in_this_workspace_alone(site):
    policy = (site.folder / "policy.json").read_text()
    assert outcome(site, "one.invalid") == "confirm"
    assert allow(site, "One.Invalid.", "one.invalid") == ["one.invalid"]
    assert outcome(site, "one.invalid", "below.one.invalid", "listed.invalid") == "allow"
    assert outcome(site, "one.invalid", "two.invalid") == "confirm"
    assert ((site.folder / "policy.json").read_text(), list(site.workspace.iterdir())) == (policy, [])
    path = allowed_hosts_path(site.home, site.workspace)
    assert {mode_of(folder) for folder in (site.home, path.parent)} == {0o700}
    site.extra_environment["MELRA_WORKSPACE"] = str(site.user_home)
    assert (allow(site), outcome(site, "one.invalid")) == ([], "confirm")


def test_a_group_stands_for_its_hosts_and_can_be_removed(site):
    assert allow(site, "@pypi", "one.invalid") == ["files.pythonhosted.org", "one.invalid", "pypi.org"]
    assert (outcome(site, "@pypi"), outcome(site, "@npm")) == ("allow", "confirm")
    assert allow(site, "--remove", "@pypi") == ["one.invalid"]
    assert outcome(site, "pypi.org") == "confirm"


def test_removing_a_host_that_was_not_added_here_does_not_pass_for_done(site):
    allow(site, "one.invalid")
    assert error_code(site.cli("policy", "allow", "--remove", "listed.invalid")) == "host_not_added"
    assert allow(site, "--remove", "one.invalid") == []


async def test_a_running_kernel_follows(site):
    async def after(*arguments):
        await trio.to_thread.run_sync(allow, site, *arguments)
        return (await agent.plan(sh("true", hosts=["one.invalid"])))["policyDecision"]["outcome"]

    async with site.kernel() as agent:
        seen = [await after(), await after("one.invalid"), await after("--remove", "one.invalid")]
    assert seen == ["confirm", "allow", "confirm"]


@pytest.mark.parametrize("bad", ["https://one.invalid/a", "@nothing", "*", "*.com", "one.invalid:0"])
def test_with_one_bad_host_none_is_added(site, bad):
    assert error_code(site.cli("policy", "allow", "good.invalid", bad)) == "destination_invalid"
    assert not allowed_hosts_path(site.home, site.workspace).exists()


def test_more_than_a_policy_can_hold_is_refused_and_breaks_nothing(site):
    allow(site, "one.invalid")
    many = [f"{number}a.invalid" for number in range(5000)]
    assert error_code(site.cli("policy", "allow", *many)) == "too_many_hosts"
    assert allow(site) == ["one.invalid"]


def test_hosts_added_at_once_are_all_kept(site):
    hosts = [f"{name}.invalid" for name in "abcd"]
    running = [
        subprocess.Popen([MELRA, "policy", "allow", host], env=site.environment, stdout=subprocess.DEVNULL)
        for host in hosts
    ]
    assert ([each.wait() for each in running], allow(site)) == ([0] * len(hosts), hosts)


@pytest.mark.parametrize("is_open", [False, True])
def test_it_warns_of_a_host_that_another_key_keeps_closed(site, is_open):
    site.use_preset("coding", allowLocalhost=is_open)
    warned = "`allowLocalhost`" in site.cli("policy", "allow", "localhost:5432").stderr
    assert (warned, outcome(site, "localhost:5432")) == ((False, "allow") if is_open else (True, "deny"))
