"""Several hosts with one inbox, one set of limits and one audit trail."""

import json
import sqlite3
from contextlib import closing

import psutil
import pytest

from melra.store import sqlite
from melra.store.postgres import database
from melra.store.store import open_store
from tests.support.fleet import complaint, printed, said
from tests.support.pause import Pause
from tests.support.postgres import PASSWORD, SPELT_PASSWORD
from tests.support.records import files, refused, sql, tasks, until
from tests.support.site import CALLER, file, python, request
from tests.support.supervisors import open_supervisors
from tests.support.workflows import INFO, client, op, write

WRITE = file("write", "a", content="x")
LIST = request(file("list", "."))


async def test_an_operator_watches_and_approves_another_hosts_task_which_runs_only_there(fleet):
    builder, desk = fleet.host("builder", preset="careful"), fleet.host("desk")
    builder.put("a", "this file is the builder's\n")
    async with builder.kernel() as agent:
        fleet.start(desk, "watch")
        await until(lambda: "Watching" in said(desk))
        task = await agent.plan(WRITE, goal="holds a \0")
        await agent.plan(python("pass", "\\u0000"))
        await until(lambda: task["site"] in said(desk, "stdout"))
        assert printed(desk, "approve")["tasks"][0]["id"] == task["id"]
        assert printed(desk, "tasks", "--workspace", fleet.workspace) == {"tasks": []}
        assert task["id"] in str(printed(builder, "tasks", "--workspace", fleet.workspace))
        assert "diff" not in json.loads(desk.cli("approve", task["id"]).stdout)
        assert "diff" in json.loads(builder.cli("approve", task["id"]).stdout)
        printed(desk, "approve", task["id"], "--yes")
        assert "workspace_elsewhere" in complaint(desk, "run", "--task", task["id"])
        async with desk.kernel() as other:
            with refused("task_not_found"):
                await other.kernel.execute(task["id"], CALLER)
        done = (await agent.kernel.execute(task["id"], CALLER)).present()
    assert done["receipt"]["policyDecision"]["approval"]["channel"] == "out_of_band"
    assert "workspace_elsewhere" in complaint(desk, "undo", task["id"], "--yes")
    assert "+x" in desk.cli("diff", task["id"]).stdout
    assert files(builder) == {"a": "x"}
    assert printed(desk, "status")["tasks"]["verified_success"] == 1


async def test_the_same_path_at_another_site_has_its_own_runs_keys_and_orphans(fleet):
    here, there = fleet.host("a"), fleet.host("b")
    with open_supervisors() as supervisors:
        assert supervisors.run(here, request(WRITE), at="committed running applying").signalled_at
    sql(here, "UPDATE leases SET expires_at = '2000'")
    async with client(there) as elsewhere:
        assert (tasks(here)[0]["status"], files(here)) == ("running", {})
        async with client(here) as agent:
            assert files(here) == {"a": "x"}
            run = await agent.plan(op("a", write("b")))
            await elsewhere.plan(op("other", INFO))
            keyed = [await each.direct.plan(INFO, idempotencyKey="k") for each in (agent, elsewhere)]
        assert keyed[0]["id"] != keyed[1]["id"]
        with refused("workflow_not_found"):
            await elsewhere.go(run)
    assert "workspace_elsewhere" in complaint(there, "workflow", "advance", run["id"])
    assert printed(there, "worker", "--until-idle")["id"] != run["id"]
    assert printed(here, "worker", "--until-idle")["id"] == run["id"]
    assert len({each["site"] for each in printed(there, "workflow", "list")["workflows"]}) == 2


async def test_hosts_that_race_share_one_grant(fleet):
    grant = {"id": "g", "capability": "*", "effects": ["mutate"], "maxOperations": 2}
    hosts, planned = [fleet.host(name, capabilities=[grant]) for name in "abcd"], []
    for number, host in enumerate(hosts):
        async with host.kernel() as agent:
            planned.append(await agent.plan(file("write", str(number), content="x")))
    racers = [
        fleet.start(host, "run", "--task", task["id"]) for host, task in zip(hosts, planned, strict=True)
    ]
    assert sorted(racer.wait(120) for racer in racers) == [0, 0, 4, 4]
    assert len(files(hosts[0])) == 2


