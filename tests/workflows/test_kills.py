"""Real supervisors, killed and raced while they advance a run."""

import itertools
import signal

import pytest
import trio

from melra.kernel.operator import Operator
from melra.store.store import open_store
from tests.support.records import chain, new_site, sql, tasks
from tests.support.site import file, request, sh
from tests.support.supervisors import wait_until
from tests.support.workflows import INFO, log, logged, node, op, statuses, undo

pytestmark = pytest.mark.slow

# It writes as it runs, so a second run would show even if the first was cut off.
DEPLOY = sh("printf x >> out/runs", writes=["out"])
ALL_NINE = [
    node("human_input", "ask", prompt="Which?"),
    op("read", file("read", "word")),
    node("approval", "gate", "ask", forNodeId="first"),
    op("first", log("{{output:ask:value}}"), "gate"),
    undo("unfirst", "first", log("undone")),
    node(
        "condition",
        "choose",
        "first",
        sourceNodeId="read",
        predicate={"type": "result_equals", "path": "content", "value": "chosen"},
        whenTrue=[request(log("{{output:read:content}}"))],
    ),
    node("parallel", "both", "choose", branches=[[request(log("left"))], [request(INFO)]]),
    node("bounded_loop", "again", "both", body=[request(log("round"))], maxIterations=2),
    node("delegation", "hand", "again", assignee="ana", goal="Look"),
    node("checkpoint", "save", "hand"),
    op("deploy", DEPLOY, "save"),
    op("doom", INFO, "deploy", requiredEvidence=[{"type": "file_exists", "path": "never"}]),
]
PLAY = {"nodes": ALL_NINE, "inputs": {"ask": "answer", "hand": "done"}}
# After each commit, and while a command runs or a change set lands.
DURABLE_STEPS = ["committed", "sent run", "sent apply"]
# One begins with the run, and with each of its steps. Killing once in each saves a run for every kill.
STAGE = "SELECT (SELECT count(*) FROM workflow_runs), count(*) FROM workflow_steps WHERE attempt = 1"
ENDINGS = {"first": "compensated", "unfirst": "compensated", "doom": "failed"}


def prepared(site):
    site.use_preset("coding")
    site.put("log", "$")
    site.put("word", "chosen")
    site.put("out/runs")
    return site


def resolve(site, task_id):
    async def record():
        async with open_store(site.home, site.environment, create=False) as store:
            await Operator(store, "cli:olga").resolve(task_id, applied=True)

    trio.run(record)


def played(supervisors, site, workflow):
    done = supervisors.run(site, workflow=workflow)
    assert not done.notes("refused")
    return done.notes("run")[0]


def run_with_kills(supervisors, site, offset):
    """Each supervisor goes on where the last was killed, and is killed so far into the next stage."""
    kills, deploys = 0, site.workspace / "out/runs"
    while True:
        last = supervisors.run(site, workflow=PLAY, at=offset, only=DURABLE_STEPS, stage=STAGE)
        assert not last.notes("refused")
        wait_until(lambda: not supervisors.living())
        if last.signalled_at:
            kills += 1
        elif (run := last.notes("run")[0])["status"] == "recovery_required":
            # The operator looks, and does by hand what did not happen.
            deploys.write_text(deploys.read_text() or "x")
            resolve(site, run["nodes"]["deploy"]["taskIds"][-1])
        else:
            return run, kills, last


# On PostgreSQL, tests/fleet loses each commit in turn and kills workers at random.
@pytest.mark.sqlite
def test_a_kill_at_every_durable_step_runs_no_mutation_twice(supervisors, tmp_path):
    """Each `play` also checks, before it goes on and at its end, that the events add up to the stored run."""
    errors, resolutions, all_kills = set(), 0, 0
    for offset in itertools.count(1):
        site = prepared(new_site(tmp_path / str(offset)))
        run, kills, last = run_with_kills(supervisors, site, offset)

        assert logged(site) == ["answer", "chosen", "left", "round", "round", "undone"], (offset, run)
        assert (site.workspace / "out/runs").read_text() == "x", offset
        assert (run["status"], run["error"]) == ("failed", "workflow_task_partial:doom"), offset
        assert statuses(run) == dict.fromkeys(run["nodes"], "verified_complete") | ENDINGS, offset
        known = {task_id for state in run["nodes"].values() for task_id in state["taskIds"]}
        assert known == {task["id"] for task in tasks(site)}, offset
        assert not sql(site, "SELECT * FROM leases"), offset
        errors |= {task.get("error") for task in tasks(site)}
        resolutions += len(chain(site, "decision"))
        all_kills += kills
        if not kills:
            break
    # The last supervisor was left alone. Two of its commits came before the run: the tables, and its start.
    assert all_kills >= len(last.notes("committed")) - 2 > 50
    assert resolutions
    assert "interrupted_mutation_not_applied" in errors


def test_processes_that_advance_one_run_at_once_do_each_step_once(supervisors, site):
    words = [f"w{number}" for number in range(12)]
    nodes = [op(word, log(word), *words[:number][-1:]) for number, word in enumerate(words)]
    played(supervisors, site, {"nodes": nodes, "advances": 0})
    racers = supervisors.race(site, [{"workflow": {"nodes": nodes}}] * 3)
    assert logged(site) == words
    assert len(tasks(site)) == len(words)
    assert {run["status"] for racer in racers for run in racer.notes("run")} == {"verified_complete"}
    assert {each["code"] for racer in racers for each in racer.notes("refused")} <= {"workflow_lease_held"}


def test_a_live_holder_keeps_the_lease_past_its_expiry_and_a_dead_one_loses_it_at_once(supervisors, site):
    workflow = {"nodes": [op("a", log("a")), op("b", log("b"), "a")]}
    holder = supervisors.stop_at("committed verified_success applied", site, workflow=workflow)
    sql(site, "UPDATE leases SET expires_at = '2000'")
    [refusal] = supervisors.run(site, workflow=workflow).notes("refused")
    assert refusal["code"] == "workflow_lease_held"

    sql(site, "UPDATE leases SET expires_at = '2999'")
    holder.send(signal.SIGKILL).ended()
    assert played(supervisors, site, workflow)["status"] == "verified_complete"
    assert logged(site) == ["a", "b"]


def test_a_holder_that_was_taken_for_dead_can_write_nothing(supervisors, site):
    workflow = {"nodes": [op("a", INFO), op("b", log("b"), "a")]}
    stalled = supervisors.stop_at("committed verified_success", site, workflow=workflow)
    sql(site, "UPDATE leases SET host = 'out of sight', expires_at = '2000'")
    run = played(supervisors, site, workflow)

    [refusal] = stalled.send(signal.SIGCONT).ended().notes("refused")
    assert refusal["code"] == "lease_lost"
    assert played(supervisors, site, workflow) == run
    assert logged(site) == ["b"]
