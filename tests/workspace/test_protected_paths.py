"""A change to what something outside will later run or obey waits for a person."""

import pytest

from melra.contract.errors import MelraError
from melra.kernel.approvals import Answer
from tests.support.site import CALLER, file
from tests.support.trees import git, held_paths, kinds, script, sh, snapshot

REPOSITORY = "git init -q;"
# The workspace as it starts, a command, and the paths for which it is held.
HELD = {
    "envrc": ("", "echo x > .envrc", [".envrc"]),
    "other case": ("", "echo x > .ENVRC", [".ENVRC"]),
    "deep and new": ("", "mkdir -p a/b/.claude; echo x > a/b/.claude/s.json", ["a/b/.claude/s.json"]),
    "editor": (
        "mkdir .vscode; touch .vscode/tasks.json",
        "echo x > .vscode/tasks.json",
        [".vscode/tasks.json"],
    ),
    "removal": ("touch .mcp.json", "rm .mcp.json", [".mcp.json"]),
    "rename to": ("touch plain", "mv plain .envrc", [".envrc"]),
    "rename of a folder": ("mkdir d; touch d/s.json", "mv d .claude", [".claude/s.json"]),
    "hard link": ("touch plain", "ln plain .envrc", [".envrc"]),
    "new link for a folder": ("mkdir d", "ln -s d .claude", [".claude"]),
    "through a link": ("touch .envrc; ln -s .envrc door", "echo x > door", [".envrc"]),
    "target of a link": ("ln -s env.sh .envrc", "echo x > env.sh", ["env.sh"]),
    "target of a deep link": ("mkdir d; ln -s env.sh d/.envrc", "echo x > d/env.sh", ["d/env.sh"]),
    "target of a linked folder": ("mkdir d; ln -s d .claude", "echo x > d/s.json", ["d/s.json"]),
    "link on the way": ("ln -s one via; ln -s via/rc .envrc", "ln -sfT two via", ["via"]),
    "new link above": ("mkdir -p d/git; touch d/git/config", "ln -s d .config", [".config"]),
    "old link above": ("mkdir -p d/git; ln -s d .config", "echo x > d/git/config", ["d/git/config"]),
    "hook": (REPOSITORY, "echo x > .git/hooks/pre-commit", [".git/hooks/pre-commit"]),
    "hook made runnable": (
        REPOSITORY + "touch .git/hooks/pre-push",
        "chmod +x .git/hooks/pre-push",
        [".git/hooks/pre-push"],
    ),
    "sample made a hook": (REPOSITORY, "cd .git/hooks; cp update.sample update", [".git/hooks/update"]),
    "sample that a hook links to": (
        REPOSITORY + "ln -s x.sample .git/hooks/update",
        "echo x > .git/hooks/x.sample",
        [".git/hooks/x.sample"],
    ),
    "target of a hook": (REPOSITORY + "ln -s ../../check .git/hooks/update", "echo x > check", ["check"]),
    "hook in a new repository": (
        "",
        "git init -q a/b; echo x > a/b/.git/hooks/update",
        ["a/b/.git/hooks/update"],
    ),
    "hook in a bare repository": ("git init -q --bare r", "echo x > r/hooks/update", ["r/hooks/update"]),
    "repository made around a config": ("mkdir r; touch r/config", "echo x > r/HEAD", ["r/HEAD"]),
    "git file": ("mkdir d", "echo 'gitdir: ../r' > d/.git", ["d/.git"]),
    "config": (REPOSITORY, "git config core.fsmonitor ./x", [".git/config"]),
    "remote": (REPOSITORY, "git remote add origin ../r", [".git/config"]),
    "included config": (REPOSITORY + "git config include.path ../shared", "echo > shared", ["shared"]),
    "hooksPath": (REPOSITORY + "git config core.hooksPath t/h", "mkdir -p t/h; echo > t/h/x", ["t/h/x"]),
    "hooksPath, absolute": (
        REPOSITORY + 'git config core.hooksPath "$PWD/h"; mkdir h',
        "echo > h/x",
        ["h/x"],
    ),
    "hooksPath, the top": (REPOSITORY + "git config core.hooksPath .", "touch pre-commit a", ["pre-commit"]),
    "hooksPath, nested": (
        "git init -q r; cd r; git config core.hooksPath h; mkdir h",
        "echo > r/h/x",
        ["r/h/x"],
    ),
    "hooksPath, included": (
        REPOSITORY + "git config include.path ../shared; git config -f shared core.hooksPath h; mkdir h",
        "echo > h/x",
        ["h/x"],
    ),
    "hooksPath, in the first of many included": (
        REPOSITORY + "for n in $(seq 50); do printf '[include]\\npath = ../c%s\\n' $n; done >> .git/config;"
        "git config -f c1 core.hooksPath h; mkdir h",
        "echo > h/x",
        ["h/x"],
    ),
    "hooksPath, from the user's home": (
        REPOSITORY + 'git config core.hooksPath "~/${PWD##*/}/h"; mkdir h',
        "echo > h/x",
        ["h/x"],
    ),
    "included config, from the user's home": (
        REPOSITORY + 'git config include.path "~/${PWD##*/}/shared"',
        "echo > shared",
        ["shared"],
    ),
    "hooksPath, new link above": (REPOSITORY + "git config core.hooksPath t/h", "ln -s d t", ["t"]),
    "hooksPath, a worktree's own": (
        REPOSITORY + "git -c user.name=a -c user.email=a@example.org commit -qm x --allow-empty;"
        "git config extensions.worktreeConfig true; git worktree add -q w; cd w;"
        "git config --worktree core.hooksPath h; mkdir h",
        "echo > w/h/x",
        ["w/h/x"],
    ),
}
NOT_HELD = {
    "similar names": ("", "mkdir hooks claude; touch envrc .envrc.example config hooks/pre-commit claude/s"),
    "empty folder": ("", "mkdir .vscode"),
    "time only": ("touch .envrc", "touch -d @1000 .envrc"),
    "git init": ("", "git init -q"),
    "harmless config": (REPOSITORY, "git config branch.main.remote origin; git config user.name Ana"),
    "beside hooksPath": (REPOSITORY + "git config core.hooksPath t/h", "mkdir -p t/h2; touch t/h2/x t/x"),
    "named like hooks in the user's home": (
        REPOSITORY + "git config core.hooksPath '~/h'",
        "mkdir h; touch h/x",
    ),
    "config that includes itself": (
        REPOSITORY + "git config includeIf.onbranch:other.path config",
        "touch a",
    ),
    "beside a link's target": ("ln -s env.sh .envrc", "touch other.sh"),
    "beside an anchored path": ("", "mkdir -p .config/app d; touch .config/app/x d/.bashrc"),
}


