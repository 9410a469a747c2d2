"""A new signing key: what was signed before still verifies, and the old key signs nothing more."""

import itertools
import json
import re
import shutil
import subprocess
import sys

import pytest
import trio

from melra.receipts.chain import Head, append, head_before
from melra.receipts.checking import export_head
from melra.store.keys import open_keys
from melra.store.rotation import keys_held
from tests.support.commands import error_code, printed
from tests.support.records import chain, files, new_site, refused, sql
from tests.support.site import CALLER, file, request

LIST = request(file("list", "."))
# Dies, as from a power cut, at the Nth step that makes something durable or visible.
CRASHING = """
import os, sys
from melra.cli.main import main
left = int(sys.argv.pop(1))
def counted(step):
    def run(*arguments):
        global left
        if not (left := left - 1):
            os._exit(9)
        return step(*arguments)
    return run
os.fsync, os.replace = counted(os.fsync), counted(os.replace)
main()
"""


def signer(site):
    return open_keys(site.home, {}, create=False).signer


def rotate(site):
    done = site.cli("key", "--rotate")
    assert done.returncode == 0, done.stderr
    return done.stdout


def private_keys(site):
    found = (path for path in site.home.rglob("*") if path.is_file())
    return {path.name: content for path in found if b"PRIVATE KEY" in (content := path.read_bytes())}


def stored_head(site):
    [(line,)] = sql(site, "SELECT line FROM chain_entries ORDER BY sequence DESC LIMIT 1")
    return head_before(json.loads(line), "").advance(line.encode())


def forge_in_store(site, key):
    forged = append(stored_head(site), {"type": "denial", "workspace": "", "owner": "local"}, key)
    sql(
        site,
        "INSERT INTO chain_entries (chain, sequence, type, workspace, owner, line)"
        " VALUES (?, ?, 'denial', '', 'local', ?)",
        *(forged.head.chain_id, forged.head.sequence, forged.line),
    )
    sql(site, "UPDATE chain_heads SET signed_head = ?", forged.signed_head)


@pytest.fixture
def used(site):
    printed(site.cli("run", stdin=LIST))
    return site


def test_old_receipts_and_exports_verify_and_the_old_private_key_is_gone(used):
    first_key, old_private = used.cli("key").stdout, private_keys(used)["signing.pem"]
    task = printed(used.cli("run", stdin=LIST))["task"]["id"]
    exports = [used.cli("export", "--all").stdout, used.cli("export", task).stdout]
    signers = [signer(used).key_id]
    for _ in range(2):
        bundle = rotate(used)
        signers.append(signer(used).key_id)
        assert printed(used.cli("run", stdin=LIST))["receipt"]["signature"]["keyId"] == signers[-1]
    exports += [used.cli("export", "--all").stdout, used.cli("export", task).stdout]

    assert (list(private_keys(used)), old_private in private_keys(used).values()) == (["signing.pem"], False)
    assert bundle == used.cli("key").stdout
    assert bundle.startswith(signer(used).public_pem)
    handed = [(each["signature"]["keyId"], each["successor"]["keyId"]) for each in chain(used, "rotation")]
    assert handed == list(itertools.pairwise(signers))
    assert printed(used.cli("verify"))["keyIds"] == sorted(signers)
    (path := used.folder / "keys.pem").write_bytes(bundle.replace("\n", "\r\n").encode("utf-16"))
    shutil.rmtree(used.home)
    for exported in exports:
        assert printed(used.cli("verify", "-", "--key", path, stdin=exported))["verified"]
    path.write_text(first_key)
    assert error_code(used.cli("verify", "-", "--key", path, stdin=exports[2])) == "signature_key_unknown"


async def test_a_running_supervisor_follows_and_takes_decisions_signed_by_either_key(site):
    async with site.kernel() as agent:
        early, late = [await agent.plan(file("write", name, content="x")) for name in ("early", "late")]
        printed(site.cli("approve", early["id"], "--yes"))
        old = signer(site).key_id
        rotate(site)
        printed(site.cli("approve", late["id"], "--yes"))
        for task in (late, early):
            done = (await agent.kernel.execute(task["id"], CALLER, None)).present()
            assert done["receipt"]["signature"]["keyId"] == signer(site).key_id != old
    assert files(site) == {"early": "x", "late": "x"}
    assert len({each["signature"]["keyId"] for each in chain(site, "decision")}) == 2


