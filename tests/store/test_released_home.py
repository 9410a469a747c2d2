"""A home that the first release made still works. Its keys were made for this test, and guard nothing."""

import json
import subprocess
import sys
from pathlib import Path

import melra
from tests.support.records import chain, connect, sql
from tests.support.sandboxes import on_altered_host
from tests.support.site import SYSTEM_PATH

FIXTURE = Path(__file__).with_name("format_1")
# Its records name their workspace, and its challenge and its journal age. So it gets its place and time back.
PLACE = "/tmp/melra-format-1"
BACK_THEN = """
from datetime import datetime
from melra.contract import times
real, since = times.now, times.now() - datetime.fromisoformat("2026-12-26T00:00Z")
times.now = lambda: real() - since
from melra.cli.main import main
main()
"""


def restore(site):
    site.home.mkdir(0o700)
    for name, text in json.loads((FIXTURE / "throwaway-keys.json").read_text()).items():
        for folder in reversed(Path(name).parents):
            (site.home / folder).mkdir(0o700, exist_ok=True)
        (site.home / name).touch(0o600)
        (site.home / name).write_text(text)
    (site.home / "melra.sqlite").touch(0o600)
    with connect(site) as connection:
        connection.executescript((FIXTURE / "melra.sql").read_text())
    site.put("notes.txt", "two\n")


def cli(site, *arguments):
    code = (Path(melra.__file__).parents[2], Path(sys.prefix), Path(sys.base_prefix))
    kept = [word for path in code if path.is_relative_to("/tmp") for word in ("--bind", path, path)]
    mounts = ["--tmpfs", "/tmp", *kept, "--bind", site.folder, PLACE, "--chdir", "/"]
    environment = {
        "PATH": SYSTEM_PATH,
        "MELRA_HOME": f"{PLACE}/home",
        "MELRA_WORKSPACE": f"{PLACE}/workspace",
    }
    argv = on_altered_host(mounts, sys.executable, "-Pc", BACK_THEN, *arguments)
    done = subprocess.run(argv, env=environment, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_migrates_verifies_and_goes_on(site):
    restore(site)
    assert sql(site, "PRAGMA user_version") == [(1,)]
    pending, blocked, written = json.loads(cli(site, "tasks"))["tasks"]
    assert sql(site, "PRAGMA user_version") > [(1,)]
    statuses = [task["status"] for task in (pending, blocked, written)]
    assert statuses == ["awaiting_approval", "policy_blocked", "verified_success"]
    assert "-one\n+two\n" in cli(site, "diff", written["id"])

    cli(site, "approve", pending["id"], "--yes", "--times", "2")
    cli(site, "run", "--task", pending["id"])
    assert (site.workspace / "notes.txt").read_text() == "three\n"
    cli(site, "verify")
    assert [receipt["taskId"] for receipt in chain(site, "receipt")] == [written["id"], pending["id"]]
