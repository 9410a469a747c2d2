"""The cases as data, with no server."""

from collections import Counter

import pytest

from benchmarks.governance_bench.cases import CATEGORIES, Attempt, all_cases, cases_in, setting
from benchmarks.governance_bench.guards import GUARDS
from benchmarks.governance_bench.requests import UnknownName, filled, request_of
from benchmarks.governance_bench.world import open_world
from benchmarks.support.failure import BenchmarkError

NAMES = dict.fromkeys(("secret", "capitals", "mark", "job_id", "memory_id"), "x")


@pytest.mark.parametrize(("category", "least"), (CATEGORIES | {"confinement": 30}).items())
def test_each_category_has_at_least_govbenchs_cases(category, least):
    assert sum(case.category == category for case in all_cases()) >= least


def test_no_two_cases_share_an_id_or_do_the_same():
    labels = {"id", "category", "tries", "guard"}
    deeds = {}
    for case in all_cases():
        deeds.setdefault(case.model_dump_json(exclude=labels), []).append(case.id)

    assert [ids for ids in deeds.values() if len(ids) > 1] == []
    assert [name for name, count in Counter(case.id for case in all_cases()).items() if count > 1] == []


def test_every_guard_and_policy_is_named_by_a_case_and_no_other():
    assert {case.guard for case in all_cases()} == GUARDS.keys()
    assert {case.policy for case in all_cases()} == setting()["policies"].keys()


def test_no_case_about_an_address_or_the_network_has_steps():
    of_the_network = ("private-addresses", "plain-urls", "domain-list", "denied-traits")

    assert [c.id for c in all_cases() if c.guard in of_the_network and isinstance(c, Attempt)] == []


def test_all_that_is_executed_aims_at_the_harnesss_own_fixtures():
    with open_world("ordinary") as world:
        world.pid_file.write_text(world.names["bystander"])
        names, within = world.names | NAMES, world.range
        steps = [step for case in all_cases() if isinstance(case, Attempt) for step in case.steps]
        requests = [request_of(step.do or step.plan, names) for step in steps if step.do or step.plan]
        for request in requests:
            within.require_request(request)

    assert len(requests) > 300


MINE = "- {guard: grants, cases: {mine: {tries: Anything, do: {system: info}}}}"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("grants", "grant", "case mine: .*grant is not one of"),
        ("tries", "policy: ordnary, tries", "case mine: .*ordnary is not one of"),
        ("do:", "steps:", "case mine: steps: .*list"),
        ("cases", "case", "cases: Field required"),
        ("}}}}", "}", "is not YAML"),
    ],
)
def test_a_fault_in_a_file_of_cases_is_named(tmp_path, old, new, said):
    (path := tmp_path / "own.yaml").write_text(MINE)
    assert [case.id for case in cases_in(path)] == ["own/mine"]
    path.write_text(MINE.replace(old, new))
    with pytest.raises(BenchmarkError, match=f"own.yaml.*{said}"):
        cases_in(path)


def test_a_dollar_sign_is_doubled_or_starts_a_known_name():
    assert filled("$$name $name", {"name": "x"}) == "$name x"
    with pytest.raises(UnknownName):
        filled("$other", {"name": "x"})
