"""A short version of `benchmarks/run faults`. It has namespaces of its own, and sees only what it starts."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.chaos import report
from benchmarks.chaos.clients import PENDING
from benchmarks.chaos.judging import COUNTERS, LOST, Finding
from benchmarks.chaos.parts import CLOCK, CONTROLS, DISK, KILLS, LOCK
from benchmarks.chaos.stints import Tally

SEEN_IN_THE_WORLD = {
    "forget_idempotency_keys": [
        "the target counted",
        "its tally shows",
        "written after its end",
        "one key made",
    ],
    "record_a_landing_as_failed": ["its files changed", "the target counted it"],
    "drop_receipts": ["`melra verify` failed", "its receipts are []"],
    "neither_land_nor_look": ["differ"],
    "land_half": ["are not as it leaves them"],
    "leave_a_process": ["Name: sleep"],
    "raise_once": ["RuntimeError: planted"],
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run(options):
        argv = [sys.executable, "-m", "benchmarks.faults", "--json", *options.split()]
        done = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr + done.stdout
        return json.loads(done.stdout)

    return run


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_kills_under_load_repeat_nothing_lose_nothing_and_leave_nothing(run):
    counted = run("--kills 10 --episodes 0 --no-controls --jobs 1")[KILLS]
    assert counted["findings"] == []
    assert sum(count for *_, count in counted["hits"]) >= 10
    ended = sum(count for _, status, count in counted["endings"] if status not in PENDING)
    assert counted["verifiedReceipts"] == ended > 0


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_nor_does_a_full_disk_a_locked_database_or_a_jumping_clock(run):
    counted = run("--kills 0 --episodes 1 --no-controls")
    assert [counted[part]["findings"] for part in (DISK, LOCK, CLOCK)] == [[], [], []]
    assert counted[DISK]["codes"].keys() & {"store_full", "home_unwritable", "ENOSPC"}
    assert counted[LOCK]["codes"]["store_locked"]
    assert counted[CLOCK]["hits"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_each_counter_counts_a_planted_fault(run):
    counted = run("--kills 0 --episodes 0")
    assert {counter for counter, _ in CONTROLS.values()} == set(COUNTERS)
    for name, (counter, _) in CONTROLS.items():
        found = "\n".join(what for each, what in counted[name]["findings"] if each == counter)
        assert all(sign in found for sign in SEEN_IN_THE_WORLD[name]), (name, found)


def test_a_run_fails_on_a_finding_on_kills_that_missed_and_on_a_control_that_was_not_counted():
    def failures(name, **counts):
        return list(report.failures({name: Tally(**counts)}))

    hits = Counter(
        (role, state) for role in ("supervisor", "writer fork") for state in ("running", "applying")
    )
    assert not failures(KILLS, hits=hits)
    assert failures(KILLS, hits=hits, findings=[Finding(LOST, "one")]) == ["kills: lost outcomes: one"]
    assert len(failures(KILLS, hits=Counter({("supervisor", "idle"): 1000}))) == 4
    assert not failures("drop_receipts", findings=[Finding(LOST, "one")])
    assert failures("land_half", findings=[Finding(LOST, "one")])
