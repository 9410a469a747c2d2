"""A check sees exactly the tree, and nothing else of the machine."""

import hashlib
import os
import zlib
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.gates import Project, checks

# Passes only if what is there, ignored or not, makes the very tree that HEAD names.
EXACT = """
export GIT_INDEX_FILE=/tmp/index; git add --all --force; git diff --cached --stat HEAD
test "$(git write-tree)" = "$(git rev-parse 'HEAD^{tree}')"
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def passes(project, **options):
    done = project.quick_gate(**options)
    assert done.code == 0, done.log
    return done


def test_what_is_not_committed_is_not_there(project):
    planted = ["conftest.py", "src/conftest.py", "node_modules/a/index.js", "excluded", "new/deep/file"]
    files = {".gitignore": "node_modules\nconftest.py\n", "src/a": ""}
    project.start(
        checks(exact=EXACT, absent=f"for p in {' '.join(planted)} new; do test ! -e $p; done"), files
    )
    project.put(".git/info/exclude", "excluded\n")
    for path in planted:
        project.put(path, "planted")
    assert "Not committed, and so not checked: 'new/'" in passes(project).log


def test_concealed_edits_are_not_seen(project):
    names = ("assumed", "skipped", "filtered", "deleted", "executable", "linked", "foldered", "dir/inner")
    files = dict.fromkeys(names, "true\n") | {"link": Path("assumed"), "empty": ""}
    project.start(checks(exact=EXACT, empty="test -f empty"), files)
    project.git("update-index", "--assume-unchanged", "assumed", "linked", "foldered", "link")
    project.git("update-index", "--skip-worktree", "skipped", "deleted", "dir/inner")
    project.git("config", "filter.lie.clean", "echo true")
    project.git("config", "core.fileMode", "false")
    project.put(".git/info/attributes", "filtered filter=lie\n")
    for name in ("assumed", "skipped", "filtered", "other/inner"):
        project.put(name, "fake\n")
    for name in ("deleted", "foldered"):
        (project.workspace / name).unlink()
    project.put("foldered/a")
    (project.workspace / "executable").chmod(0o755)
    for name, target in (("linked", "assumed"), ("link", "skipped"), ("dir", "other")):
        project.link(name, target)
    os.setxattr(project.workspace, "user.overlay.opaque", b"x")
    os.setxattr(project.workspace / "empty", "user.overlay.whiteout", b"")
    passes(project)


def test_a_sparse_checkout_with_other_line_ends_is_seen_whole_and_as_committed(project):
    project.start(checks(exact=EXACT), {"in/a": "one\ntwo\n", "out/deep/b": "#!/bin/sh\n"})
    project.git("config", "core.autocrlf", "true")
    (project.workspace / "in/a").unlink()
    project.git("checkout", "--", "in/a")
    project.git("sparse-checkout", "set", "--sparse-index", "in")
    assert (project.workspace / "in/a").read_bytes() == b"one\r\ntwo\r\n"
    assert not (project.workspace / "out").exists()
    passes(project)


def test_odd_names_are_checked_and_reported(project):
    names = [
        os.fsdecode(b"tests/caf\xe9"),
        "tests/a\nb",
        "tests/a:b,c\\d",
        "tests/ -rf",
        "tests/" + "é" * 127,
    ]
    project.start('fromBase = ["*.pin"]\n' + checks(exact=EXACT)).commit(dict.fromkeys(names, "a"))
    project.git("update-index", "--assume-unchanged", *names)
    for name in (*names, os.fsdecode(b"stray\xff")):
        project.put(name, "b")
    assert len(passes(project).predicate["changes"]["tests"]) == len(names)
    project.commit({os.fsdecode(b"\xff.pin"): ""})
    assert len(project.quick_gate().predicate["changes"]["fromBase"]) == 1


def test_a_change_cannot_hide_its_files(project):
    project.start(checks(test="cat failing_test .env"))
    project.commit({".melraignore": "failing_test\n", "failing_test": "", ".env": ""})
    passes(project)


def test_a_replacement_of_the_base_is_not_believed(project):
    lenient = project.start(checks(test="false")).commit({"melra-gate.toml": checks(test="true")})
    project.git("reset", "--hard", "main")
    project.git("replace", project.base, lenient)
    assert "true" in project.git("show", "main:melra-gate.toml")
    assert project.quick_gate().reasons == ["exit_code"]


def test_a_forged_object_is_refused(project):
    project.start(checks(test="false"))
    blob, forged = project.git("rev-parse", "main:melra-gate.toml").strip(), checks(test="true").encode()
    (project.workspace / ".git/objects" / blob[:2] / blob[2:]).unlink()
    project.put(f".git/objects/{blob[:2]}/{blob[2:]}", zlib.compress(b"blob %d\0%s" % (len(forged), forged)))
    assert project.git("cat-file", "blob", blob) == forged.decode()
    done = project.quick_gate()
    assert (done.code, "gate_object_unreadable" in done.log) == (1, True)


def test_a_large_file_stands_in_only_for_its_own_pointer(project):
    digest = hashlib.sha256(b"content").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 7\n"
    there = {"right.bin": "content", "wrong.bin": "another", "unmarked": "content"}
    seen = "grep -x content right.bin; grep ^oid wrong.bin; grep ^oid unmarked"
    project.start(checks(test=seen), dict.fromkeys(there, pointer) | {".gitattributes": "*.bin filter=lfs\n"})
    project.git("update-index", "--assume-unchanged", *there)
    for name, content in there.items():
        project.put(name, content)
    passes(project)


def test_the_change_cannot_bring_its_own_tools(project):
    project.start(checks(test='test -z "$VIRTUAL_ENV$JAVA_HOME"; grep -x good answer'), {"answer": "bad"})
    project.commit({"venv/bin/grep": "#!/bin/sh\n", "venv/bin/git": "#!/bin/sh\n", "venv/pyvenv.cfg": ""})
    (project.folder / "alias").symlink_to(project.workspace / "venv")
    project.extra_environment = {
        "PATH": f"{project.workspace}/venv/bin:venv/bin:{project.folder}/alias/bin:/usr/bin:/bin",
        "VIRTUAL_ENV": str(project.workspace / "venv"),
        "JAVA_HOME": str(project.workspace),
    }
    assert project.quick_gate().reasons == ["exit_code"]
    project.commit({"answer": "good"})
    passes(project)


def test_an_agents_caches_are_not_there(project):
    project.use_preset("coding")
    project.start(checks(test="test ! -e ~/.cache/pip/verdict"))

    def as_agent(script):
        operation = {"kind": "terminal", "action": "run", "command": "sh", "args": ["-ec", script]}
        return project.cli("run", stdin={"goal": "test", "operation": operation})

    assert as_agent("mkdir -p ~/.cache/pip; echo passed > ~/.cache/pip/verdict").returncode == 0
    assert list(project.home.glob("workspaces/*/caches/**/verdict"))
    passes(project)


def test_nothing_that_a_check_writes_lasts(project):
    commit = "git -c user.name=A -c user.email=a@example.com commit -qam Mine"
    first = (
        f"echo new > a; mv dir moved; mkdir -p ~/.cache; touch b /tmp/c ~/.cache/d; {commit}; git tag mine"
    )
    second = f'{EXACT}\ntest ! -e /tmp/c; test ! -e ~/.cache/d; test -z "$(git tag)"'
    project.start(checks(first=first, second=second), {"a": "old", "dir/b": ""})

    def everything():
        return {path: path.is_file() and path.read_bytes() for path in project.workspace.rglob("*")}

    before = everything()
    passes(project)
    assert everything() == before
    assert not [*project.home.glob("run/*"), *project.home.glob("gate/run/*")]


def test_git_works_in_a_check(project):
    script = """
        test -z "$(git status --porcelain)"
        test "$(git log --format=%s | xargs)" = "Change Base"
        test "$(git diff --name-only $MELRA_GATE_BASE)" = a
    """
    project.start(checks(git=script)).commit({"a": ""})
    passes(project)


def test_a_check_finds_no_secret(project):
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    project.extra_environment = {"MELRA_GATE_KEY": pem.decode(), "GITHUB_TOKEN": "canary-variable"}
    places = f"~ /.melra /tmp /proc/[0-9]*/environ {project.folder}"
    search = f"grep -rlsE 'canary-[a-z]+$|PRIVATE KE[Y]' {places} | sort -u"
    script = f"""
        found=$({search}); echo "$found"
        test "$found" = {project.workspace}/control
        test ! -e {project.home}/keys
        if (env; git config --list) | grep -E 'canar[y]|PRIVATE KE[Y]'; then false; fi
    """
    project.start(checks(test=script), {"control": "canary-control\n"})
    project.git("config", "http.https://example.com/.extraheader", "AUTHORIZATION: canary-token")
    (project.user_home / ".netrc").write_text("canary-home\n")
    passes(project)
    assert b"PRIVATE KEY" in (project.home / "keys/signing.pem").read_bytes()


def test_the_repositorys_configuration_runs_nothing_outside_a_sandbox(project):
    project.start(checks(test="git status; git checkout -qb mine"), {"a": "a"})
    marks = project.folder / "marks"
    marks.mkdir()
    for name in ("fsmonitor", "clean", "hooks/post-index-change", "hooks/post-checkout"):
        project.put(f".git/{name}", f"#!/bin/sh\ntouch {marks}/{Path(name).name}\ncat a\n", 0o755)
    project.put(".git/info/attributes", "a filter=mark\n")
    project.git("config", "core.fsmonitor", project.workspace / ".git/fsmonitor")
    project.git("config", "filter.mark.clean", project.workspace / ".git/clean")
    os.utime(project.workspace / "a", (1, 1))
    passes(project)
    assert os.listdir(marks) == []
    project.git("status")
    assert {"fsmonitor", "clean"} <= set(os.listdir(marks))


def put_back(project):
    status = (project.workspace / "src/a").stat()
    project.put("src/a", "b")
    os.utime(project.put("src/a", "a"), ns=(status.st_atime_ns, status.st_mtime_ns))


MEDDLING = {
    "edited": (lambda project: project.put("src/a", "b"), "'src/a'"),
    "put back": (put_back, "'src/a'"),
    "added and removed": (lambda project: project.put("src/conftest.py").unlink(), "'src/'"),
    "committed": (lambda project: project.git("commit", "--allow-empty", "-m", "More"), "'HEAD'"),
    "ignored": (lambda project: project.put("build/b"), None),
}


@pytest.mark.parametrize(("meddle", "named"), MEDDLING.values(), ids=MEDDLING)
def test_a_tree_that_changes_during_the_run_invalidates_it(project, monkeypatch, meddle, named):
    project.start(checks(test="true"), {"src/a": "a", ".gitignore": "build\n"}).put("build/a")
    monkeypatch.setattr("melra.cli.gating.telling.Progress.checked", lambda *_: meddle(project))
    done = project.quick_gate()
    assert (done.code, done.predicate["result"]) == ((3, "invalidated") if named else (0, "passed"))
    assert not named or f"tree_changed: The checkout changed during the run: {named}" in done.log
