import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import trio

from melra.contract.errors import MelraError
from melra.mesh.worktrees import inspect, resolve


def by_the_contract(repository):
    """Both digests, from the user's own Git."""

    def said(*arguments):
        done = subprocess.run(
            ["git", *arguments], cwd=repository.workspace, env=repository.environment, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="replace")

    whole = b"herdr-worktree-v1\0tracked\0"
    whole += said("diff", "--binary", "--full-index", "--no-ext-diff", repository.base, "--").encode()
    paths = said("ls-files", "--others", "--exclude-standard", "-z").split("\0")[:-1]
    for path in sorted(paths, key=lambda each: each.encode("utf-16-be")):
        place = repository.workspace / path
        rest = (
            f"symlink\0{os.readlink(place)}".encode()
            if place.is_symlink()
            else b"file\0" + place.read_bytes()
        )
        whole += f"untracked\0{path}\0".encode() + rest
    status = said("status", "--porcelain=v1", "--untracked-files=all").encode()
    return hashlib.sha256(status).hexdigest(), hashlib.sha256(whole).hexdigest()


def digests(evidence):
    return evidence.status_sha256, evidence.worktree_sha256


def make_a_mess(repository):
    repository.branch_off(
        {"old": "moved\n" * 9, "latin": b"caf\xe9\n", "blob": b"\0\1", "run": "x", "gone": "x"}
    )
    repository.commit({"committed": "1"})
    repository.git("mv", "old", "new")
    for path, content in {
        "latin": b"th\xe9\n",
        "blob": b"\0\2",
        "\uff5e": "1",
        "\U0001f600": b"\xff",
    }.items():
        repository.put(path, content)
    repository.put("deep/a b.log", "")
    repository.put("run", "x", 0o755)
    repository.link("link", "/nowhere")
    (repository.workspace / "gone").unlink()


async def test_a_new_worktree_is_clean_and_says_where_it_stands(repository):
    repository.branch_off()
    (alias := repository.folder / "alias").symlink_to(repository.workspace)
    evidence = await inspect(repository.environment, str(alias), repository.base)
    assert evidence.to_json() == {
        "worktree": str(repository.workspace),
        "repositoryRoot": repository.git("rev-parse", "--show-toplevel").strip(),
        "gitDir": repository.git("rev-parse", "--absolute-git-dir").strip(),
        "gitCommonDir": str(repository.primary / ".git"),
        "branch": "lane",
        "head": repository.base,
        "statusSha256": hashlib.sha256(b"").hexdigest(),
        "worktreeSha256": hashlib.sha256(b"herdr-worktree-v1\0tracked\0").hexdigest(),
        "changed": [],
        "isClean": True,
    }


async def test_the_digests_are_those_of_the_users_own_git(repository):
    make_a_mess(repository)
    evidence = await repository.inspect()
    assert digests(evidence) == by_the_contract(repository)
    assert not evidence.is_clean
    assert evidence.changed == [
        *("blob", "committed", "deep/a b.log", "gone", "latin", "link", "new", "old", "run"),
        *("\uff5e", "\U0001f600"),
    ]


@pytest.mark.parametrize(
    "setting",
    [
        "--global core.quotePath false",
        "--global status.renames false",
        "--global diff.noprefix true",
        "--global core.excludesFile ~/rules",
        "--local core.excludesFile ~/rules",
        "--global core.attributesFile ~/attributes",
        "--local core.fileMode false",
    ],
)
async def test_the_users_settings_count(repository, setting):
    make_a_mess(repository)
    (repository.user_home / "rules").write_text("*.log\n")
    (repository.user_home / "attributes").write_text("latin binary\n")
    before = by_the_contract(repository)
    repository.git("config", *setting.split())
    evidence = await repository.inspect()
    assert digests(evidence) == by_the_contract(repository) != before
    assert ("deep/a b.log" in evidence.changed) == ("excludes" not in setting)
    assert ("run" in evidence.changed) == ("fileMode" not in setting)


@pytest.mark.parametrize(("line", "changed"), [("fileMode", ["README"]), ("fileMode =", [])])
async def test_a_setting_with_no_value_is_on_and_an_empty_one_is_off(repository, line, changed):
    repository.branch_off()
    with open(repository.primary / ".git/config", "a") as config:
        config.write(f"[core]\n{line}\n")
    (repository.workspace / "README").chmod(0o755)
    assert bool(repository.status) == bool(changed)
    assert await repository.changed() == changed