async def test_rotating_under_load_loses_nothing(site):
    async with site.kernel() as agent, trio.open_nursery() as nursery:

        async def rotate_thrice():
            for _ in range(3):
                await trio.to_thread.run_sync(rotate, site)

        nursery.start_soon(rotate_thrice)
        done = 0
        while nursery.child_tasks:
            await agent.ok(file("list", "."))
            done += 1
    assert (len(chain(site, "receipt")), len(chain(site, "rotation"))) == (done, 3)


def test_a_retired_key_cannot_add_to_the_store(used):
    old = signer(used)
    forge_in_store(used, old)
    assert printed(used.cli("verify"))["counts"]["denial"] == 1
    bundle = rotate(used)
    forge_in_store(used, old)
    assert error_code(used.cli("verify")) == "signature_key_retired"
    assert error_code(used.cli("run", stdin=LIST)) == "signature_key_retired"
    # The chain says so itself, to one who has only the bare keys.
    (bare := used.folder / "bare.pem").write_text(re.sub("Key .*\n", "", bundle))
    assert error_code(used.cli("verify", "--key", bare)) == "signature_key_retired"


def test_a_retired_key_cannot_sign_where_the_rotation_is_left_out(used):
    old, before = signer(used), used.cli("key").stdout
    after = rotate(used)
    end = stored_head(used)
    body = {"type": "receipt", "workspace": "", "owner": "local"}
    later, elsewhere = append(end, body, old), append(Head.start("another"), body, old)
    selected = json.dumps(export_head(later.head, [], {"owner": "nobody"}, old))
    for forged in (later.line, elsewhere.line, selected):
        assert printed(used.cli("verify", "-", "--partial", f"--key={before}", stdin=forged))["verified"]
        refusal = used.cli("verify", "-", "--partial", f"--key={after}", stdin=forged)
        assert error_code(refusal) == "signature_key_retired"


async def test_a_store_from_before_the_rotation_is_refused(used):
    database = (used.home / "melra.sqlite").read_bytes()
    rotate(used)
    (used.home / "melra.sqlite").write_bytes(database)
    assert error_code(used.cli("verify")) == "signature_key_retired"
    with refused("signature_key_retired"):
        async with used.kernel() as agent:
            await agent.ok(file("list", "."))


def test_a_rotated_store_can_be_pruned(used):
    rotate(used)
    assert printed(used.cli("prune", "--before", "0s"))["entries"] == 3
    assert printed(used.cli("verify"))["keyIds"] == [signer(used).key_id]


def test_rotation_refuses_a_damaged_store_a_backup_under_way_and_no_store(used):
    old = signer(used).key_id
    with keys_held(used.home, to_change=False):
        assert error_code(used.cli("key", "--rotate")) == "keys_busy"
    sql(used, "DELETE FROM chain_entries WHERE sequence = 1")
    assert error_code(used.cli("key", "--rotate")) == "entry_missing"
    assert signer(used).key_id == old
    assert error_code(new_site(used.folder / "new").cli("key", "--rotate")) == "store_not_found"


@pytest.mark.slow
def test_a_crash_at_any_step_leaves_one_key_or_the_other(used):
    outcomes = set()
    for step in itertools.count(1):
        old, rotations = signer(used).key_id, len(chain(used, "rotation"))
        argv = [sys.executable, "-c", CRASHING, str(step), "key", "--rotate"]
        code = subprocess.run(argv, env=used.environment, capture_output=True).returncode
        assert code in (0, 9)
        assert printed(used.cli("verify"))["complete"]
        changed = signer(used).key_id != old
        assert len(chain(used, "rotation")) == rotations + changed
        outcomes.add((code, changed))
        if code == 0:
            break
    assert outcomes == {(9, False), (9, True), (0, True)}
    assert list(private_keys(used)) == ["signing.pem"]
    assert used.cli("key").stdout.count("BEGIN") == len(chain(used, "rotation")) + 1
