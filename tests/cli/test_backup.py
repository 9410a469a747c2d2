"""A backup is a home that works, and a head kept elsewhere shows that one was put back."""

import os
import shutil
import stat

import pytest
import trio

from melra.store.home import workspace_folder
from tests.support.commands import approved, error_code, printed, waiting
from tests.support.records import files, sql
from tests.support.site import file, request

LIST = request(file("list", "."))


def restore(site, backup):
    shutil.rmtree(site.home)
    shutil.copytree(backup, site.home)


@pytest.fixture
def used(site):
    printed(site.cli("run", stdin=LIST))
    return site


def test_a_restored_home_has_its_pending_tasks_its_undo_and_its_receipts(site):
    site.put("a", "old")
    done = approved(site, file("write", "a", content="new"))
    printed(site.cli("run", "--task", done))
    site.cli("key", "--rotate").check_returncode()
    pending, keys = waiting(site, file("write", "b", content="x")), site.cli("key").stdout
    printed(site.cli("backup", site.folder / "copy"))
    restore(site, site.folder / "copy")

    printed(site.cli("approve", pending, "--yes"))
    printed(site.cli("run", "--task", pending))
    assert files(site) == {"a": "new", "b": "x"}
    printed(site.cli("undo", done, "--yes"))
    assert files(site) == {"a": "old", "b": "x"}
    assert printed(site.cli("verify", f"--key={keys}"))["counts"]["receipt"] == 3


def test_it_holds_what_cannot_be_made_again_and_is_private(used):
    own = workspace_folder(used.home, used.workspace).relative_to(used.home)
    kept = ["policy.json", "oauth.json", f"{own}/policy.json", f"{own}/hosts.json"]
    for name in (*kept, f"{own}/caches/pip/a.json", "run/layer/a.json", "jail/home/a.json"):
        (used.home / name).parent.mkdir(parents=True, exist_ok=True)
        (used.home / name).write_text("{}")
    mask = os.umask(0)
    try:
        listed = printed(used.cli("backup", copy := used.folder / "copy"))["files"]
    finally:
        os.umask(mask)
    [public] = (path.relative_to(used.home) for path in used.home.glob("keys/public/*"))
    keys = ["payload.key", "keys/host-id", "keys/signing.pem", str(public)]
    assert listed == sorted([*kept, *keys, "melra.sqlite", "named-policy.json"])
    assert listed == sorted(str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file())
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (copy, *copy.rglob("*"))}
    assert modes == {(True, 0o700), (False, 0o600)}


async def test_backups_under_load_are_whole(site):
    copies = [site.folder / f"copy{number}" for number in range(3)]
    async with site.kernel() as agent, trio.open_nursery() as nursery:
        await agent.ok(file("list", "."))
        nursery.start_soon(trio.to_thread.run_sync, lambda: [printed(site.cli("backup", c)) for c in copies])
        while nursery.child_tasks:
            await agent.ok(file("list", "."))
    receipts = []
    for site.home in copies:
        receipts.append(printed(site.cli("verify"))["counts"]["receipt"])
    assert 0 < receipts[0] < receipts[1] < receipts[2]


def test_it_overwrites_nothing_and_stays_out_of_every_workspace(used):
    (used.folder / "empty").mkdir()
    (used.folder / "dangling").symlink_to("nowhere")
    (used.folder / "link").symlink_to(used.workspace)
    before = sorted(used.folder.iterdir())
    for name, code in {
        "empty": "backup_exists",
        "dangling": "backup_exists",
        "policy.json": "backup_exists",
        "workspace/copy": "backup_in_workspace",
        "link/copy": "backup_in_workspace",
        "missing/copy": "backup_failed",
    }.items():
        assert error_code(used.cli("backup", used.folder / name)) == code, name
    # One is known from the store, and the other is new.
    used.extra_environment["MELRA_WORKSPACE"] = str(used.folder / "empty")
    for name in ("workspace/copy", "empty/copy"):
        assert error_code(used.cli("backup", used.folder / name)) == "backup_in_workspace"
    assert (sorted(used.folder.iterdir()), files(used)) == (before, {})


def test_a_damaged_database_is_not_passed_off_as_a_backup(used):
    [(page,)] = sql(used, "SELECT rootpage FROM sqlite_schema WHERE name = 'plans'")
    [(size,)] = sql(used, "PRAGMA page_size")
    with (used.home / "melra.sqlite").open("r+b") as database:
        database.seek((page - 1) * size)
        database.write(b"\xff" * 64)
    assert error_code(used.cli("backup", used.folder / "copy")) == "store_corrupt"
    assert not [path for path in used.folder.iterdir() if "backup" in path.name or path.name == "copy"]


def test_a_kept_head_shows_a_rollback_however_the_store_then_grows(used):
    heads = used.cli("export", "--head").stdout
    printed(used.cli("backup", used.folder / "copy"))
    printed(used.cli("run", stdin=LIST))
    heads += used.cli("export", "--head").stdout
    assert len(heads.splitlines()) == 2
    printed(used.cli("run", stdin=LIST))
    assert printed(used.cli("verify", "--head", "-", stdin=heads))["keptHeads"] == 2

    restore(used, used.folder / "copy")
    for _ in range(3):
        assert printed(used.cli("verify"))["complete"]
        assert error_code(used.cli("verify", "--head", "-", stdin=heads)) == "chain_rolled_back"
        printed(used.cli("run", stdin=LIST))
    for path in used.home.glob("melra.sqlite*"):
        path.write_bytes(b"")
    assert error_code(used.cli("verify", "--head", "-", stdin=heads)) == "chain_rolled_back"


def test_kept_heads_outlast_a_rotation_and_pruning_or_say_that_they_prove_nothing(used):
    old = used.cli("export", "--all").stdout
    used.cli("key", "--rotate").check_returncode()
    last = used.cli("export", "--head").stdout
    assert printed(used.cli("verify", "--head", "-", stdin=old + last))["keptHeads"] == 2
    printed(used.cli("prune", "--before", "0s"))
    assert printed(used.cli("verify", "--head", "-", stdin=old + last))["keptHeads"] == 1
    for text, code in {
        old: "head_pruned",
        "": "head_missing",
        last.replace('"sequence":3', '"sequence":2'): "signature_invalid",
    }.items():
        assert error_code(used.cli("verify", "--head", "-", stdin=text)) == code
    assert error_code(used.cli("verify", "chain.jsonl", "--head", "-")) == "usage"
    assert error_code(used.cli("export", "--head", "--since", "1h")) == "usage"
