"""`melra gate check`, against real runs and real checkouts."""

import base64
import json
import shutil

import pytest

from melra.contract.canonical import canonical
from melra.gate.envelope import Envelope
from melra.receipts.signing import Retirement
from tests.support.attesting import Key, checked, passed_project, statement_in
from tests.support.gates import Project


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """After `attestation`, for the head, main moves on, and `merged` is for the merge with that."""
    project = passed_project(tmp_path_factory.mktemp("origin"))
    project.git("checkout", "-b", "moved", "main")
    project.moved = project.commit({"other": "work"})
    project.git("checkout", "change")
    done = project.gate("--merge", "--key", project.key.private, base="moved")
    assert done.predicate["tree"]["kind"] == "merge", done.log
    project.merged = done.attestation
    return project


@pytest.fixture
def clone(origin, tmp_path):
    project = Project(tmp_path)
    project.git("fetch", "--update-head-ok", origin.workspace, "refs/heads/*:refs/heads/*")
    project.git("checkout", "--force", "change")
    return project


def make_shallow(project, depth):
    source = project.workspace.rename(project.folder / "source")
    project.git(
        "clone", "--depth", depth, "--no-single-branch", source.as_uri(), "workspace", cwd=project.folder
    )


def outcome(origin, clone, attestation=None, **options):
    return checked(clone, attestation or origin.attestation, origin.key.public, **options).outcome


def test_it_passes_in_a_fresh_clone_with_no_home_and_leaves_nothing(origin, clone):
    def files():
        return {path: path.lstat().st_mtime_ns for path in clone.folder.rglob("*")}

    before = files()
    done = checked(clone, origin.attestation, origin.key.public)
    assert (done.outcome, done.said["keyId"]) == ((0,), origin.key.signer.key_id)
    assert done.said["tree"] == {"id": clone.git("rev-parse", "HEAD^{tree}").strip(), "kind": "head"}
    assert (files(), clone.home.exists()) == (before, False)


def test_nothing_of_the_checkout_runs_on_the_host(origin, clone):
    marker = clone.folder / "ran"
    script = f"#!/bin/sh\necho $0 >>{marker}\ncase $0 in *clean) cat;; *) exit 1;; esac\n"
    for name in ("bin/git", "bin/bwrap", "bin/monitor", "bin/clean", ".git/hooks/post-index-change"):
        clone.put(name, script, 0o755)
    clone.put(".git/info/attributes", "code filter=own\n")
    clone.git("config", "core.fsmonitor", "bin/monitor")
    clone.git("config", "filter.own.clean", "bin/clean")
    clone.put("code", "very good")
    clone.extra_environment["PATH"] = f"{clone.workspace}/bin:/usr/local/bin:/usr/bin:/bin"
    assert (outcome(origin, clone), marker.exists()) == ((0,), False)
    clone.git("status")
    assert {"bin/monitor", "bin/clean"} <= set(marker.read_text().split())


def test_another_tree_fails(origin, clone):
    clone.commit({"code": "bad"})
    assert outcome(origin, clone) == (2, "attestation_tree_mismatch")


def test_another_base_fails_and_so_does_its_other_gate_file(origin, clone):
    assert outcome(origin, clone, base="moved") == (2, "attestation_base_mismatch")
    clone.git("checkout", "main")
    clone.commit({"melra-gate.toml": '[checks.strict]\nargv = ["false"]\n'})
    clone.git("checkout", "change")
    assert outcome(origin, clone) == (2, "attestation_base_mismatch", "attestation_gate_file_mismatch")


def test_the_same_tree_on_a_history_that_would_revert_the_base_fails(origin, clone):
    attestation = clone.gate("--key", origin.key.private, base="moved").attestation
    assert outcome(origin, clone, attestation, base="moved") == (0,)
    clone.git("checkout", clone.git("commit-tree", "HEAD^{tree}", "-p", "moved", "-m", "Revert").strip())
    assert outcome(origin, clone, attestation, base="moved") == (2, "attestation_history_mismatch")


def test_a_dirty_checkout_fails(origin, clone):
    clone.put("code", "edited")
    assert outcome(origin, clone) == (2, "gate_tree_dirty")


