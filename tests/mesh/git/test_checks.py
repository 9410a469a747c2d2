"""Verification by the base's gate file."""

import pytest
import trio

from melra.contract.errors import MelraError
from melra.mesh.checks import refuse_bad_locks
from tests.support.attesting import Key
from tests.support.gates import checks
from tests.support.registries import gate_file


async def test_a_pass_is_attested_as_the_gates_own_command_would(repository):
    skipped = checks(docs="false") + 'paths = ["docs/"]\n'
    repository.branch_off({"melra-gate.toml": checks(test="cat new; touch made") + skipped})
    repository.commit({"new": "It works.\n"})
    repository.put("__pycache__/left.pyc")
    key = Key(repository.folder / "key")
    repository.extra_environment["MELRA_GATE_KEY"] = key.private.read_text()
    checked = await repository.check()
    assert (checked.state, checked.stdout) == ("passed", "== test: passed\nIt works.\n")
    facts = checked.facts
    assert facts["checks"] == [{"name": "test", "status": "passed"}, {"name": "docs", "status": "skipped"}]
    assert (facts["selectedGate"], facts["exitCode"], "failure" in facts) == ("melra-gate.toml", 0, False)
    assert facts["receipts"][0] in (repository.output / "receipts.jsonl").read_text()
    assert not (repository.workspace / "made").exists()
    done = repository.cli(
        "gate", "check", facts["attestation"], "--base", repository.base, "--key", key.public
    )
    assert done.returncode == 0, done.stderr


async def test_the_writers_own_gate_file_has_no_say_and_what_failed_comes_last(repository):
    repository.branch_off({"melra-gate.toml": checks(test="echo Broken; exit 3", lint="echo Fine")})
    repository.commit({"melra-gate.toml": checks(test="true")})
    checked = await repository.check()
    assert (checked.state, checked.stdout) == ("failed", "== lint: passed\nFine\n== test: failed\nBroken\n")
    assert checked.facts["checks"][0] == {"name": "test", "status": "failed", "code": "exit_code"}
    assert checked.facts["failure"].startswith("protected_path_changed: ")


@pytest.mark.parametrize("path", ["README", "new"])
async def test_what_is_not_committed_is_refused_and_leaves_no_earlier_pass(repository, path):
    repository.branch_off({"melra-gate.toml": checks(test="true")})
    assert (await repository.check()).state == "passed"
    repository.put(path, "Edited.")
    checked = await repository.check()
    assert checked.state == "preflight_failed"
    assert checked.facts["failure"].startswith(f"gate_tree_dirty: Changes are not committed: '{path}'")
    assert not (repository.output / "attestation.json").exists()


async def test_overrunning_is_timed_out_with_what_was_printed(repository):
    repository.branch_off({"melra-gate.toml": checks(test="echo Began; sleep 1000")})
    checked = await repository.check(timeout_seconds=3)
    assert (checked.state, checked.stdout) == ("timed_out", "== test: failed\nBegan\n")


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({}, "gate_file_not_found"),
        ({"melra-gate.toml": "["}, "gate_file_malformed"),
        ({"melra-gate.toml": gate_file("go", "go.sum", "true")}, "gate_lock_not_found"),
    ],
)
async def test_what_keeps_it_from_running_is_a_result(repository, files, code):
    checked = await repository.branch_off(files).check()
    assert (checked.state, checked.facts["failure"].partition(":")[0]) == ("preflight_failed", code)


async def test_a_change_meanwhile_invalidates_it(repository):
    repository.branch_off({"melra-gate.toml": checks(test="sleep 1001 || true")})

    async def meddle():
        sleeper = await repository.sleeper(1001)
        repository.put("new")
        sleeper.kill()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(meddle)
        assert (await repository.check()).state == "invalidated"


async def test_cancelling_leaves_nothing(repository):
    repository.branch_off({"melra-gate.toml": checks(test="sleep 1002")})
    await repository.require_clean_cancellation(1002)


def test_a_lock_must_be_a_plain_relative_path():
    name = "requirements.lock"
    refuse_bad_locks([name, f"a b/c/{name}"])
    starts = ("/", "./", "../", "a//", "a/../", " ", "a\\b/", "a\0/", "x", "a/" * 200)
    for paths in [*([start + name] for start in starts), [f"{name} "], [""], [name] * 9]:
        with pytest.raises(MelraError, match="python_lock_invalid"):
            refuse_bad_locks(paths)
