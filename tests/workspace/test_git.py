"""Git works inside as it does outside, around hidden files and beside other writers."""

import shutil

import pytest
import trio

from melra.effects.terminal import running
from tests.support.site import command, python, sh
from tests.support.trees import before_each_call, error_of, held_paths, snapshot

SECRETS = {".env": "edited\n", "conf/.env": "tracked\n", "junk/.env": "untracked\n"}


def script(text, **fields):
    return sh(f"set -e; {text}", **fields)


def commit_all(site, message, cwd=None):
    site.git("add", "-A", cwd=cwd)
    site.git("commit", "--allow-empty", "-m", message, cwd=cwd)


def make_repository(site, *options):
    """Two branches that have diverged, and hidden files: one edited, one clean and one untracked."""
    site.use_preset("coding")
    site.git("init", *options)
    for path in (".env", "conf/.env", "conf/app", "src/deep/a", "src/b", "notes"):
        site.put(path, "tracked\n")
    commit_all(site, "first")
    site.git("checkout", "-b", "side")
    site.put("src/b", "side\n")
    commit_all(site, "side")
    site.git("checkout", "main")
    site.put("notes", "second\n")
    commit_all(site, "second")
    for path, content in SECRETS.items():
        site.put(path, content)


@pytest.fixture
def repository(site):
    make_repository(site)


@pytest.fixture
def worktree(site):
    """The workspace is a linked worktree of the repository that this gives."""
    make_repository(site)
    main = site.workspace.rename(site.folder / "main")
    site.git("worktree", "add", "-b", "work", site.workspace, cwd=main)
    for path, content in SECRETS.items():
        site.put(path, content)
    return main


def subjects(site, *revisions, cwd=None):
    return site.git("log", "--format=%s", *revisions, cwd=cwd).split()


def marked(site, cwd=None):
    return [row for row in site.git("ls-files", "-v", cwd=cwd).splitlines() if not row.startswith("H ")]


def assert_secrets_intact(site):
    assert {path: (site.workspace / path).read_text() for path in SECRETS} == SECRETS
    assert site.git("log", "--all", "--format=%s", "--", *SECRETS).split() == ["first"]
    assert site.git("status", "--porcelain") == " M .env\n?? junk/\n"
    assert marked(site) == []
    site.git("fsck", "--strict")


# A script, and the subjects of the branch afterwards.
WORK = [
    ("echo 1 > new; git add -A; git commit -m add", "add second first"),
    ("echo 2 > new; git commit -am all; git commit --amend -m amended .", "amended add second first"),
    ("echo 3 | tee new > u; git stash -u; git stash pop; git stash; rm u", "amended add second first"),
    ("echo 4 > new; git checkout -- .; git clean -fdx; git reset --hard @~2", "second first"),
    ("git checkout side; git checkout -; git merge -m m side; git reset --hard @^", "second first"),
    ("git rebase side", "second side first"),
    ("git mv src lib; git commit -m mv; git gc -q --prune=now", "mv second side first"),
    ("mv conf etc; git add -A; git commit -m etc; git branch -D side", "etc mv second side first"),
    ("rm -rf ./* .env; git commit -am rm", "rm etc mv second side first"),
]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["repository", "worktree"])
async def test_daily_work_needs_no_approval_and_never_touches_a_hidden_file(site, request, layout):
    request.getfixturevalue(layout)
    async with site.kernel() as agent:
        assert (await agent.ok(command("git", "status", "--porcelain")))["output"]["stdout"] == ""
        for text, expected in WORK:
            await agent.ok(script(text))
            assert subjects(site) == expected.split()
            assert_secrets_intact(site)
    assert site.git("log", "-1", "--format=%an <%ae>") == "Test User <user@example.com>\n"


