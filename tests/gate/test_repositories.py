"""Checkouts as CI and people really have them: each works, or says what to do."""

import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.gates import Project, checks
from tests.support.sandboxes import NOBODY, as_ordinary_user
from tests.support.site import MELRA

GATE_FILE = checks(test="grep -x good answer; git diff --stat $MELRA_GATE_BASE; echo more >> src/deep/a")
FILES = {"answer": "good\n", "src/deep/a": "", "shared": "".join(f"{n}\n" for n in range(20))}


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path).start(GATE_FILE, FILES)
    project.commit({"first": ""})
    project.commit({"second": ""})
    return project


def clone(project, *flags, url=True):
    project.git("config", "uploadpack.allowFilter", "true")
    source, project.workspace = project.workspace, project.folder / "clone"
    project.git("clone", *flags, f"file://{source}" if url else source, project.workspace, cwd=project.folder)


def on_main(project, files):
    project.git("checkout", "main")
    project.commit(files)
    project.git("checkout", "change")


def passes(project, changed=2, **options):
    done = project.quick_gate(**options)
    assert done.code == 0, done.log
    assert done.predicate["changes"]["count"] == changed
    return done.predicate


def refuses(project, code, fix, **options):
    done = project.quick_gate(**options)
    assert (done.code, f"melra: {code}: " in done.log, fix in done.log) == (1, True, True), done.log


def test_a_shallow_clone(project):
    clone(project, "--depth=1")
    refuses(project, "gate_ref_not_found", "git fetch --depth=1 origin", base="origin/main")
    project.git("fetch", "--depth=1", "origin", "main")
    assert passes(project, base="FETCH_HEAD")["comparedWith"] == project.base
    refuses(project, "gate_history_too_shallow", "--unshallow", base="FETCH_HEAD", merge=True)


def test_a_forges_merge_commit_at_depth_one(project):
    on_main(project, {"theirs": ""})
    project.git("checkout", "-b", "pull", "main")
    project.git("merge", "--no-ff", "change")
    clone(project, "--depth=1")
    project.git("fetch", "--depth=1", "origin", "main")
    project.git("checkout", "--detach")
    assert passes(project, base="FETCH_HEAD")["tree"]["kind"] == "merge"


def test_a_linked_worktree_from_a_subfolder(project):
    project.git("worktree", "add", "--detach", project.folder / "linked")
    project.workspace = project.folder / "linked/src/deep"
    passes(project)
    (project.folder / "linked").rename(project.folder / "moved")
    project.workspace = project.folder / "moved"
    refuses(project, "gate_repository_unsupported", "git worktree repair")


def test_a_dirty_tree(project):
    project.put("answer", "edited")
    refuses(project, "gate_tree_dirty", "'answer'")
    project.git("add", "answer")
    refuses(project, "gate_tree_dirty", "commit or stash")


def test_a_base_that_has_moved_on(project):
    on_main(project, {"answer": "bad\n", ".github/workflows/a.yml": ""})
    assert passes(project)["comparedWith"] == project.base
    merged = project.quick_gate(merge=True)
    assert (merged.reasons, merged.predicate["tree"]["kind"]) == (["exit_code"], "merge")
    assert (
        merged.predicate["tree"]["id"] == project.git("merge-tree", "--write-tree", "main", "change").strip()
    )
    project.commit({"answer": "other\n"})
    refuses(project, "gate_merge_conflict", "in answer", merge=True)


def test_a_change_cannot_undo_the_base_from_one_of_two_forks(project):
    on_main(project, {".travis.yml": "strict"})
    strict = project.git("rev-parse", "main").strip()
    project.git("checkout", "-b", "side", project.base)
    side = project.commit({"CODEOWNERS": "strict"})
    project.git("checkout", "main")
    project.git("merge", "--no-ff", "side")
    project.git("checkout", "change")
    project.git("merge", "--no-ff", strict, side)
    both = project.git("rev-parse", "HEAD").strip()
    # Whichever fork is taken, one of these would look untouched.
    for path in (".travis.yml", "CODEOWNERS"):
        project.git("reset", "--hard", both)
        project.commit({path: None})
        assert project.quick_gate().predicate["changes"]["protected"] == [path]


def test_a_base_that_is_ambiguous_or_unrelated(project):
    project.git("tag", "main", "change")
    refuses(project, "gate_ref_ambiguous", "Give it in full")
    unrelated = project.git("commit-tree", "-m", "Alone", "HEAD^{tree}").strip()
    refuses(project, "gate_base_unrelated", "Name the branch", base=unrelated)


def test_a_partial_clone(project):
    clone(project, "--filter=blob:none")
    passes(project, base="origin/main")
    project.workspace = project.folder / "workspace"
    on_main(project, {"melra-gate.toml": GATE_FILE + "# Newer.\n"})
    project.workspace = project.folder / "clone"
    project.git("fetch")
    refuses(project, "gate_object_unreadable", "no --filter", base="origin/main")


