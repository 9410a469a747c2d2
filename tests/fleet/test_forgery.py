"""What somebody who can write to the database, and has no host's keys, can and cannot do."""

import json
import shutil

import pytest

from melra.contract.times import span
from melra.kernel import admission
from melra.kernel.operator import Lasting, Operator
from melra.store.postgres.sharing import FleetSharing
from melra.store.sharing import Sharing
from tests.support.fleet import Fleet, complaint, printed
from tests.support.records import APPEND, ending, files, refused, sql, status, tasks
from tests.support.site import CALLER, file, http, python
from tests.support.workflows import INFO, client, node, op, statuses, write

WRITE = file("write", "a", content="x")
GATED = node("approval", "gate", forNodeId="a"), op("a", write("a"), "gate"), op("b", write("b"), "a")


def edit_task(host, task_id, **changes):
    [(text,)] = sql(host, "SELECT document FROM tasks WHERE id = ?", task_id)
    document = json.loads(text) | changes
    spelt = json.dumps(document, separators=(",", ":"))
    sql(host, "UPDATE tasks SET document = ?, status = ? WHERE id = ?", spelt, document["status"], task_id)


def copy_of(host, table):
    """Gives the way to put the table back as it is now."""
    sql(host, f"CREATE TABLE kept_{table} AS SELECT * FROM {table}")
    back = f"DELETE FROM {table}; INSERT INTO {table} OVERRIDING SYSTEM VALUE SELECT * FROM kept_{table}"
    return lambda: sql(host, back)


async def decide(agent, task, *, lasting=None, deny=False):
    operator = Operator(agent.kernel.store, "cli:ana")
    question = await operator.question(task["id"], to_deny=deny)
    await (operator.deny(question) if deny else operator.approve(question, lasting))


async def execute(agent, task):
    return (await agent.kernel.execute(task["id"], CALLER)).present()


@pytest.fixture(params=["guarded", "control"])
def is_guarded(request, monkeypatch):
    if request.param == "control":
        for name in ("vouched", "authentic"):
            monkeypatch.setattr(FleetSharing, name, getattr(Sharing, name))
        monkeypatch.setattr(FleetSharing, "mac", lambda *_: "any")
    return request.param == "guarded"


async def test_a_status_cannot_be_changed_to_pass_a_workflows_gate(fleet, is_guarded):
    host = fleet.host("a")
    async with client(host) as agent:
        run = await agent.go(await agent.plan(*GATED))
        edit_task(host, tasks(host)[0]["id"], status="planned")
        if is_guarded:
            with refused("store_corrupt"):
                await agent.go(run)
        else:
            await agent.go(run)
    assert sorted(files(host)) == ([] if is_guarded else ["a", "b"])


async def test_an_approver_cannot_be_written_into_a_receipt(fleet, is_guarded):
    host = fleet.host("a")
    async with host.kernel() as agent:
        held = (await agent.do(python("open('.envrc', 'w')")))["task"]
        names = ("approvalId", "taskId", "renderDigest", "approver", "decidedAt")
        edit_task(host, held["id"], approvedBy=dict.fromkeys(names, "the boss") | {"channel": "out_of_band"})
        if is_guarded:
            with refused("store_corrupt"):
                await agent.kernel.cancel(held["id"], CALLER)
        else:
            await agent.kernel.cancel(held["id"], CALLER)
    assert bool(sql(host, "SELECT 1 FROM chain_entries WHERE line LIKE '%the boss%'")) != is_guarded


async def test_a_task_cannot_be_moved_to_another_site(fleet, is_guarded):
    here, there = fleet.host("a", "here"), fleet.host("b", "there")
    async with here.kernel() as agent:
        task = await agent.plan(WRITE)
    edit_task(here, task["id"], site="there")
    async with there.kernel() as agent:
        if is_guarded:
            with refused("store_corrupt"):
                await execute(agent, task)
        else:
            await execute(agent, task)
    assert bool(files(there)) != is_guarded