@pytest.mark.parametrize(
    "setting", ["index.version=4", "core.splitIndex=true", "core.untrackedCache=true", "sha256"]
)
async def test_every_form_of_index_is_shielded(site, setting):
    make_repository(site, *(["--object-format=sha256"] if setting == "sha256" else []))
    if "=" in setting:
        site.git("config", *setting.split("="))
        (site.workspace / ".git/index").unlink()
        site.git("reset")
    async with site.kernel() as agent:
        for name in ("one", "two"):
            site.git("status")
            await agent.ok(script(f"echo {name} | tee notes > {name}; git add -A; git commit -m {name}"))
            assert_secrets_intact(site)
    assert site.git("show", "--format=", "--name-only").split() == ["notes", "two"]


@pytest.mark.usefixtures("repository")
async def test_the_users_own_marks_stay(site):
    site.git("update-index", "--skip-worktree", ".env", "notes")
    async with site.kernel() as agent:
        await agent.ok(script("echo > new; git add -A"))
    assert marked(site) == ["S .env", "S notes"]


@pytest.mark.usefixtures("repository")
async def test_what_takes_a_hidden_file_out_of_the_index_waits_for_a_person(site):
    async with site.kernel() as agent:
        for text in ("git read-tree HEAD; git commit -am x", "git rm --sparse conf/.env", "rm .git/index"):
            assert held_paths(await agent.do(script(text))) == [".git/index"]
        assert (
            error_of(await agent.do(script("git commit -am x", writes=[".git"]))) == "writes_hold_git_index"
        )
        await agent.do(script("git add -A || git commit -am x", writes=["."]))
        await agent.ok(script("git commit --allow-empty -am control", writes=["src"]))
    assert subjects(site) == ["control", "second", "first"]
    assert_secrets_intact(site)


@pytest.mark.parametrize("layout", ["repository", "worktree"])
async def test_hiding_the_git_folder_hides_history(site, request, layout):
    request.getfixturevalue(layout)
    folder = site.git("rev-parse", "--absolute-git-dir").strip()
    show = script(f"echo > touched; git --git-dir={folder} show HEAD:.env || true")
    async with site.kernel() as agent:
        assert (await agent.ok(show))["output"]["stdout"] == "tracked\n"
        site.put(".melraignore", ".git\n")
        assert (await agent.ok(show))["output"]["stdout"] == ""


@pytest.mark.usefixtures("repository")
async def test_a_folder_can_be_renamed_by_any_program(site):
    before = snapshot(site.workspace / "src", times=True)
    node = command("node", "-e", "require('fs').renameSync('b', 'c')")
    async with site.kernel() as agent:
        await agent.ok(command("git", "mv", "src", "a"))
        await agent.ok(python("import os; os.rename('a', 'b')"))
        await agent.ok(node)
    assert snapshot(site.workspace / "c", times=True) == before
    assert not any((site.workspace / name).exists() for name in ("src", "a", "b"))


@pytest.mark.usefixtures("repository")
async def test_a_folder_with_a_tracked_hidden_file_moves_without_it_or_revealed(site):
    async with site.kernel() as agent:
        await agent.ok(script("git mv conf etc || mv conf etc; git add -A; git commit -m mv"))
        assert site.git("ls-files", "conf", "etc").split() == ["conf/.env", "etc/app"]
        assert_secrets_intact(site)
        held = await agent.do(script("git mv conf private", reveal=["conf/.env"]))
        assert held_paths(held) == ["conf/.env"]
        await agent.execute(held["task"])
    assert site.git("status", "--porcelain", "-uno") == " M .env\nR  conf/.env -> private/.env\n"


@pytest.mark.usefixtures("repository")
async def test_a_hidden_file_moved_in_the_index_alone_is_held_and_keeps_no_mark(site):
    async with site.kernel() as agent:
        held = await agent.do(script("git mv --sparse conf/.env conf/.env.old"))
        assert held_paths(held) == [".git/index"]
        await agent.execute(held["task"])
    assert site.git("ls-files", "-v", "conf") == "H conf/.env.old\nH conf/app\n"
    assert (site.workspace / "conf/.env").read_text() == "tracked\n"