async def test_changes_count_from_since(repository):
    repository.branch_off()
    since = repository.commit({"earlier": "1"})
    repository.commit({"later": "1"})
    assert await repository.changed() == ["earlier", "later"]
    assert await repository.changed(since=since) == ["later"]


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
async def test_an_index_flag_hides_nothing(repository, flag):
    repository.branch_off({"edited": "1", "removed": "1", "kept": "1"})
    repository.git("update-index", flag, "edited", "removed", "kept")
    repository.put("edited", "2")
    (repository.workspace / "removed").unlink()
    assert repository.status == ""
    assert await repository.changed() == ["edited", "removed"]


async def test_what_only_the_index_has_changed_counts(repository):
    repository.branch_off({".gitignore": "secret\n", "staged": "1", "node_modules/kept": "1"})
    repository.put("staged", "2")
    repository.put("secret", "2")
    repository.git("add", "--force", "staged", "secret")
    repository.put("staged", "1")
    repository.git("rm", "--cached", "node_modules/kept")
    assert await repository.changed() == ["node_modules/kept", "secret", "staged"]


@pytest.mark.parametrize(("attribute", "content"), [("ident", "$Id: ab $\n"), ("text", "$Id$\r\n")])
async def test_a_writers_attributes_hide_nothing(repository, attribute, content):
    repository.branch_off({"theirs/file": "$Id$\n"})
    repository.commit({".gitattributes": f"file {attribute}\n", "theirs/file": content})
    assert (repository.status, repository.git("diff", "--name-only", "main")) == ("", ".gitattributes\n")
    assert await repository.changed() == [".gitattributes", "theirs/file"]


async def test_a_writers_ignore_rules_hide_nothing(repository):
    repository.branch_off({".gitignore": "*.log\n"})
    for path, content in {"theirs/.gitignore": "*\n", "theirs/file": "", "theirs/usual.log": ""}.items():
        repository.put(path, content)
    assert repository.status == ""
    assert await repository.changed() == ["theirs/.gitignore", "theirs/file"]


async def test_what_the_bases_rules_convert_has_not_changed(repository):
    repository.git("config", "filter.upper.clean", "tr A-Z a-z")
    repository.git("config", "filter.upper.smudge", "tr a-z A-Z")
    rules = "*.bat text eol=crlf\n*.id ident\n*.up filter=upper\n"
    repository.branch_off(
        {".gitattributes": rules, "a.bat": "1\n", "b.bat": "1\n", "c.id": "$Id$", "d.up": "d"}
    )
    assert [(repository.workspace / each).read_bytes() for each in ("a.bat", "d.up")] == [b"1\r\n", b"D"]
    assert await repository.changed() == []
    repository.put("b.bat", "2\r\n")
    assert await repository.changed() == ["b.bat"]


async def test_a_large_file_is_compared_with_its_pointer(repository):
    pointer = (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{hashlib.sha256(b'1').hexdigest()}\nsize 1\n"
    )
    repository.branch_off({".gitattributes": "*.big filter=lfs\n", "a.big": pointer, "b.big": pointer})
    repository.put("a.big", "1")
    repository.put("b.big", "2")
    assert await repository.changed() == ["b.big"]


async def test_what_a_sparse_checkout_leaves_out_has_not_changed(repository):
    repository.branch_off({"in/a": "1", "out/b": "1"})
    repository.git("sparse-checkout", "set", "in")
    assert not (repository.workspace / "out").exists()
    assert await repository.changed() == []


async def test_a_checkout_is_sparse_however_that_is_spelt(repository):
    repository.branch_off({"in/a": "1", "out/b": "1"})
    repository.git("sparse-checkout", "set", "in")
    repository.git("config", "--worktree", "core.sparseCheckout", "Yes")
    assert await repository.changed() == []
    repository.git("config", "--worktree", "core.sparseCheckout", "No")
    assert await repository.changed() == ["out/b"]


async def test_a_submodule_that_is_said_to_be_ignored_is_looked_at(repository):
    (library := repository.folder / "library").mkdir()
    (library / "file").write_text("1")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "First"]):
        repository.git(*arguments, cwd=library)
    local = ("-c", "protocol.file.allow=always", "submodule")
    repository.git(*local, "add", library, "sub")
    repository.git("config", "-f", ".gitmodules", "submodule.sub.ignore", "all")
    repository.branch_off()
    assert await repository.changed() == []
    repository.git(*local, "update", "--init")
    assert await repository.changed() == []
    repository.put("sub/file", "2")
    assert (repository.status, await repository.changed()) == ("", ["sub"])
    repository.git("commit", "-am", "Second", cwd=repository.workspace / "sub")
    assert (repository.status, await repository.changed()) == ("", ["sub"])


async def test_a_folder_that_became_a_link_to_a_copy_has_changed(repository):
    repository.branch_off({"a/file": "1", "b/file": "1"})
    repository.git("update-index", "--skip-worktree", "a/file")
    repository.link("a", "b")
    assert await repository.changed() == ["a", "a/file"]