def test_a_run_that_failed_fails_and_says_why(origin, clone):
    clone.commit({"code": "bad"})
    done = checked(clone, clone.gate("--key", origin.key.private).attestation, origin.key.public)
    assert done.outcome == (2, "attestation_not_passed")
    assert "The check 'good' failed" in done.log


def test_a_run_that_was_invalidated_fails(origin, clone):
    statement = statement_in(origin.attestation)
    statement["predicate"]["result"] = "invalidated"
    attestation = origin.key.attest(statement, clone.folder / "a.json")
    assert outcome(origin, clone, attestation) == (2, "attestation_not_passed")


def test_only_a_current_trusted_key_counts(origin, clone):
    other = Key(clone.folder / "other")
    assert checked(clone, origin.attestation, other.public).outcome == (2, "signature_key_unknown")
    other.public.write_text(other.public.read_text() + origin.key.public.read_text())
    assert checked(clone, origin.attestation, other.public).outcome == (0,)
    other.public.write_text(Retirement(origin.key.signer.key_id, 9, "chain").line + other.public.read_text())
    assert checked(clone, origin.attestation, other.public).outcome == (2, "signature_key_retired")


def test_no_signature_fails_and_nothing_that_it_claims_is_repeated(origin, clone):
    path = clone.folder / "a.json"
    path.write_text(json.dumps(Envelope.around(statement_in(origin.attestation)).to_json()))
    done = checked(clone, path, origin.key.public)
    assert (done.outcome, done.said.keys()) == ((2, "signature_missing"), {"verified", "problems"})


def test_a_receipt_is_no_attestation_even_by_the_same_key(origin, clone):
    path, receipt = clone.folder / "a.json", (origin.output / "receipts.jsonl").read_text().split("\n")[0]
    path.write_text(receipt)
    assert outcome(origin, clone, path) == (1, "attestation_invalid")
    statement = statement_in(origin.attestation)
    as_a_receipt = origin.key.signer.sign(statement)["signature"]
    origin.key.key.public_key().verify(base64.b64decode(as_a_receipt["value"]), canonical(statement))
    signature = {"keyid": as_a_receipt["keyId"], "sig": as_a_receipt["value"]}
    path.write_text(json.dumps(Envelope(canonical(statement), (signature,)).to_json()))
    assert outcome(origin, clone, path) == (2, "signature_invalid")


def test_an_empty_key_option_does_not_fall_back_on_the_homes_key(origin, clone):
    shutil.copytree(origin.home, clone.home)
    assert checked(clone, origin.attestation, "").outcome == (1, "usage")


def test_what_it_cannot_tell_exits_1(origin, clone):
    assert outcome(origin, clone, base="absent") == (1, "gate_ref_not_found")


def test_a_merge_attestation_passes_before_the_merge_and_only_for_that_base(origin, clone):
    assert outcome(origin, clone, origin.merged, base="moved") == (0,)
    assert outcome(origin, clone, origin.merged) == (
        2,
        "attestation_tree_mismatch",
        "attestation_base_mismatch",
    )


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        ("head", "--ff-only"),
        ("head", "--no-ff"),
        ("head", "--squash"),
        ("merge", "--no-ff"),
        ("merge", "--squash"),
    ],
)
def test_it_passes_in_a_shallow_clone_once_the_change_has_landed(origin, clone, kind, how):
    clone.git("checkout", "main" if kind == "head" else "moved")
    clone.git("merge", how, "--no-edit", "change")
    if how == "--squash":
        clone.commit()
    clone.git("branch", "-D", "change")
    make_shallow(clone, 2)
    assert outcome(origin, clone, origin.merged if kind == "merge" else None, base="HEAD^") == (0,)


def test_a_head_attestation_does_not_cover_a_merge_with_later_work(origin, clone):
    clone.git("checkout", "moved")
    clone.git("merge", "--no-edit", "change")
    assert outcome(origin, clone, base=origin.base) == (2, "attestation_tree_mismatch")


def test_a_clone_of_depth_1_serves_for_a_head_and_says_what_a_merge_needs(origin, clone):
    make_shallow(clone, 1)
    assert outcome(origin, clone, base="origin/main") == (0,)
    assert outcome(origin, clone, origin.merged, base="origin/moved") == (1, "gate_history_too_shallow")
