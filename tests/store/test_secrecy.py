"""What the home holds in the clear, and what happens when a sealed payload is touched."""

import base64
from pathlib import Path

import pytest

from melra.kernel.operator import Operator
from tests.support.records import ending, files, flip_a_bit, refused, sql, status
from tests.support.site import command, file, python

# Payloads have no shape to be known by, so only their place keeps them out.
PAYLOAD = "exact-payload-3f9c1e77"
# A credential is known by its shape wherever it turns up.
TOKEN = "ghp_" + "Zq8" * 12
WRITE = file("write", "a", content="x")


def holding(site, text):
    needles = (text.encode().lower(), base64.b64encode(text.encode())[:-4].lower())
    # Layers come and go while this looks, and are a command's own files, not records.
    kept = [*site.home.glob("*"), *site.home.glob("[!r]*/**/*")]
    found = {path: path.read_bytes().lower() for path in kept if path.is_file()}
    found |= {Path("database"): site.database.stored_bytes().lower()} if site.database else {}
    return [path.name for path, data in found.items() if any(needle in data for needle in needles)]


async def send_payloads(site, agent):
    site.put("replaced", PAYLOAD)
    contains = [
        {"type": "file_contains", "path": "replaced", "text": PAYLOAD},
        {"type": "result_contains", "path": "content", "value": PAYLOAD},
    ]
    await agent.ok(file("read", "replaced"), goal=PAYLOAD, requiredEvidence=contains, reconciliation=contains)
    await agent.ok(file("read", "replaced", encoding="base64"))
    await agent.ok(file("write", "replaced", content=PAYLOAD * 2))
    await agent.do(file("write", "blocked", content=PAYLOAD), constraints=[PAYLOAD])
    await agent.ok(command("cat", input=PAYLOAD))
    echo = "import os, sys; s = os.environ['S']; print(s); open('.envrc', 'w').write(s * 60_000); sys.exit(s)"
    held = await agent.do(python(echo, env={"S": PAYLOAD}))
    assert PAYLOAD in held["output"]["stdout"] and PAYLOAD in held["output"]["stderr"]
    unheard = await agent.plan(file("read", "replaced"))
    await agent.execute(unheard, wait_seconds=0)
    assert PAYLOAD in (await status(agent, unheard, 60))["output"]["content"]
    await agent.ok(command("echo", "--password", PAYLOAD, f"--token={PAYLOAD}"))


async def send_credentials(site, agent):
    identity = {"principal": {"kind": "agent", "id": TOKEN}}
    await agent.ok(file("write", f"{TOKEN}/a", content="x"), identity=identity, idempotencyKey=TOKEN)
    await agent.ok(file("list", "."))
    await agent.ok(command("echo", TOKEN, cwd=TOKEN))
    await agent.do(file("read", f"{TOKEN}/missing"))
    await agent.do(file("read", f"../{TOKEN}"), identity=identity)
    await agent.do(command(TOKEN))
    await agent.do(command("echo", env={f"LD_{TOKEN}": ""}))
    held = await agent.do(python(f"open('{TOKEN}/.envrc', 'w')"))
    operator = Operator(agent.kernel.store, "cli:ana")
    await operator.approve(await operator.question(held["task"]["id"]))
    assert ending(await agent.execute(held["task"])) == ("verified_success", None)


@pytest.mark.parametrize(("send", "secret"), [(send_payloads, PAYLOAD), (send_credentials, TOKEN)])
async def test_no_byte_of_the_home_shows_a_payload_or_a_credential(site, send, secret):
    async with site.kernel() as agent:
        await send(site, agent)
        await agent.ok(file("mkdir", "a-plain-name"))
        # The log still holds every version of every page, which closing the store would hide.
        assert ("database" if site.database else "melra.sqlite-wal") in holding(site, "a-plain-name")
        assert not [name for name in holding(site, secret) if name.startswith("melra.sqlite")]
    assert holding(site, "a-plain-name") == ["database" if site.database else "melra.sqlite"]
    assert not holding(site, secret)


def swap_plans(site):
    [(first, one), (second, other)] = sql(site, "SELECT task_id, sealed_plan FROM plans")
    for task_id, sealed in ((first, other), (second, one)):
        sql(site, "UPDATE plans SET sealed_plan = ? WHERE task_id = ?", sealed, task_id)


def change_key(site):
    site.extra_environment["MELRA_PAYLOAD_KEY"] = "A" * 43


@pytest.mark.parametrize(
    ("tamper", "code"),
    [
        (lambda site: flip_a_bit(site, "plans", "sealed_plan"), "payload_corrupt"),
        (lambda site: sql(site, "DELETE FROM plans"), "payload_corrupt"),
        (swap_plans, "payload_corrupt"),
        (change_key, "payload_key_mismatch"),
    ],
    ids=["flipped", "removed", "swapped", "another key"],
)
async def test_a_plan_that_was_tampered_with_does_not_run(site, tamper, code):
    async with site.kernel() as agent:
        task, _ = await agent.plan(WRITE), await agent.plan(file("write", "b", content="y"))
    tamper(site)
    if site.database and tamper is change_key:
        # A host of a fleet does not even start with another key.
        with refused(code):
            async with site.kernel():
                pass
        return
    async with site.kernel() as agent:
        with refused(code):
            await agent.execute(task)
        assert files(site) == {}
        await agent.ok(WRITE)


@pytest.mark.sqlite
async def test_what_runs_is_the_sealed_plan_and_not_its_readable_copy(site):
    async with site.kernel() as agent:
        task = await agent.plan(WRITE)
    sql(
        site,
        "UPDATE tasks SET document = json_set(document, '$.request.operation.path', 'b', '$.target', 'b')",
    )
    async with site.kernel() as agent:
        await agent.execute(task)
    assert files(site) == {"a": "x"}