async def test_another_task_cannot_stand_in_for_a_step(fleet, is_guarded):
    host = fleet.host("a")
    async with client(host) as agent:
        run = await agent.go(await agent.plan(*GATED))
        sql(host, "UPDATE workflow_steps SET task_id = ?", (await agent.direct.ok(INFO))["task"]["id"])
        if is_guarded:
            with refused("store_corrupt"):
                await agent.go(run)
        else:
            await agent.go(run)
    assert sorted(files(host)) == ([] if is_guarded else ["b"])


async def test_a_certificate_cannot_be_changed(fleet, is_guarded):
    host = fleet.host("a")
    async with host.kernel() as agent:
        task = (await agent.do(file("read", "missing")))["task"]
        sql(host, "UPDATE tasks SET certificate = replace(certificate, 'FAILED', 'VERIFIED_SUCCESS')")
        if is_guarded:
            with refused("store_corrupt"):
                await agent.kernel.receipts(CALLER, task["id"], None)
        else:
            found = await agent.kernel.receipts(CALLER, task["id"], None)
            assert found["certificate"]["result"] == "VERIFIED_SUCCESS"


@pytest.mark.parametrize("has_the_key", [False, True])
async def test_a_stranger_cannot_list_its_key_and_sign_an_approval(fleet, postgres, has_the_key):
    """With the payload key it is a host like any other, which is the control."""
    host = fleet.host("a", preset="careful")
    async with host.kernel() as agent:
        task = await agent.plan(WRITE)
    question = printed(host, "approve")["tasks"][0]
    shown = json.loads(host.cli("approve", task["id"]).stdout)
    # It makes a fleet of its own under the same id, signs there, and copies the rows over.
    (fleet.folder / "own").mkdir()
    own = Fleet(fleet.folder / "own", postgres.new_database())
    assert own.host("first").cli("key").returncode == 0
    sql(own, f"DELETE FROM hosts; UPDATE fleet SET id = (SELECT id FROM {fleet.database.schema}.fleet)")
    stranger = own.host("stranger")
    stranger.extra_environment |= {} if has_the_key else {"MELRA_PAYLOAD_KEY": "A" * 43}
    decision = {"taskId": task["id"], "decision": "approve", "approvalId": question["approval"]["approvalId"]}
    decision |= {"renderDigest": shown["renderDigest"], "channel": "out_of_band", "approver": "cli:boss"}
    async with stranger.kernel() as agent:
        fields = decision | {"decidedAt": task["createdAt"]}
        await agent.kernel.store.write(lambda records: records.chain.add("decision", "", "", fields))
    columns = "chain, sequence, type, workspace, owner, task_id, line"
    for table, names in (
        ("hosts", "id, sealed_keys"),
        ("chain_heads", "chain, signed_head"),
        ("chain_entries", columns),
    ):
        sql(host, f"INSERT INTO {table} ({names}) SELECT {names} FROM {own.database.schema}.{table}")
    own.database.drop()
    async with host.kernel() as agent:
        if has_the_key:
            await execute(agent, task)
        else:
            with refused("signature_key_unknown"):
                await execute(agent, task)
            assert "signature_key_unknown" in complaint(host, "verify")
    assert bool(files(host)) == has_the_key


async def test_a_receipt_that_was_changed_is_shown_to_nobody(fleet):
    host = fleet.host("a")
    async with host.kernel() as agent:
        done = await agent.do(file("read", "missing"))
        task_id, receipt_id = done["task"]["id"], done["receipt"]["receiptId"]
        assert (await agent.kernel.receipts(CALLER, None, receipt_id))["receipts"] == [done["receipt"]]
        sql(host, """UPDATE chain_entries SET line = replace(line, '"success":false', '"success":true')""")
        for ids in ((task_id, None), (None, receipt_id)):
            with refused("signature_invalid"):
                await agent.kernel.receipts(CALLER, *ids)
    for arguments in (["inspect", task_id], ["export", task_id], ["verify"]):
        assert "signature_invalid" in complaint(host, *arguments)