async def test_a_linked_worktrees_hooks_and_config_and_its_neighbours_are_held(site, worktree):
    common, own = worktree / ".git", "worktrees/workspace"
    before = snapshot(common)
    async with site.kernel() as agent:
        for name in ("hooks/pre-commit", "HEAD", f"{own}/commondir", f"{own}/config.worktree"):
            assert held_paths(await agent.do(script(f"echo x > {common}/{name}"))) == [f"{common}/{name}"]
        assert held_paths(await agent.do(script("git config core.fsmonitor x"))) == [f"{common}/config"]
        assert held_paths(await agent.do(script("echo gitdir: x > .git"))) == [".git"]
        assert snapshot(common) == before
        await agent.ok(script(f"test ! -e {worktree}/notes; git branch -u main"))
    assert site.git("config", "branch.work.merge") == "refs/heads/main\n"


async def test_a_git_file_opens_no_repository_that_does_not_point_back(site, worktree):
    for pointer in (worktree / ".git", worktree / ".git/worktrees/other"):
        shutil.copytree(
            worktree / ".git/worktrees/workspace", worktree / ".git/worktrees/other", dirs_exist_ok=True
        )
        (worktree / ".git/worktrees/other/gitdir").write_text(f"{worktree}/other/.git\n")
        site.put(".git", f"gitdir: {pointer}\n")
        async with site.kernel() as agent:
            await agent.ok(script(f"test ! -e {worktree}/.git/config"))


@pytest.mark.parametrize("place", ["above", "inside"])
async def test_a_submodule_commits_from_above_and_as_the_workspace(site, place):
    make_repository(site)
    origin = site.workspace.rename(site.folder / "origin")
    top = site.workspace
    top.mkdir()
    site.git("init")
    site.git("-c", "protocol.file.allow=always", "submodule", "add", origin, "sub")
    commit_all(site, "top")
    site.workspace, cwd = (top / "sub", ".") if place == "inside" else (top, "sub")
    folder = (f"{top}/" if place == "inside" else "") + ".git/modules/sub"
    async with site.kernel() as agent:
        await agent.ok(script("echo x > notes; git commit -am inner; git gc -q", cwd=cwd))
        hook = script("git config core.pager x; echo > $(git rev-parse --git-path hooks/update)", cwd=cwd)
        assert held_paths(await agent.do(hook)) == [f"{folder}/config", f"{folder}/hooks/update"]
        if place == "above":
            await agent.ok(script("git commit -am outer; git submodule update"))
            assert site.git("status", "--porcelain") == ""
    assert site.git("show", "--format=%s", "--name-only", cwd=top / "sub").split() == ["inner", "notes"]
    assert marked(site, top / "sub") == []


@pytest.mark.usefixtures("repository")
async def test_a_copy_of_a_repository_carries_none_of_our_marks(site):
    async with site.kernel() as agent:
        await agent.ok(script("mkdir copy; cp -r .git copy"))
    assert marked(site, site.workspace / "copy") == []


@pytest.mark.usefixtures("repository")
async def test_a_stopped_rebase_goes_on_later_but_may_leave_no_command_behind(site):
    site.put("src/b", "main\n")
    site.git("commit", "-m", "clash", "src/b")
    async with site.kernel() as agent:
        held = await agent.do(script("! git rebase --exec true side"))
        assert held_paths(held) == [".git/rebase-merge/git-rebase-todo"]
        await agent.ok(script("! git rebase side"))
        await agent.ok(script("echo both > src/b; git add -A; GIT_EDITOR=true git rebase --continue"))
    assert subjects(site) == ["clash", "second", "side", "first"]
    assert_secrets_intact(site)


@pytest.mark.parametrize(
    ("ours", "packs"),
    [
        ("git commit --allow-empty -m ours", False),
        ("git commit --allow-empty -m ours", True),
        ("git gc -q", False),
    ],
)
@pytest.mark.parametrize("layout", ["repository", "worktree"])
async def test_a_commit_made_outside_meanwhile_is_never_lost(site, request, monkeypatch, layout, ours, packs):
    request.getfixturevalue(layout)
    # With no reflog, and perhaps no file for the branch, there is the least to notice it by.
    shutil.rmtree(site.workspace / site.git("rev-parse", "--git-common-dir").strip() / "logs")
    site.git("config", "core.logAllRefUpdates", "false")
    pack = (lambda: site.git("pack-refs", "--all")) if packs else (lambda: None)
    pack()

    def theirs():
        site.git("commit", "--allow-empty", "-m", "theirs")
        pack()

    async with site.kernel() as agent:
        with monkeypatch.context() as patch:
            before_each_call(patch, running, "_collect", theirs)
            assert error_of(await agent.do(script(ours))) == "change_set_conflict"
        await agent.ok(script(ours))
    assert subjects(site)[-3:] == ["theirs", "second", "first"]
    assert_secrets_intact(site)