async def test_untracked_scratch_folders_are_left_out(repository):
    repository.set_policy(sandbox={"scratch": ["made/"]})
    repository.branch_off({".tox/kept": "1"})
    left_out = ("node_modules/a/b", "src/__pycache__/a.pyc", "made/a", "venv/a")
    for path in (*left_out, "build/mine", ".tox/new", "src/.venv"):
        repository.put(path)
    repository.put("venv/.gitignore", "*\n")
    evidence = await repository.inspect()
    assert evidence.changed == [".tox/new", "build/mine", "src/.venv"]
    assert digests(evidence) == by_the_contract(repository)


async def test_a_name_that_is_not_utf8_comes_back_printable(repository):
    repository.branch_off()
    repository.commit({os.fsdecode(b"caf\xe9"): "1"}, "--quiet")
    repository.put(os.fsdecode(b"th\xe9"))
    assert await repository.changed() == ["caf\\xe9", "th\\xe9"]


async def test_a_tag_of_the_same_name_does_not_rename_the_branch(repository):
    repository.branch_off().git("tag", "lane")
    assert (await repository.inspect()).branch == "lane"


async def test_a_program_in_the_configuration_cannot_leave_the_sandbox(repository):
    repository.branch_off({".gitattributes": "README filter=own\n"})
    marks = [repository.folder / "mark", repository.workspace / "mark", repository.primary / ".git/mark"]
    repository.git("config", "filter.own.clean", f"touch {' '.join(map(str, marks))}; cat")
    repository.put("README", "Edited.\n")
    assert await repository.changed() == ["README"]
    assert not any(map(Path.exists, marks))
    repository.git("diff")
    assert all(map(Path.exists, marks))


async def test_each_refusal_has_its_code(repository):
    repository.branch_off({"sub/file": "1"})
    lane, base = repository.workspace, repository.base

    async def code(worktree=lane, base=base):
        with pytest.raises(MelraError) as refusal:
            await inspect(repository.environment, str(worktree), base)
        return refusal.value.code

    shutil.copytree(lane, copy := repository.folder / "copy")
    assert await code("lane") == "worktree_not_absolute"
    assert await code(f"{lane}\0") == "worktree_path_invalid"
    assert await code(lane / "missing") == "worktree_not_found"
    assert await code(repository.user_home) == "repository_not_found"
    assert await code(lane / "sub") == "worktree_not_top_level"
    assert await code(repository.primary) == "worktree_is_primary"
    assert await code(copy) == "worktree_not_linked"
    assert await code(base="0" * 40) == await code(base="--all") == await code(base="\0") == "ref_not_found"
    repository.git("commit", "--allow-empty", "-m", "Later", cwd=repository.primary)
    assert await code(base=repository.git("rev-parse", "main").strip()) == "base_not_ancestor"
    repository.git("init", "nested")
    assert await code() == "worktree_entry_unsupported"
    repository.git("switch", "--detach")
    assert await code() == "worktree_detached"


async def test_more_changes_than_anyone_could_review_are_refused(repository):
    blob = repository.branch_off().git("rev-parse", "HEAD:README").strip()
    entries = "".join(f"100644 {blob}\tmany/{number:06}\n" for number in range(100_001)).encode()
    adding = ["git", "update-index", "--index-info"]
    await trio.run_process(adding, stdin=entries, cwd=repository.workspace, env=repository.environment)
    with pytest.raises(MelraError, match="worktree_too_large"):
        await repository.inspect()


async def test_a_repository_can_name_its_objects_by_sha256(repository):
    shutil.rmtree(repository.workspace / ".git")
    repository.git("init", "--object-format=sha256")
    repository.branch_off({"edited": "1"}).put("edited", "2")
    evidence = await repository.inspect()
    assert (len(evidence.head), evidence.changed) == (64, ["edited"])


async def test_twenty_at_once_agree(repository):
    make_a_mess(repository)
    found = []

    async def look():
        found.append(digests(await repository.inspect()))

    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(look)
    assert found == [by_the_contract(repository)] * 20


async def test_a_name_is_resolved_in_the_checkout_that_is_given(repository):
    repository.branch_off({"sub/file": "1"})
    head, environment = repository.commit(), repository.environment
    assert await resolve(environment, repository.workspace / "sub", "HEAD") == head
    assert await resolve(environment, repository.primary, "HEAD") == repository.base
    repository.git("tag", "main")
    for name, code in {"main": "ref_ambiguous", "missing": "ref_not_found", "^lane": "ref_not_found"}.items():
        with pytest.raises(MelraError, match=code):
            await resolve(environment, repository.primary, name)