async def test_an_approval_is_not_used_twice_on_a_host_whatever_is_put_back(fleet, monkeypatch):
    host = fleet.host("a", preset="careful", allowedCommands=["python3"])
    async with host.kernel() as agent:
        task = await agent.plan(python(APPEND))
        await decide(agent, task)
        task_back, *rest_back = (copy_of(host, each) for each in ("tasks", "chain_entries", "chain_heads"))
        await execute(agent, task)
        (host.folder / "heads").write_text(host.cli("export", "--head").stdout)
        task_back()
        sql(host, "DELETE FROM change_sets; DELETE FROM change_chunks")
        spent, aside = host.home / "spent", host.folder / "spent"
        # The receipt alone stops it, as on another host of the site.
        spent.rename(aside)
        with refused("store_corrupt"):
            await execute(agent, task)
        aside.rename(spent)
        for put_back in rest_back:
            put_back()
        with refused("store_corrupt"):
            await execute(agent, task)
        # As if it were put back while two processes raced to start it.
        with monkeypatch.context() as patch:
            patch.setattr(admission, "is_spent", lambda *_: False)
            assert ending(await execute(agent, task)) == ("failed", "store_corrupt")
        assert files(host) == {"runs": "x"}
        # The control. A head that was kept elsewhere shows it.
        shutil.rmtree(spent)
        for put_back in (task_back, *rest_back):
            put_back()
        await execute(agent, task)
    assert files(host) == {"runs": "xx"}
    assert "chain_rolled_back" in complaint(host, "verify", "--head", host.folder / "heads")


async def test_a_caller_that_lost_a_race_is_not_told_of_tampering(fleet):
    host = fleet.host("a")
    async with host.kernel() as slow, host.kernel() as quick:
        task = await slow.plan(WRITE)
        await execute(quick, task)
        with refused("task_not_executable:verified_success"):
            await execute(slow, task)


@pytest.mark.parametrize("change", ["task_id = NULL", "type = 'policy'"])
async def test_verify_shows_a_denial_that_was_hidden(fleet, change):
    host = fleet.host("a", preset="careful")
    async with host.kernel() as agent:
        await decide(agent, await agent.plan(WRITE), deny=True)
    printed(host, "verify")
    sql(host, f"UPDATE chain_entries SET {change} WHERE type = 'decision'")
    assert "filed under another" in complaint(host, "verify")


@pytest.mark.parametrize("is_denied", [True, False])
async def test_a_yes_that_was_taken_back_does_not_return_with_the_task(fleet, is_denied):
    host = fleet.host("a", preset="careful")
    async with host.kernel() as agent:
        task = await agent.plan(WRITE)
        await decide(agent, task)
        put_back = copy_of(host, "tasks")
        if is_denied:
            await decide(agent, task, deny=True)
        put_back()
        if is_denied:
            with refused("approval_required"):
                await execute(agent, task)
        else:
            await execute(agent, task)
    assert bool(files(host)) != is_denied


async def test_a_held_set_does_not_land_by_looking_like_one_that_was_being_applied(fleet):
    host = fleet.host("a")
    async with host.kernel() as agent:
        task = await agent.plan(python("open('.envrc', 'w')"))
        await agent.execute(task, wait_seconds=0)
        [(running, revision)] = sql(host, "SELECT document, revision FROM tasks WHERE status = 'running'")
        assert ending(await status(agent, task, 60)) == ("awaiting_approval", None)
        sql(host, "UPDATE tasks SET document = ?, revision = ?, status = 'running'", running, revision)
        sql(host, "UPDATE change_sets SET state = 'applying'")
        assert ending(await status(agent, task, 60))[0] == "recovery_required"
    assert files(host) == {}


