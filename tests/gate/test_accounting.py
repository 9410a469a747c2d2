"""Accounting for a change's files, with receipts from a real jail and from developer mode."""

import json
import os
import tracemalloc

import pytest

from melra.contract.errors import MelraError
from melra.gate import accounting
from melra.gate.accounting import Ledger, Standard
from melra.gate.repository import Changed, State
from tests.jail.jailed import jailed
from tests.support.attesting import GATE_FILE, Key, checked, statement_in
from tests.support.commands import printed
from tests.support.gates import Project
from tests.support.site import file, request

ODD = ["with space", "new\nline", "-dash", "é日本", "##[error]", os.fsdecode(b"byte\xff")]
EDITED = ["edited", "by-failure", "moved", "deleted", "chmod", "to-link", "to-folder", "undone", "redone"]
OUTSIDE = ["before", "between", "after", "only", "chmod-outside", "deleted-outside", "linked-outside"]
NONE, ALSO = "No receipt changes it.", "It was also changed outside MELRA"


def work_in_jail(project, agent):
    def call(tool, **arguments):
        done = agent(f"call({tool!r}, **{arguments!r})")
        assert isinstance(done, dict), done
        return done

    project.put("before", "by hand")
    call("write_file", path="edited", content="one")
    call("edit_file", path="edited", old="one", new="two")
    script = """
        for name in edited by-failure before between after chmod-outside linked-outside; do echo >>$name; done
        printf code >linked-outside; chmod +x chmod; ln -s code link; ln -sf code to-link
        rm to-folder; mkdir to-folder; echo >to-folder/file; echo >"$(printf 'byte\\377')"
        for name; do echo >"./$name"; done; exit 7
    """
    done = call("run_command", command="sh", args=["-c", script, "sh", *ODD[:-1]])
    assert done["result"]["exitCode"] == 7
    project.put("between", "by hand")
    call("write_file", path="between", content="by MELRA")
    call("move_file", path="moved", destination="folder/moved")
    call("delete_file", path="deleted")
    call("write_file", path="undone", content="kept")
    for name in ("undone", "redone"):
        call("undo", taskId=call("write_file", path=name, content="taken back")["taskId"])
    call("write_file", path="redone", content="again")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The branch `clean` has only what the jail made. `change` has more, made in other ways."""
    project = Project(tmp_path_factory.mktemp("accounting"))
    project.start(GATE_FILE, {"code": "good"} | {name: name for name in (*EDITED, *OUTSIDE)})
    project.use_preset("coding")
    project.key = Key(project.folder / "gate")
    with jailed(project) as agent:
        work_in_jail(project, agent)
    project.git("add", "--all", "--", ".", *(f":!{name}" for name in OUTSIDE))
    project.git("commit", "--message", "In the jail")
    project.git("branch", "clean")

    printed(project.cli("run", stdin=request(file("write", "developer", content="text"))))
    for name in ("after", "only", "##[group]new"):
        project.put(name, "by hand")
    (project.workspace / "chmod-outside").chmod(0o755)
    (project.workspace / "linked-outside").unlink()
    (project.workspace / "linked-outside").symlink_to("code")
    project.commit({"deleted-outside": None})

    project.export, project.host_key = project.folder / "export.jsonl", project.folder / "host.pub"
    project.export.write_text(project.cli("export", "--all").stdout)
    project.host_key.write_text(project.cli("key").stdout)
    return project


def attested(project):
    done = project.gate("--key", project.key.private)
    assert done.code == 0, done.log
    project.attestation = done.attestation
    return project


@pytest.fixture(scope="module")
def mixed(project):
    return attested(project)


@pytest.fixture(scope="module")
def clean(project, tmp_path_factory):
    """Elsewhere, with another home."""
    other = Project(tmp_path_factory.mktemp("clean"))
    other.git("fetch", "--update-head-ok", project.workspace, "main:main", "clean:clean")
    other.git("checkout", "--force", "clean")
    other.key, other.export, other.host_key = project.key, project.export, project.host_key
    other.changed = other.git("diff", "--name-only", "--no-renames", "main").splitlines()
    return attested(other)


def accounts(project, *flags, export=None, key=None):
    receipts = ("--receipts", export or project.export, "--receipts-key", key or project.host_key)
    done = checked(project, project.attestation, project.key.public, *receipts, *flags)
    done.listed = {each["path"]: each["reason"].split(":")[0] for each in done.said.get("unaccounted", ())}
    return done


def test_all_that_an_agent_did_in_a_jail_is_accounted_for(clean):
    # Besides those, where `moved` went, the new link, and the file in the new folder.
    assert len(clean.changed) == len(EDITED) + len(ODD) + 3
    done = accounts(clean, "--require-mode", "enforced", "--require-boundary", "jail")
    assert (done.listed, done.outcome) == ({}, (0,))


def test_what_was_changed_outside_or_in_developer_mode_is_listed(mixed):
    done = accounts(mixed)
    assert done.outcome == (2, "changes_unaccounted")
    assert done.listed == {
        **dict.fromkeys(["before", "between", "after", "chmod-outside", "linked-outside"], ALSO),
        **dict.fromkeys(["only", "deleted-outside", "##[group]new"], NONE),
        "developer": "It was changed in developer mode.",
    }
    assert "'between'" in done.log
    assert "##[" not in done.log


def test_developer_mode_counts_when_it_is_asked_for(mixed):
    assert accounts(mixed, "--require-mode", "developer").listed.keys() == {*OUTSIDE, "##[group]new"}


def test_another_boundary_does_not_count(clean):
    done = accounts(clean, "--require-boundary", "container", "--require-boundary", "user")
    assert list(done.listed.values()) == ["It was changed with the boundary `jail`."] * len(clean.changed)


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (lambda lines: [line.replace('"developer"', '"enforced"') for line in lines], "signature_invalid"),
        (lambda lines: lines[:-3] + lines[-2:], "entry_missing"),
        (lambda lines: lines[:-1], "head_missing"),
    ],
)
def test_a_tampered_export_accounts_for_nothing(clean, tmp_path, edit, code):
    (export := tmp_path / "export").write_text("\n".join(edit(clean.export.read_text().split("\n")[:-1])))
    done = accounts(clean, export=export)
    assert (done.outcome, len(done.listed)) == ((2, code, "changes_unaccounted"), len(clean.changed))


def test_receipts_by_an_untrusted_key_account_for_nothing(clean):
    done = accounts(clean, key=clean.key.public)
    assert done.outcome == (2, "signature_key_unknown", "changes_unaccounted")
    assert len(done.listed) == len(clean.changed)


def test_the_key_of_the_receipts_cannot_sign_the_attestation(clean, tmp_path):
    host = Key(tmp_path / "host")
    attestation = host.attest(statement_in(clean.attestation), tmp_path / "a.json")
    host.public.write_text(host.public.read_text() + clean.host_key.read_text())
    receipts = ("--receipts", clean.export, "--receipts-key", host.public)
    assert checked(clean, attestation, clean.key.public, *receipts).outcome == (2, "signature_key_unknown")
    assert checked(clean, attestation, host.public, *receipts).outcome == (0,)


@pytest.fixture(scope="module")
def step(project):
    """Copies of a real receipt, each with another change."""
    entries = map(json.loads, project.export.read_text().split("\n")[:-1])
    receipt = next(each for each in entries if each.get("changes"))

    def step(before, after, at="1", host="one", path="a", **fields):
        change = {"path": path, "type": "file", "before": str(before), "after": str(after)}
        return receipt | {"changes": [change], "recordedAt": at, "chain": {"id": host}, **fields}

    return step


def reasons(entries, last):
    before, after = (State(type="file", sha256=str(each), executable=False) for each in (0, last))
    ledger = Ledger([Changed(path="a", before=before, after=after)], Standard(True, ["jail"]))
    for each in entries:
        ledger.note(each)
    return [each["reason"].split(":")[0] for each in ledger.unaccounted()]


def test_a_chain_orders_one_hosts_changes_and_time_orders_those_of_two(step):
    assert reasons([step(0, 1, at="2"), step(1, 2, at="1")], 2) == []
    assert reasons([step(1, 2, at="2", host="two"), step(0, 1, at="1")], 2) == []
    assert reasons([step(1, 2), step(0, 1)], 2) == [ALSO]


def test_a_change_that_the_verifier_did_not_find_does_not_count(step):
    astray = step(0, 1, evidence=[{"type": "changes_applied", "passed": False}])
    assert (reasons([step(0, 1)], 1), reasons([astray], 1)) == ([], ["It was changed with no verification."])


def test_a_long_export_costs_memory_only_for_the_files_that_differ(step, monkeypatch):
    def peak(path):
        tracemalloc.start()
        try:
            reasons((step(n, n + 1, path=path) for n in range(10_000)), 10_000)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert reasons((step(n, n + 1) for n in range(10_000)), 10_000) == []
    assert peak("other") < 100_000 < peak("a")
    monkeypatch.setattr(accounting, "MAX_LINKS", 2)
    assert reasons([step(0, 1), step(1, 2), step(0, 1, path="other")], 2) == []
    with pytest.raises(MelraError, match="export_too_large"):
        reasons([step(0, 1), step(1, 2), step(2, 3)], 3)
