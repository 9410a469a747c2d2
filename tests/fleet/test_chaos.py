"""Three hosts share a workspace and its runs, while they are killed and frozen and the database crashes."""

import random
import signal
import time
from collections import Counter

import pytest
import trio

from tests.support.fleet import printed, said
from tests.support.records import sql
from tests.support.site import file, http
from tests.support.workflows import client, op

RUNS = 200
# More of them than the grant allows, besides.
PAYERS, PAYMENTS = 30, 18
LEASE_SECONDS = 4
PATIENCE_SECONDS = 780
OPEN = "SELECT count(*) FROM workflow_runs WHERE status IN ('planned', 'running')"


async def plan_all(host, url):
    async with client(host) as agent:
        for number in range(RUNS):
            host.put(f"logs/{number}", "$")
            note = file("edit", f"logs/{number}", edits=[{"old": "$", "new": "x$"}])
            await agent.plan(
                op("a", http(f"{url}/run/{number}", "POST")), op("b", note, "a"), id=f"run-{number}"
            )
            if number % 5 == 0 and number < 5 * PAYERS:
                await agent.plan(op("pay", http(f"{url}/pay/{number}", "POST")), id=f"pay-{number}")


async def all_runs(host):
    async with client(host) as agent:
        return [await agent.status(run.to_json()) for run in await agent.workflows.latest(1000)]


@pytest.mark.slow
@pytest.mark.timeout(PATIENCE_SECONDS + 120)
def test_nothing_runs_twice_and_no_grant_is_overspent_whatever_happens_to_the_workers(fleet, target):
    posts = {"capability": "http.post", "effects": ["mutate"]}
    grants = [
        {"id": "pay", **posts, "target": "*/pay/*", "maxOperations": PAYMENTS},
        {"id": "run", **posts, "target": "*/run/*"},
        {"id": "edit", "capability": "file.edit", "effects": ["mutate"]},
    ]
    hosts = [fleet.host(name, "shared", "ci", capabilities=grants) for name in "abc"]
    trio.run(plan_all, hosts[0], target.url)

    def start(host):
        return fleet.start(host, "worker", "--runs", 2, lease_seconds=LEASE_SECONDS)

    workers, chance, deadline = list(map(start, hosts)), random.Random(1), time.monotonic() + PATIENCE_SECONDS
    # By the work that is left and not by the time, so that a slow machine sees as many of them.
    faults = chance.sample(["kill", "freeze", "pause"] * 5, 15)
    faults.insert(7, "crash")
    due = sorted(chance.sample(range(10, RUNS + PAYERS - 5), len(faults)))
    thaws = {}
    while (left := sql(hosts[0], OPEN)[0][0]) or thaws:
        assert time.monotonic() < deadline, [said(host) for host in hosts]
        assert [worker.poll() for worker in workers] == [None] * 3, [said(host) for host in hosts]
        for worker in [worker for worker, at in thaws.items() if at < time.monotonic()]:
            worker.send_signal(signal.SIGCONT)
            del thaws[worker]
        if due and left <= due[-1]:
            due.pop()
            fault, victim = faults.pop(), chance.randrange(3)
            if fault == "crash":
                with fleet.database.server.down(crash=True):
                    time.sleep(1)
            elif fault == "kill":
                thaws.pop(workers[victim], None)
                workers[victim].kill()
                workers[victim].wait()
                workers[victim] = start(hosts[victim])
            else:
                workers[victim].send_signal(signal.SIGSTOP)
                thaws[workers[victim]] = time.monotonic() + (LEASE_SECONDS + 2 if fault == "freeze" else 1)
        time.sleep(0.05)
    assert not faults
    for worker in workers:
        worker.kill()
        worker.wait()

    runs, counts = trio.run(all_runs, hosts[0]), target.counts()
    assert len(runs) == RUNS + PAYERS
    assert set(counts.values()) == {1}
    endings = Counter()
    for run in runs:
        kind, number = run["definitionId"].split("-")
        endings[kind, run["status"]] += 1
        log = (fleet.workspace / "logs" / number).read_text()
        if run["status"] == "verified_complete":
            assert counts[f"/{kind}/{number}"] == 1
            assert kind == "pay" or log == "x$"
        elif run["status"] == "recovery_required":
            assert run["error"] and any(node.get("advice") for node in run["nodes"].values())
            assert log in ("$", "x$")
        else:
            assert (kind, run["status"], run["error"]) == ("pay", "failed", "workflow_policy_blocked:pay"), (
                run
            )
            assert counts[f"/pay/{number}"] == 0
    paid = sum(path.startswith("/pay/") for path in counts)
    assert PAYMENTS - endings["pay", "recovery_required"] <= paid <= PAYMENTS
    assert endings["run", "verified_complete"] > RUNS / 2
    assert len(printed(hosts[1], "verify")["chains"]) == 3
    assert len(sql(hosts[0], "SELECT DISTINCT chain FROM chain_entries WHERE type = 'receipt'")) == 3
    assert not [host for host in hosts if "Traceback" in said(host)], [said(host) for host in hosts]
    print(dict(endings))