def test_each_host_signs_its_own_chain_and_all_verify_across_a_rotation(fleet):
    one, two = fleet.host("a"), fleet.host("b")
    done = [printed(host, "run", stdin=LIST) for host in (one, two)]
    assert (
        len({(each["receipt"]["chain"]["id"], each["receipt"]["signature"]["keyId"]) for each in done}) == 2
    )
    heads, export, keys = (fleet.folder / name for name in ("heads", "export", "keys"))
    heads.write_text(one.cli("export", "--head").stdout)
    assert one.cli("key", "--rotate").returncode == 0
    printed(one, "run", stdin=LIST)
    assert printed(two, "verify", "--head", heads)["keptHeads"] == 2
    keys.write_text(two.cli("key").stdout)
    assert (keys.read_text().count("BEGIN"), keys.read_text().count("was retired")) == (3, 1)
    auditor = fleet.host("auditor")
    auditor.database = None
    for chosen, chains in (("--all", 2), (done[0]["task"]["id"], 1)):
        export.write_text(two.cli("export", chosen).stdout)
        assert len(printed(auditor, "verify", export, "--key", keys)["chains"]) == chains
    [own_key] = (two.home / "keys" / "public").iterdir()
    assert "signature_key_unknown" in complaint(two, "verify", "--key", own_key)


def test_a_task_that_another_host_resolved_exports_with_both_chains(fleet):
    one, two = fleet.host("a"), fleet.host("b")
    with open_supervisors() as supervisors:
        supervisors.run(one, request(python("pass")), at="received result", unsafe_local=True)
        supervisors.run(one)
    [task] = tasks(one)
    printed(two, "resolve", task["id"], "--applied")
    (export := fleet.folder / "export").write_text(one.cli("export", task["id"]).stdout)
    assert len(printed(one, "verify", export)["chains"]) == 2


def test_each_host_prunes_its_own_and_the_fleet_still_verifies(fleet):
    hosts = [fleet.host(name, preset="careful") for name in "ab"]
    planned = [json.loads(host.cli("run", stdin=request(WRITE)).stdout)["task"]["id"] for host in hosts]
    for host, task_id in zip(reversed(hosts), planned, strict=True):
        printed(host, "approve", task_id, "--yes")
    for host, task_id in zip(hosts, planned, strict=True):
        printed(host, "run", "--task", task_id)
    for host, left in zip(hosts, (planned[1:], []), strict=True):
        assert printed(host, "prune", "--before", "0s")["tasks"] == 1
        assert [task["id"] for task in tasks(host)] == left
        printed(host, "verify")


def test_the_doctor_and_a_backup_say_what_they_cover(fleet):
    host = fleet.host("a")
    printed(host, "run", stdin=LIST)
    checks = {check["name"]: check["status"] for check in json.loads(host.cli("doctor").stdout)["checks"]}
    assert (checks["store"], checks["keys"]) == ("pass", "pass")
    assert len(sql(host, "SELECT id FROM hosts")) == 1
    done = host.cli("backup", fleet.folder / "backup")
    assert "pg_dump" in done.stderr
    assert {"fleet.json", "keys/signing.pem"} <= set(json.loads(done.stdout)["files"])
    host.home = fleet.folder / "backup"
    printed(host, "verify")


async def test_the_password_is_in_no_file_record_or_child(fleet):
    host, pause = fleet.host("a", notifyCommand=["/bin/sh", "-c", f"env > {fleet.folder}/told"]), Pause()
    host.extra_environment["PGPASSWORD"] = PASSWORD
    seen = []
    for flags in ([], ["--unsafe-local"]):
        (host.folder / "request.json").write_text(json.dumps(request(pause.operation)))
        supervisor = psutil.Process(
            fleet.start(host, *flags, "run", "--request", host.folder / "request.json").pid
        )
        pause.reached()
        assert PASSWORD in str(supervisor.environ())
        for child in supervisor.children(recursive=True):
            try:
                seen += [str(child.cmdline()), str(child.environ())]
            except (psutil.AccessDenied, psutil.NoSuchProcess):
                continue
        pause.release()
        assert fleet.processes[-1].wait(120) == 0
    async with host.kernel() as agent:
        await agent.do(python("open('.envrc', 'w')"))
        await until(lambda: (fleet.folder / "told").exists() and (fleet.folder / "told").read_text())
    seen += [host.cli(each).stdout for each in ("status", "doctor")]
    seen += [path.read_text(errors="replace") for path in fleet.folder.rglob("*") if path.is_file()]
    seen.append(fleet.database.stored_bytes().decode(errors="replace"))
    assert not [text for text in seen if PASSWORD in text or SPELT_PASSWORD in text]
    refusal = complaint(host, "jail", "--env", "MELRA_DATABASE_URL", "--", "true")
    assert "jail_variable_is_secret" in refusal


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("postgresql://melra:hunter2x@127.0.0.1:PORT/postgres", "store_unreachable"),
        ("postgresql://melra@127.0.0.1:PORT/postgres?password=hunter2x", "store_unreachable"),
        ("postgresql://melra:a@hunter2x@127.0.0.1:PORT/postgres", "store_url_invalid"),
        ("postgresql://melra:1/hunter2x@127.0.0.1:PORT/postgres", "store_url_invalid"),
        ("postgresql://melra:%zzhunter2x@127.0.0.1:PORT/postgres", "store_url_invalid"),
        ("postgresql://melra@127.0.0.1:PORT/postgres?pasword=hunter2x", "store_url_invalid"),
        ("host=127.0.0.1 port=PORT password=hunter2x", "store_url_invalid"),
        ("mysql://melra:hunter2x@127.0.0.1:PORT/melra", "store_url_invalid"),
    ],
)
async def test_a_bad_url_is_refused_without_its_password(fleet, url, code):
    host = fleet.host("a")
    host.extra_environment["MELRA_DATABASE_URL"] = url.replace("PORT", str(fleet.database.server.port))
    with refused(code) as caught:
        async with host.kernel():
            pass
    assert "hunter2x" not in str(caught.value)
    assert not host.home.exists()


