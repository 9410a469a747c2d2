"""In the common Git folder a writer can only add objects and move its own branch."""

import hashlib
import shlex

import pytest

from melra.workspace import git_changes
from tests.lanes.team import API, script

EDIT = "echo more >> src/api/a.py"
COMMIT = f"{EDIT}; git commit -qam more"
OBJECT = "$COMMON/objects/$(git rev-parse main:README.md | sed 's,..,&/,')"
REBASE = "mkdir $OWN/rebase-merge; cd $OWN/rebase-merge"

# Each with what the refusal must name or advise.
REFUSED = {
    "main": (f"{COMMIT}; git update-ref refs/heads/main HEAD", "refs/heads/main"),
    "another lane's branch": (f"{COMMIT}; git update-ref refs/heads/web HEAD", "Stay on your branch"),
    "a branch beside its own": ("git branch lanes/api2", "refs/heads/lanes/api2"),
    "stash": (f"{EDIT}; git stash -q", "Commit the work"),
    "tag": ("git tag main", "refs/tags/main"),
    "note": ("git notes add -m note", "refs/notes"),
    "replacement": (f"{COMMIT}; git replace main:src/api/a.py HEAD:src/api/a.py", "refs/replace"),
    "pack": ("git repack -q", "objects/pack"),
    "packed refs": ("git pack-refs --all --no-prune", "packed-refs"),
    "commit graph": ("git commit-graph write --reachable", "objects/info/commit-graph"),
    "alternates": ("echo /tmp > $COMMON/objects/info/alternates", "objects/info/alternates"),
    "grafts": ("mkdir $COMMON/info; git rev-parse main > $COMMON/info/grafts", "info/grafts"),
    "shallow": ("git rev-parse main > $COMMON/shallow", "shallow"),
    "harmless setting": ("git config user.name Other", "git -c"),
    "hook": ("echo true > $COMMON/hooks/pre-commit", "hooks/pre-commit"),
    "the primary checkout's HEAD": ("git rev-parse main > $COMMON/HEAD", "'HEAD'"),
    "another worktree": ("rm $COMMON/worktrees/web/index", "worktrees/web/index"),
    "an object removed": (f"rm -f {OBJECT}", "objects/"),
    "an object changed": (f"chmod u+w {OBJECT}; echo x >> {OBJECT}", "objects/"),
    "an object closed": (f"chmod 040 {OBJECT}", "objects/"),
    "a folder of objects closed": (f"chmod 500 $(dirname {OBJECT})", "objects/"),
    "own branch deleted": ("rm $COMMON/refs/heads/lanes/api", "refs/heads/lanes/api"),
    "own branch symbolic": ("git symbolic-ref refs/heads/lanes/api refs/heads/main", "refs/heads/lanes/api"),
    "own branch a link": ("ln -sf ../main $COMMON/refs/heads/lanes/api", "refs/heads/lanes/api"),
    "own reflog a link": ("ln -sf $COMMON/config $COMMON/logs/refs/heads/lanes/api", "logs/refs/heads"),
    "HEAD on main": ("git symbolic-ref HEAD refs/heads/main", "Stay on your branch"),
    "ORIG_HEAD on main": ("git symbolic-ref ORIG_HEAD refs/heads/main", "ORIG_HEAD"),
    "a file that hides main": ("git rev-parse HEAD > $OWN/main", "worktrees/api/main"),
    "a ref of the worktree": ("git update-ref refs/worktree/x HEAD", "refs/worktree"),
    "commondir": ("echo $COMMON > $OWN/commondir", "commondir"),
    "gitdir": ("echo /tmp/.git > $OWN/gitdir", "gitdir"),
    "worktree settings": ("touch $OWN/config.worktree", "config.worktree"),
    "sparse checkout": ("mkdir $OWN/info; echo /src > $OWN/info/sparse-checkout", "whole checkout"),
    "a rebase of main": (f"{REBASE}; echo refs/heads/main > head-name", "head-name"),
    "a rebase that moves others": (f"{REBASE}; echo refs/heads/main > update-refs", "--no-update-refs"),
    "a rebase that deletes main": (f"{REBASE}; echo refs/heads/main > refs-to-delete", "refs-to-delete"),
    "the .git file": ("echo >> .git", "'.git'"),
}


@pytest.mark.parametrize("case", REFUSED)
async def test_what_is_shared_cannot_be_changed(team, case):
    text, said = REFUSED[case]
    assert said in await team.refuses(API, script(text), "lane_git_refused")


def loose(named, packed, mode="444"):
    """A command that writes the Python expression `packed` under the name of the object `named`."""
    name = hashlib.sha1(named, usedforsecurity=False).hexdigest()
    code = shlex.quote(f"import sys; from zlib import compress; sys.stdout.buffer.write({packed})")
    path = f"{name[:2]}/{name[2:]}"
    return script(f"cd $COMMON/objects; mkdir -p {name[:2]}; python3 -c {code} > {path}; chmod {mode} {path}")


GOOD = b"blob 5\0good\n"
FORGED = {
    "other content": (GOOD, r"compress(b'blob 5\0evil\n')"),
    "cut short": (GOOD, f"compress({GOOD})[:-1]"),
    "followed by more": (GOOD, f"compress({GOOD}) + b'x'"),
    "not packed": (GOOD, repr(GOOD)),
    "empty": (GOOD, "b''"),
    "a wrong size": (b"blob 9\0x", r"compress(b'blob 9\0x')"),
    "an unknown type": (b"blub 1\0x", r"compress(b'blub 1\0x')"),
}


@pytest.mark.parametrize("case", FORGED)
async def test_an_object_must_be_what_its_name_says(team, case):
    await team.refuses(API, loose(*FORGED[case]), "lane_git_object_invalid")


async def test_a_true_object_lands_however_it_was_packed(team):
    async with team.agent(API) as agent:
        await agent.ok(loose(GOOD, f"compress({GOOD}, 0)"))
    assert team.git("cat-file", "-p", hashlib.sha1(GOOD, usedforsecurity=False).hexdigest()) == "good"


async def test_an_object_that_nobody_could_read_is_refused(team):
    async with team.agent(API) as agent:
        done = await agent.do(loose(GOOD, f"compress({GOOD})", mode="000"))
    assert done["task"]["error"] == "lane_git_refused"


async def test_objects_are_unpacked_only_so_far(team, monkeypatch):
    monkeypatch.setattr(git_changes, "MAX_INFLATED_BYTES", 3 << 20)
    both = "for n in 2000000 2000001; do head -c $n /dev/zero | git hash-object -w --stdin; done"
    await team.refuses(API, script(both), "lane_git_objects_too_large")


async def test_an_lfs_object_must_have_its_digest(team):
    forged = f"mkdir -p $COMMON/lfs/objects/ab/ab; echo evil > $COMMON/lfs/objects/ab/ab/{'ab' * 32}"
    await team.refuses(API, script(forged), "lane_git_object_invalid")


STAGED = {
    "removed": "git rm -q --cached src/web/build/tracked.js",
    "changed": "git update-index --cacheinfo 100644,$(git rev-parse main:uv.lock),src/web/page.js",
    "in a split index": "git update-index --split-index; git rm -q --cached src/web/page.js",
    "with no index": "rm $OWN/index",
}


@pytest.mark.parametrize("case", STAGED)
async def test_nothing_outside_the_scopes_can_be_staged(team, case):
    assert "git add" in await team.refuses(API, script(STAGED[case]), "lane_staged_outside_scopes")
