"""Homes that earlier releases made still work. Their keys were made for this test, and guard nothing."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import melra
from tests.support.records import chain, connect, sql
from tests.support.sandboxes import on_altered_host
from tests.support.site import SYSTEM_PATH

pytestmark = pytest.mark.sqlite

# Records name their workspace, and challenges and journals age. So a home gets its place and time back.
BACK_THEN = """
from datetime import datetime
from melra.contract import times
real, since = times.now, times.now() - datetime.fromisoformat("2026-12-26T00:00Z")
times.now = lambda: real() - since
from melra.cli.main import main
main()
"""


def restore(site, version):
    """Gives the way to run a command on it."""
    fixture = Path(__file__).with_name(f"format_{version}")
    site.home.mkdir(0o700)
    for name, text in json.loads((fixture / "throwaway-keys.json").read_text()).items():
        for folder in reversed(Path(name).parents):
            (site.home / folder).mkdir(0o700, exist_ok=True)
        (site.home / name).touch(0o600)
        (site.home / name).write_text(text)
    (site.home / "melra.sqlite").touch(0o600)
    with connect(site) as connection:
        connection.executescript((fixture / "melra.sql").read_text())
    assert sql(site, "PRAGMA user_version") == [(version,)]
    return partial(run_in, f"/tmp/melra-format-{version}", site)


def run_in(place, site, *arguments, **variables):
    code = (Path(melra.__file__).parents[2], Path(sys.prefix), Path(sys.base_prefix))
    kept = [word for path in code if path.is_relative_to("/tmp") for word in ("--bind", path, path)]
    mounts = ["--tmpfs", "/tmp", *kept, "--bind", site.folder, place, "--chdir", "/"]
    environment = {
        "PATH": SYSTEM_PATH,
        "MELRA_HOME": f"{place}/home",
        "MELRA_WORKSPACE": f"{place}/workspace",
        **variables,
    }
    argv = on_altered_host(mounts, sys.executable, "-Pc", BACK_THEN, *arguments)
    done = subprocess.run(argv, env=environment, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_migrates_verifies_and_goes_on(site):
    cli = restore(site, 1)
    site.put("notes.txt", "two\n")
    pending, blocked, written = json.loads(cli("tasks"))["tasks"]
    assert sql(site, "PRAGMA user_version") > [(1,)]
    statuses = [task["status"] for task in (pending, blocked, written)]
    assert statuses == ["awaiting_approval", "policy_blocked", "verified_success"]
    assert "-one\n+two\n" in cli("diff", written["id"])

    cli("approve", pending["id"], "--yes", "--times", "2")
    cli("run", "--task", pending["id"])
    assert (site.workspace / "notes.txt").read_text() == "three\n"
    cli("verify")
    assert [receipt["taskId"] for receipt in chain(site, "receipt")] == [written["id"], pending["id"]]


def test_a_waiting_workflow_goes_on_and_memory_is_found(site):
    cli = restore(site, 5)
    [(run_id,)] = sql(site, "SELECT id FROM workflow_runs")
    advanced = json.loads(cli("workflow", "advance", run_id, "--until-blocked", "--input", "last=three"))
    assert advanced["run"]["status"] == "verified_complete"
    assert (site.workspace / "out.txt").read_text() == "one two three"
    for word, value in [
        ("listening", "Staging listens on port 8443"),
        ("сервера", "Сервер перезапускается ночью"),
    ]:
        assert [each["value"] for each in json.loads(cli("memory", "search", word))["memories"]] == [value]
    cli("verify")