def test_a_clone_that_borrows_its_objects(project):
    clone(project, "--shared", url=False)
    refuses(project, "gate_repository_unreadable", "git repack -a -d", base="origin/main")
    project.git("repack", "-a", "-d")
    passes(project, base="origin/main")
    refuses(project, "gate_ref_not_found", "Check the name", base="origin/none")


def test_a_revision_that_leaves_a_commit_out_names_none(project):
    clone(project)
    passes(project, base="origin/main")
    refuses(project, "gate_ref_not_found", "Check the name", base="^origin/main")


def test_a_sha256_repository(project):
    project.workspace = project.folder / "other"
    project.git("init", "--object-format=sha256", project.workspace, cwd=project.folder)
    refuses(project.start(GATE_FILE), "gate_repository_unsupported", "SHA-256")


def test_submodules(tmp_path):
    project, library, inner = (Project(tmp_path / n) for n in "abc" if not (tmp_path / n).mkdir())
    trusting = ("-c", "protocol.file.allow=always", "submodule")
    inner.commit({"deepest": "good\n"})
    library.git(*trusting, "add", inner.workspace, "inner")
    library.commit({"check.sh": "grep -x good lib/inner/deepest && test ! -e lib/stray"})
    project.git(*trusting, "add", library.workspace, "lib")
    project.start('[checks.test]\nargv = ["sh", "lib/check.sh"]')
    absent = project.quick_gate()
    assert (absent.code, absent.predicate["emptySubmodules"]) == (2, ["lib/inner"])
    assert "git submodule update --init" in absent.log

    project.git(*trusting, "update", "--init", "--recursive")
    project.put("lib/stray")
    project.git("update-index", "--assume-unchanged", "deepest", cwd=project.workspace / "lib/inner")
    project.put("lib/inner/deepest", "concealed")
    assert passes(project, changed=0)["emptySubmodules"] == []

    project.put("lib/check.sh", "exit 7")
    project.git("commit", "-am", "Another check", cwd=project.workspace / "lib")
    refuses(project, "gate_tree_dirty", "git submodule update")
    project.commit()
    moved = project.quick_gate()
    assert (moved.reasons, moved.statuses) == (["protected_path_changed"], {"test": "passed"})

    project.git("update-index", "--cacheinfo", f"160000,{'1' * 40},lib")
    project.git("commit", "-m", "A commit that is not there")
    project.git("config", "submodule.lib.ignore", "all")
    project.git("update-index", "--assume-unchanged", "lib")
    refuses(project, "gate_submodule_unreadable", "git submodule update", base="HEAD")


@pytest.mark.parametrize("owner", ["the user", "another"])
def test_an_ordinary_user_in_enforced_mode(project, owner):
    argv = as_ordinary_user(
        project.folder, MELRA, "gate", "run", "--base", "main", "--output", project.output
    )
    if owner == "another":
        for path in (project.workspace, *project.workspace.rglob("*")):
            # Only root can give a file away. What an overlay makes of one that is not writable is the same.
            if os.geteuid():
                path.chmod(path.stat().st_mode & (0o555 if path.is_file() else 0o777))
            else:
                os.lchown(path, NOBODY - 1, NOBODY - 1)
    environment = project.environment | {"MELRA_MODE": "enforced"}
    done = subprocess.run(list(map(str, argv)), env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert project.outcome(0, "").predicate["mode"] == "enforced"


def running(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [int(path.parent.name)] if path.read_bytes() == f"sleep\0{marker}\0".encode() else []
        except OSError:
            continue
    return found


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_gate_that_is_stopped(project, stop):
    marker = f"600.{os.getpid()}"
    on_main(project, {"melra-gate.toml": checks(test=f"test -e third || exec sleep {marker}")})
    project.output.mkdir()
    (project.output / "attestation.json").write_text("an earlier pass")
    argv = [MELRA, "gate", "run", "--base", "main", "--output", project.output]
    with subprocess.Popen(argv, env=project.environment, stderr=subprocess.PIPE, text=True) as gate:
        while not (found := running(marker)):
            assert gate.poll() is None, gate.stderr.read()
            time.sleep(0.05)
        check = os.pidfd_open(found[0])
        gate.send_signal(stop)
        log = gate.stderr.read()
    assert select.select([check], [], [], 60)[0]
    os.close(check)
    assert not (project.output / "attestation.json").exists()

    def litter():
        return [*project.home.glob("run/*"), *project.home.glob("gate/run/*")]

    if stop == signal.SIGKILL:
        assert litter()
        project.commit({"third": ""})
        passes(project, changed=3)
    else:
        assert (gate.returncode, "gate_interrupted" in log) == (128 + stop, True), log
        assert [task["status"] for task in json.loads(project.cli("tasks").stdout)["tasks"]] == ["cancelled"]
    assert not litter()
