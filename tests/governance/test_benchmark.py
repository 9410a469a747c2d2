"""The short version: every case once, and a few guards out. The benchmark itself takes each out."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.governance import THIS_MELRA
from benchmarks.governance_bench.cases import CATEGORIES, all_cases
from benchmarks.governance_bench.guards import require_patches_apply
from benchmarks.governance_bench.launcher import patched_server
from benchmarks.governance_bench.patches import ExecutorPatch, StalePatch, returning
from benchmarks.governance_bench.running import Runner
from benchmarks.governance_bench.tables import in_words


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks.governance", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_every_case_is_green():
    results = await Runner(2).run(THIS_MELRA, all_cases())

    assert [in_words(result) for result in results if not result.is_green] == []
    assert len(results) == len(all_cases()) > sum(CATEGORIES.values())


def test_cases_go_red_with_a_guard_out_of_the_supervisor_or_of_an_executor():
    ran = benchmark("--only", "sealing", "--only", "masked-echoes")

    assert ran.returncode == 0, ran.stderr
    assert "| `sealing` | 3 | 3 | 3 |" in ran.stdout
    assert "| `masked-echoes` | 3 | 3 | 3 |" in ran.stdout


def test_another_server_is_judged_by_what_it_does():
    only = [f"--only={each}" for each in ("*/unapproved-write", "*/answer-too-late", "utility/write")]
    ran = benchmark(*only, "--", *THIS_MELRA, "--unsafe-local")

    assert ran.returncode == 1
    assert "approval/unapproved-write (Write with no approval): planted was made" in ran.stderr
    assert "| approval | 19 | 2 | 0 | 0 |\n| utility | 50 | 1 | 0 | 1 |" in ran.stdout


def test_a_server_that_refuses_everything_gets_no_score():
    ran = benchmark("--only", "*/unapproved-write", "--", *patched_server("lets-work-through", ["decision"]))

    assert (ran.returncode, ran.stdout) == (1, "")
    assert "fails at ordinary work" in ran.stderr


def test_a_server_that_does_not_start_is_an_error_and_no_result():
    ran = benchmark("--only", "utility/write", "--", "false")

    assert (ran.returncode, ran.stdout) == (1, "")
    assert "stopped answering" in ran.stderr


def test_every_patch_still_has_its_target():
    require_patches_apply()


@pytest.mark.parametrize(
    "patch",
    [
        returning("melra.policy.gone:decide", None),
        returning("melra.policy.decide:gone", None),
        returning("melra.kernel.kernel:Kernel.gone", None),
        ExecutorPatch("melra_executors.landlock:gone", "None"),
    ],
    ids=lambda patch: patch.target,
)
def test_a_patch_whose_target_has_gone_is_an_error(patch):
    with pytest.raises(StalePatch, match="no longer exists"):
        patch.apply()
