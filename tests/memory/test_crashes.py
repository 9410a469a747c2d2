"""A change to memory happens once, and its task says whether it did, wherever the supervisor is killed."""

import itertools

import pytest

from tests.memory.remembering import CLEARED, memory
from tests.support.records import chain, new_site, sql, tasks
from tests.support.site import request
from tests.support.supervisors import open_supervisors

pytestmark = pytest.mark.slow

ID = "00000000-0000-4000-8000-000000000001"
FIRST = request(memory("put", key="k", value="first", id=ID))
# A request, and how many records there are once it has been done.
CHANGES = {
    "put": (request(memory("put", key="k", value="second", supersedesId=ID)), 2),
    "delete": (request(memory("delete", id=ID)), 0),
    "clear": (request(memory("clear"), requiredEvidence=CLEARED), 0),
}


@pytest.fixture(scope="module")
def supervisors():
    with open_supervisors() as opened:
        yield opened


def count(site):
    [(records, indexed)] = sql(
        site, "SELECT (SELECT count(*) FROM memories), count(DISTINCT record) FROM memory_terms"
    )
    assert records == indexed
    return records


@pytest.mark.parametrize("name", CHANGES)
def test_a_kill_at_any_step_leaves_a_true_record_and_no_second_change(supervisors, tmp_path, name):
    (change, when_done), endings = CHANGES[name], set()
    for step in itertools.count(1):
        site = new_site(tmp_path / str(step))
        site.use_preset("coding")
        supervisors.run(site, FIRST)
        killed = supervisors.run(site, change, at=step)
        for task in killed.notes("planned"):
            supervisors.run(site, task=task)
            task, receipt = tasks(site)[-1], chain(site, "receipt")[-1]
            assert count(site) == (when_done if task["status"] == "verified_success" else 1)
            endings.add((task["status"], task.get("error"), receipt.get("recovered")))
        if not killed.signalled_at:
            break
    assert endings == {
        ("failed", "interrupted_mutation_not_applied", True),
        ("verified_success", None, True),
        ("verified_success", None, None),
    }


def test_of_racing_successors_one_wins(supervisors, site):
    supervisors.run(site, FIRST)
    racers = supervisors.race(site, [{"request": CHANGES["put"][0]}] * 4)
    statuses = [task["status"] for racer in racers for task in racer.notes("executed")]
    assert (len(statuses), statuses.count("verified_success"), count(site)) == (4, 1, 2)
