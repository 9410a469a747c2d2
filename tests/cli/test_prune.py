"""Pruning forgets old tasks, and leaves a chain in which any other removal still shows."""

import json
import os

import pytest
import trio

from melra.contract.times import moment, stamp
from tests.support.commands import error_code, printed
from tests.support.records import chain, files, sql, tasks
from tests.support.site import file, python
from tests.support.tmux import on_terminal

LIST = file("list", ".")


def do(site, *operations):
    """Returns their tasks, and a time after them."""

    async def run():
        async with site.kernel() as agent:
            done = [(await agent.do(operation))["task"] for operation in operations]
        await trio.sleep(0.002)
        return done, stamp()

    return trio.run(run)


def ids(site):
    return [task["id"] for task in tasks(site)]


@pytest.fixture
def pruned(site):
    _, cutoff = do(site, LIST, file("write", "a", content="x"), file("read", "../denied"))
    kept, _ = do(site, LIST, LIST)
    assert printed(site.cli("prune", "--before", cutoff)).items() >= {"tasks": 3, "entries": 4}.items()
    return kept


def test_the_store_and_its_export_still_verify_and_grow(site, pruned):
    assert (ids(site), files(site)) == ([task["id"] for task in pruned], {"a": "x"})
    assert sql(site, "SELECT (SELECT count(*) FROM plans), count(*) FROM change_chunks") == [(2, 0)]
    _, cutoff = do(site, LIST)
    for gone in (4, 9):
        exported = site.cli("export", "--all").stdout
        for report in (printed(site.cli("verify")), printed(site.cli("verify", "-", stdin=exported))):
            assert (report["complete"], report["chains"][0]["pruned"]) == (True, gone)
        printed(site.cli("prune", "--before", cutoff))


@pytest.mark.parametrize("sequence", [5, 6, 7])
def test_a_removal_beyond_the_checkpoint_is_caught(site, pruned, sequence):
    lines = site.cli("export", "--all").stdout.splitlines()
    cut = [
        line
        for line in lines
        if json.loads(line)["chain"]["sequence"] != sequence or "export" in json.loads(line)
    ]
    assert error_code(site.cli("verify", "-", stdin="\n".join(cut))) == "entry_missing"
    sql(site, "DELETE FROM tasks")
    sql(site, "DELETE FROM chain_entries WHERE sequence = ?", sequence)
    assert error_code(site.cli("verify")) == "entry_missing"


@pytest.mark.parametrize("padding", ["", " "], ids=["control", "respelt"])
def test_the_checkpoint_names_what_was_signed_however_its_row_is_spelt(site, padding):
    _, cutoff = do(site, LIST)
    do(site, LIST)
    sql(site, "UPDATE chain_entries SET line = line || ?", padding)
    assert printed(site.cli("prune", "--before", cutoff))["entries"] == 2
    assert printed(site.cli("verify"))["complete"]


def test_a_damaged_chain_gets_no_checkpoint(site):
    _, cutoff = do(site, LIST, LIST)
    sql(site, "DELETE FROM chain_entries WHERE sequence = 2")
    assert error_code(site.cli("prune", "--before", cutoff)) == "entry_missing"
    assert len(ids(site)) == 2


def test_what_is_not_settled_stays_with_the_chain_after_it(site):
    (_, held), _ = do(site, LIST, python("open('.envrc', 'w').write('x')"))
    printed(site.cli("approve", held["id"], "--yes"))
    [later], cutoff = do(site, LIST)
    assert printed(site.cli("prune", "--before", cutoff))["keptBy"] == held["id"]
    assert ids(site) == [held["id"], later["id"]]
    printed(site.cli("run", "--task", held["id"]))
    assert printed(site.cli("verify"))["complete"]


def test_a_pruned_task_still_counts_against_its_grant(site):
    site.set_policy(capabilities=[{"id": "g", "capability": "*", "effects": ["read"], "maxOperations": 1}])
    printed(site.cli("prune", "--before", do(site, LIST)[1]))
    assert do(site, LIST)[0][0]["policyDecision"]["reason"] == "capability_usage_exhausted:g"


def test_retention_a_dry_run_and_a_no_all_keep_recent_tasks(site):
    _, cutoff = do(site, LIST)
    assert printed(site.cli("prune"))["tasks"] == 0
    assert printed(site.cli("prune", "--before", cutoff, "--dry-run"))["tasks"] == 1
    assert error_code(site.cli("prune", "--before", "yesterday")) == "time_invalid"
    with on_terminal(site, "prune", "--before", cutoff) as terminal:
        terminal.wait_for("[y/N]")
        terminal.press("Enter")
        assert terminal.exit_code() == 1
    assert len(ids(site)) == 1


def test_the_space_is_given_back(site):
    site.put("large", os.urandom(8 << 20))
    _, cutoff = do(site, file("delete", "large"))
    assert printed(site.cli("prune", "--before", cutoff))["freedBytes"] > 8 << 20


def test_a_wiped_chain_keeps_the_tasks_that_show_it(site):
    _, cutoff = do(site, LIST)
    sql(site, "DELETE FROM chain_entries"), sql(site, "DELETE FROM chain_heads")
    assert error_code(site.cli("prune", "--before", cutoff)) == "entry_missing"
    assert error_code(site.cli("verify")) == "entry_missing"


async def test_a_running_job_and_an_open_challenge_stay(site):
    async with site.kernel() as agent:
        job = (await agent.ok(python("import signal; signal.pause()") | {"action": "start"}))["task"]
        waiting = await agent.plan(file("write", "a", content="x"))
        site.set_policy(approvalTtlMs=1)
        await agent.plan(file("write", "b", content="x"))
        found = printed(await trio.to_thread.run_sync(site.cli, "prune", "--before", "0s"))
        assert (found["keptBy"], ids(site)) == (job["id"], [job["id"], waiting["id"]])
        assert [receipt["taskId"] for receipt in chain(site, "receipt")] == [job["id"]]


def test_a_cutoff_in_the_future_is_refused(site):
    do(site, LIST)
    assert error_code(site.cli("prune", "--before", "2999-01-01")) == "time_invalid"
    assert len(ids(site)) == 1


def test_the_policy_that_kept_receipts_cite_is_carried_forward(site, pruned):
    [policy] = chain(site, "policy")
    assert {receipt["policyDigest"] for receipt in chain(site, "receipt")} == {policy["policyDigest"]}
    assert policy["firstRecordedAt"] < pruned[0]["createdAt"]
    _, cutoff = do(site, LIST)
    site.set_policy(version="later")
    do(site, LIST)
    printed(site.cli("prune", "--before", cutoff))
    assert [entry["policyVersion"] for entry in chain(site, "policy")] == ["later"]


def test_the_longest_retention_of_any_workspace_counts(site):
    site.extra_environment["MELRA_POLICY"] = ""
    do(site, LIST)
    own = site.folder / site.cli("policy", "init").stdout.strip()
    own.write_text('{"taskRetention": {"maxAgeDays": 400}}')
    assert moment("401d") < printed(site.cli("prune"))["before"] < moment("399d")