@pytest.mark.usefixtures("repository")
async def test_a_held_commit_does_not_replace_one_that_was_packed_meanwhile(site):
    shutil.rmtree(site.workspace / ".git/logs")
    site.git("config", "core.logAllRefUpdates", "false")
    site.git("pack-refs", "--all")
    move_side = "git update-ref refs/heads/side $(git commit-tree -p side -m ours side^{tree})"
    async with site.kernel() as agent:
        held = await agent.do(script(f"{move_side}; echo > .envrc"))
        site.git(
            "branch",
            "-f",
            "side",
            site.git("commit-tree", "-p", "side", "-m", "theirs", "side^{tree}").strip(),
        )
        site.git("pack-refs", "--all")
        assert error_of(await agent.execute(held["task"])) == "change_set_conflict"
    assert subjects(site, "side") == ["theirs", "side", "first"]


@pytest.mark.usefixtures("repository")
async def test_of_writers_inside_each_lands_or_is_told(site):
    landed = []

    async def commit(agent, name):
        done = await agent.do(script(f"echo > {name}; git add {name}; git commit -m {name}"))
        if done["task"]["status"] == "verified_success":
            landed.append(name)
        else:
            assert error_of(done) == "change_set_conflict"

    async with site.kernel() as one, site.kernel() as other, trio.open_nursery() as nursery:
        for number, agent in enumerate([one, other] * 2):
            nursery.start_soon(commit, agent, f"c{number}")
    assert landed and sorted(subjects(site)[:-2]) == sorted(landed)
    assert_secrets_intact(site)


@pytest.mark.usefixtures("repository")
async def test_a_lock_that_git_holds_is_waited_for(site, monkeypatch):
    lock = site.workspace / ".git/refs/heads/main.lock"

    async def finish_theirs():
        while not (site.workspace / ".git/index.lock").is_symlink():  # noqa: ASYNC110
            await trio.sleep(0.005)
        lock.rename(lock.with_suffix(""))

    theirs = site.git("commit-tree", "-p", "main", "-m", "theirs", "main^{tree}")
    before_each_call(monkeypatch, running, "_collect", lambda: lock.write_text(theirs))
    async with site.kernel() as agent, trio.open_nursery() as nursery:
        nursery.start_soon(finish_theirs)
        done = await agent.do(script("echo > notes; git commit -am ours"))
        nursery.cancel_scope.cancel()
    assert error_of(done) == "change_set_conflict"
    assert subjects(site) == ["theirs", "second", "first"]
    assert list((site.workspace / ".git").rglob("*.lock")) == []


async def test_no_phantom_files_inside_outside_or_afterwards(site, monkeypatch):
    site.use_preset("coding")
    site.git("init")
    site.put("real")
    before, meanwhile = snapshot(site.workspace), []
    before_each_call(monkeypatch, running, "_collect", lambda: meanwhile.append(snapshot(site.workspace)))
    async with site.kernel() as agent:
        assert error_of(await agent.do(script("git add -A; kill -KILL $$"))) == "terminal_killed:SIGKILL"
        done = await agent.ok(script("git add -A; git status --porcelain; ls -A"))
    assert done["output"]["stdout"] == "A  real\n.git\nreal\n"
    assert meanwhile == [before]
    assert site.git("status", "--porcelain", "--ignored") == "A  real\n"


@pytest.mark.usefixtures("repository")
async def test_git_s_talk_of_a_sparse_checkout_is_explained(site):
    async with site.kernel() as agent:
        [hint] = (await agent.do(script("git mv conf etc")))["output"]["blocked"]
    assert "no sparse checkout" in hint["what"]