@pytest.mark.parametrize("name", HELD)
async def test_a_protected_change_is_held_and_nothing_lands(site, name):
    start, text, paths = HELD[name]
    sh(site.workspace, start)
    before = snapshot(site.workspace)
    async with site.kernel() as agent:
        assert held_paths(await agent.do(script(f"touch bystander; {text}"))) == paths
    assert snapshot(site.workspace) == before


@pytest.mark.parametrize("name", NOT_HELD)
async def test_a_change_that_nothing_obeys_is_not_held(site, name):
    start, text = NOT_HELD[name]
    sh(site.workspace, start)
    async with site.kernel() as agent:
        assert kinds(await agent.ok(script(text)))


async def test_policy_adds_to_the_protected_paths_and_takes_from_them(site):
    site.set_policy(sandbox={"protected": ["ci/*.yml", "!.envrc"]})
    async with site.kernel() as agent:
        assert held_paths(await agent.do(script("ln -s elsewhere ci"))) == ["ci"]
        assert held_paths(await agent.do(script("mkdir ci; touch ci/a.yml ci/b .envrc"))) == ["ci/a.yml"]


async def test_executing_a_held_task_applies_what_was_shown_and_does_not_run_it_again(site):
    site.put(".envrc", "old\n")
    text = "cat /proc/sys/kernel/random/uuid | tee .envrc; echo ran >> .count"
    async with site.kernel() as agent:
        held = await agent.do(script(text))
    token = held["output"]["stdout"]
    assert held["diff"].startswith("diff --git a/.envrc b/.envrc\n")
    assert f"-old\n+{token}" in held["diff"] and "+ran\n" in held["diff"]
    assert "receipt" not in held
    async with site.kernel() as agent:
        done = await agent.execute(held["task"])
    assert done["task"]["status"] == "verified_success"
    assert kinds(done) == {".count": "created", ".envrc": "modified"}
    assert [(site.workspace / name).read_text() for name in (".envrc", ".count")] == [token, "ran\n"]


async def test_the_approval_of_a_command_does_not_approve_its_held_changes(site):
    async with site.kernel() as agent:
        task = await agent.plan(script("echo x > .envrc"))
        held = await agent.execute(task)
        for answer in (None, Answer(task["approval"]["phrase"], task["approval"]["approvalId"])):
            with pytest.raises(MelraError, match=r"^approval_"):
                await agent.kernel.execute(task["id"], CALLER, answer)
        assert snapshot(site.workspace) == {}
        await agent.execute(held["task"])
    assert (site.workspace / ".envrc").exists()


async def test_a_write_approved_by_name_is_not_held_again(site):
    async with site.kernel() as agent:
        await agent.ok(file("write", ".claude/settings.json", content="{}"))
        await agent.ok(file("delete", ".claude", recursive=True))


async def test_a_moved_folder_that_brings_a_protected_file_is_held_with_its_content_shown(site):
    site.put("draft/settings.json", "run this\n")
    before = snapshot(site.workspace / "draft", times=True)
    async with site.kernel() as agent:
        held = await agent.do(file("move", "draft", destination=".claude"))
        assert held_paths(held) == [".claude/settings.json"]
        assert "+run this\n" in held["diff"]
        assert "output" not in held
        assert (await agent.execute(held["task"]))["task"]["status"] == "verified_success"
    assert snapshot(site.workspace / ".claude", times=True) == before
    assert not (site.workspace / "draft").exists()


async def test_git_makes_the_same_tree_from_a_held_diff(site):
    start = (
        "seq 100 > long; seq 3000 > huge; printf 'no end' > cut; echo x > gone; echo x > tool; echo > 'a b'"
    )
    text = """
        echo x > .envrc; sed -i '5d;50s/$/x/;100d' long; sed -i '1500s/$/x/' huge; echo ' now' >> cut; rm gone
        chmod +x tool; ln -s long link; echo y > 'a b'
        printf 'a\\r\\n' > "$(printf 'new\\n+line')"; : > void"""
    control = site.folder / "control"
    control.mkdir()
    sh(control, f"umask 022; {start}")
    sh(site.workspace, f"umask 022; {start}")
    async with site.kernel() as agent:
        held = await agent.do(script(text))
        await agent.execute(held["task"])
    git(control, "apply", stdin=held["diff"].encode())
    assert snapshot(site.workspace) == snapshot(control)


async def test_neither_a_nul_nor_a_long_diff_hides_a_protected_file(site):
    async with site.kernel() as agent:
        held = await agent.do(
            script("printf 'a\\0b' > .bin; seq 90000 > .big; printf '\\0\\nrun\\n' > .envrc")
        )
    assert "+run\n" in held["diff"] and held["diffTruncated"] is True