@pytest.mark.parametrize(
    ("change", "covers"),
    [
        ("uses = uses", "here"),
        ("uses = 0", None),
        ("workspace = replace(workspace, 'here:', 'there:')", None),
    ],
)
async def test_a_standing_approval_cannot_be_wound_back_or_moved(fleet, change, covers):
    hosts = {site: fleet.host(site, site, "careful") for site in ("here", "there")}
    async with hosts["here"].kernel() as agent:
        await decide(agent, await agent.plan(WRITE), lasting=Lasting(span("1h"), 5, None))
    sql(fleet, f"UPDATE standing_approvals SET {change}")
    for site, host in hosts.items():
        async with host.kernel() as agent:
            task = await agent.kernel.current((await agent.plan(WRITE))["id"], CALLER)
            assert await agent.kernel.needs_a_person(task) == (site != covers)


async def test_an_idempotency_key_cannot_be_moved_to_another_task(fleet):
    host = fleet.host("a")
    async with host.kernel() as agent:
        keyed, other = await agent.plan(WRITE, idempotencyKey="k"), (await agent.ok(INFO))["task"]
        assert (await agent.plan(WRITE, idempotencyKey="k"))["id"] == keyed["id"]
        [digests] = sql(
            host, "SELECT idempotency_digest, request_digest FROM tasks WHERE id = ?", keyed["id"]
        )
        sql(host, "UPDATE tasks SET idempotency_digest = NULL")
        sql(
            host,
            "UPDATE tasks SET idempotency_digest = ?, request_digest = ? WHERE id = ?",
            *digests,
            other["id"],
        )
        with refused("store_corrupt"):
            await agent.plan(WRITE, idempotencyKey="k")


@pytest.mark.parametrize("column", ["sealed_input", "sealed_state"])
async def test_an_answer_or_a_nodes_state_cannot_be_taken_from_another_run(fleet, column):
    host = fleet.host("a")
    nodes = node("human_input", "ask", prompt="May I?"), op("a", write("a"), "ask")
    async with client(host) as agent:
        answered, waiting = [await agent.go(await agent.plan(*nodes)) for _ in range(2)]
        assert statuses(await agent.go(answered, inputs={"ask": "yes"}))["a"] == "verified_complete"
    (host.workspace / "a").unlink()
    copied = f"(SELECT {column} FROM workflow_nodes WHERE run_id = ? AND id = 'ask')"
    sql(host, f"UPDATE workflow_nodes SET {column} = {copied} WHERE id = 'ask'", answered["id"])
    async with client(host) as agent:
        with refused("payload_corrupt"):
            await agent.go(waiting)
    assert files(host) == {}


async def test_a_memory_cannot_be_moved_to_another_site(fleet):
    here, there = fleet.host("a", "here"), fleet.host("b", "there")
    ask = {"kind": "memory", "action": "list", "scope": "user"}
    async with here.kernel() as agent:
        await agent.ok(ask | {"action": "put", "key": "k", "value": "v"})
        assert len((await agent.ok(ask))["output"]["memories"]) == 1
    async with there.kernel() as agent:
        assert (await agent.ok(ask))["output"]["memories"] == []
        sql(there, "UPDATE memory_shelves SET place = 'there:'")
        assert ending(await agent.do(ask)) == ("failed", "payload_corrupt")


async def test_no_row_raises_what_a_grant_allows(fleet, target):
    grant = {
        "id": "g",
        "capability": "*",
        "effects": ["mutate"],
        "provider": {"name": "bank", "dailyMax": 10},
    }
    host = fleet.host("a", preset="ci", capabilities=[grant])
    pay = http(f"{target.url}/pay", "POST", spend={"provider": "bank", "amount": 10, "currency": "USD"})
    async with host.kernel() as agent:
        await agent.ok(pay)
        sql(host, "INSERT INTO grant_uses SELECT 'x', '', '', 'g', -100, used_at FROM grant_uses")
        assert (await agent.plan(pay))["status"] == "policy_blocked"
        # This is what remains.
        sql(host, "DELETE FROM grant_uses")
        await agent.ok(pay)
