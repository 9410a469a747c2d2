"""The Model Context Protocol's own conformance suite, against a real `melra serve --http`."""

import json
import re
import subprocess

import pytest

from tests.support.installing import CHECKOUT
from tests.support.listening import listening
from tests.support.site import Site

NODE = CHECKOUT / ".tools/clients/bin/node"
SUITE = CHECKOUT / ".tools/mcp-suite/node_modules/.bin/conformance"
SCENARIOS = [
    "server-initialize",
    "ping",
    "tools-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]
# These call tools that exist only for the suite, such as `test_simple_text`.
NEEDS_ITS_OWN_TOOLS = re.compile(r"tools-call-.*|elicitation-.*|json-schema-2020-12|server-sse-polling")
# By the first word of a scenario's name.
UNDECLARED = {
    "logging": "logging",
    "completion": "completions",
    "resources": "resources",
    "prompts": "prompts",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with listening(Site(tmp_path_factory.mktemp("suite")), "http") as listener:
        yield listener


def suite(folder, *arguments):
    assert SUITE.exists() and NODE.exists(), "Run `scripts/setup --tests`."
    argv = [NODE, SUITE, *arguments]
    return subprocess.run(argv, cwd=folder, env={}, capture_output=True, text=True, timeout=120)


def statuses(folder, url, scenario):
    done = suite(folder, "server", "--url", url, "--scenario", scenario, "--output-dir", "results")
    [results] = folder.glob("results/*/checks.json")
    return {check["status"] for check in json.loads(results.read_text())}, done


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_scenario_passes(server, tmp_path, scenario):
    # The suite cannot send a header.
    seen, done = statuses(tmp_path, f"{server.url}/mcp?token={server.token}", scenario)
    assert (seen, done.returncode) == ({"SUCCESS"}, 0), done.stdout + done.stderr


def test_the_suite_can_fail(server, tmp_path):
    seen, done = statuses(tmp_path, f"{server.url}/mcp?token=wrong", "server-initialize")
    assert (seen, done.returncode) == ({"FAILURE"}, 1)


async def test_every_other_scenario_needs_its_own_tools_or_a_feature_that_we_do_not_declare(server, tmp_path):
    listed = set(re.findall(r"^  - (\S+)", suite(tmp_path, "list", "--server").stdout, re.M))
    async with server.mcp("legacy") as client:
        declared = client.server_capabilities
    assert listed > set(SCENARIOS)
    for name in listed.difference(SCENARIOS):
        assert (
            NEEDS_ITS_OWN_TOOLS.fullmatch(name) or getattr(declared, UNDECLARED[name.split("-")[0]]) is None
        )