def test_a_home_that_has_joined_never_starts_a_second_store(fleet, postgres):
    host = fleet.host("a")
    printed(host, "run", stdin=LIST)
    host.database = None
    assert "~/.pgpass" in complaint(host, "run", stdin=LIST)
    (host.user_home / ".pgpass").touch(0o600)
    (host.user_home / ".pgpass").write_text(f"*:*:*:melra:{PASSWORD}\n")
    assert printed(host, "run", stdin=LIST)["receipt"]["chain"]["sequence"] == 3
    assert not (host.home / "melra.sqlite").exists()
    host.database = postgres.new_database()
    assert "store_other_fleet" in complaint(host, "run", stdin=LIST)
    assert host.database.tables() == []


@pytest.mark.parametrize(
    ("variable", "value", "code"),
    [("MELRA_SITE", "another", "store_other_site"), ("MELRA_SITE", "a:b", "setting_invalid:MELRA_SITE")],
)
async def test_a_site_is_a_plain_name_and_stays(fleet, variable, value, code):
    host = fleet.host("a", "first")
    async with host.kernel():
        host.extra_environment[variable] = value
    with refused(code):
        async with host.kernel():
            pass


def test_a_missing_driver_is_refused_with_the_command_that_installs_it(fleet):
    host = fleet.host("a")
    gone = "sys.modules['psycopg'] = None\n"
    gone += "for name in [each for each in sys.modules if '.postgres' in each]: del sys.modules[name]"
    assert fleet.start(host, "tasks", prelude=gone).wait(120) == 1
    assert "store_driver_missing" in said(host) and "pip install" in said(host)
    host.database = None
    assert fleet.start(host, "key", prelude=gone).wait(120) == 0


async def test_another_programs_database_and_a_newer_format_are_refused_untouched(fleet, monkeypatch):
    host = fleet.host("a")
    sql(host, "CREATE TABLE theirs (id int)")
    assert "store_foreign" in complaint(host, "key")
    assert fleet.database.tables() == ["theirs"]
    sql(host, "DROP TABLE theirs")
    async with host.kernel() as agent:
        await agent.ok(INFO)
        scripts = [*database.migrations(), "CREATE TABLE later (id int);"]
        monkeypatch.setattr(database, "migrations", lambda: scripts)
        async with open_store(host.home, host.environment, create=False):
            assert "later" in fleet.database.tables()
        with refused("store_too_new"):
            await agent.plan(INFO)
    assert "store_too_new" in complaint(host, "tasks")


async def test_every_table_and_column_of_sqlites_has_its_counterpart(fleet):
    host = fleet.host("a")
    async with open_store(host.home, host.environment, create=True):
        pass
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript("\n".join(sqlite.migrations()))
        own = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c"
        wanted = set(connection.execute(f"{own} WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite_%'"))
    there = (
        "SELECT table_name::text, column_name::text FROM information_schema.columns WHERE table_schema = ?"
    )
    assert len(wanted) > 100
    assert not wanted - set(sql(host, there, fleet.database.schema))


async def test_an_effect_takes_few_round_trips(fleet, relay):
    host = fleet.host("a")
    host.extra_environment["MELRA_DATABASE_URL"] = relay.url
    async with host.kernel() as agent:
        counts = []
        for _ in range(10):
            before = relay.round_trips
            await agent.ok(INFO)
            counts.append(relay.round_trips - before)
    assert min(counts) <= 8
