"""What a writer does with Git every day goes through, with nobody asked."""

import hashlib

import pytest
import trio

from tests.lanes.team import API, WEB, Team, script
from tests.support.jobs import unique_seconds, until
from tests.support.sandboxes import running_with

COMMIT = "echo {0} >> src/api/a.py; git commit -qam {0}"
CONFLICT = "echo one > src/api/a.py; git commit -qam one; echo two > src/api/a.py; git commit -qam two"
DROP_FIRST = "GIT_SEQUENCE_EDITOR='sed -i 1d' git rebase -qi HEAD~2"


async def run(agent, *scripts):
    """Each lands on its own."""
    for each in scripts:
        done = await agent.ok(script(each))
        assert "hold" not in done["receipt"]


def subjects(team):
    assert team.git("fsck", "--strict", "--no-dangling") == ""
    assert team.git("status", "--porcelain") == ""
    return team.git("log", "--format=%s", API.branch).split("\n")


def pack(team):
    team.git("gc", "-q")
    assert not (team.common / "refs/heads" / API.branch).exists()


PREPARATIONS = {
    "plain": lambda team: None,
    "packed": pack,
    "split index": lambda team: team.git("config", "core.splitIndex", "true"),
    "many files": lambda team: team.git("config", "feature.manyFiles", "true"),
    "sha256": lambda team: None,
}


@pytest.mark.parametrize("kind", PREPARATIONS)
async def test_everyday_git(site, kind):
    team = Team(site, *(["--object-format=sha256"] if kind == "sha256" else []))
    PREPARATIONS[kind](team)
    main = team.git("rev-parse", "main")
    async with team.agent(API) as agent:
        await run(
            agent,
            "git status",
            # The copy is an object that is there already, whose time Git renews.
            "echo new > src/api/new.py; cp README.md src/api/copy.md; git add -A",
            "git commit -qm draft",
            "git commit -q --amend -m 'ref: a subject that looks like a symbolic ref'",
            "git mv src/api/a.py src/api/c.py; git rm -q src/api/b.py; git commit -qm moved",
            "git reset -q --soft HEAD~; git restore --staged .; git restore .; git clean -qfd",
            COMMIT.format("lost"),
            "git reset -q --hard HEAD~",
            "echo shared > uv.lock; git commit -qam lock; git revert --no-edit HEAD",
        )
    assert subjects(team) == [
        'Revert "lock"',
        "lock",
        "ref: a subject that looks like a symbolic ref",
        "first",
    ]
    assert team.git("rev-parse", "main") == main


@pytest.mark.parametrize("rerere", ["true", "false"])
async def test_a_rebase_that_stops_is_finished_by_later_commands(team, rerere):
    team.git("config", "rerere.enabled", rerere)
    async with team.agent(API) as agent:
        await run(agent, CONFLICT, f"! {DROP_FIRST}")
        assert "rebase in progress" in team.git("status")
        await run(agent, "git rebase --abort", f"! {DROP_FIRST}")
        await run(agent, "echo settled > src/api/a.py; git add src/api", "git rebase --continue")
        await run(agent, "echo more >> src/api/a.py; git commit -qa --fixup HEAD")
        await run(agent, "GIT_SEQUENCE_EDITOR=true git rebase -qi --autosquash main")
    assert subjects(team) == ["two", "first"]
    assert (team.api / "src/api/a.py").read_text() == "settled\nmore\n"
    assert not (team.common / "rr-cache").exists()


async def test_without_a_lane_a_resolution_is_recorded_for_every_branch(team):
    team.git("config", "rerere.enabled", "true")
    async with team.agent(None) as control:
        await run(control, CONFLICT, f"! {DROP_FIRST}", "echo x > src/api/a.py; git rerere")
    assert list(team.common.glob("rr-cache/*/postimage"))


async def test_other_commands_that_stop_half_way(team):
    async with team.agent(API) as agent:
        await run(agent, CONFLICT)
        await run(agent, "git bisect start HEAD main", "git bisect bad", "git bisect reset")
        await run(agent, "! git revert --no-edit HEAD~ HEAD", "git revert --abort")
        await run(agent, "! git cherry-pick HEAD~", "git cherry-pick --abort")
        await run(agent, "! git rebase --apply --onto main HEAD~", "git rebase --abort")
        await run(agent, "! git rebase --rebase-merges --onto main HEAD~", "git rebase --abort")
        await run(agent, "echo x >> src/api/b.py; git rebase --autostash -f main; git restore .")
        # As lint-staged does.
        await run(agent, "echo x >> src/api/b.py; git stash -q; git stash pop -q; git restore .")
    assert subjects(team) == ["two", "one", "first"]


async def test_two_lanes_commit_the_same_objects_at_once(team):
    rounds = 6

    async def commit(agent, folder, number):
        files = f"for n in $(seq 12); do echo {number}-$n > {folder}/{number}-$n; done"
        await run(agent, f"{files}; git add {folder}; git commit -qm {number}")

    async with team.agent(API) as api, team.agent(WEB, team.web) as web:
        for number in range(rounds):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(commit, api, "src/api", number)
                nursery.start_soon(commit, web, "src/web", number)
    assert len(subjects(team)) == int(team.git("rev-list", "--count", WEB.branch)) == rounds + 1


async def test_a_lane_lands_objects_while_anothers_command_holds_the_same(team):
    def commit(folder):
        files = f"for n in $(seq 40); do echo $n > {folder}/$n; echo {folder} $n > {folder}/own-$n; done"
        return f"{files}; git add {folder}; git commit -qm {folder}"

    def sleeping():
        return [each for each in running_with(seconds) if each.info["cmdline"][0] == "sleep"]

    seconds = unique_seconds()
    async with team.agent(API) as api, team.agent(WEB, team.web) as web, trio.open_nursery() as nursery:
        nursery.start_soon(run, api, f"{commit('src/api')}; sleep {seconds} || true")
        await until(sleeping)
        await run(web, commit("src/web"))
        sleeping()[0].terminate()
    assert subjects(team) == ["src/api", "first"]
    assert team.git("log", "-1", "--format=%s", WEB.branch) == "src/web"


async def test_an_object_that_is_unpacked_in_many_pieces(team):
    async with team.agent(API) as agent:
        await run(agent, "(head -c 3M /dev/urandom; head -c 9M /dev/zero) > src/api/large; : > src/api/empty")
        await run(agent, "git add src/api; git commit -qm large")
    assert subjects(team) == ["large", "first"]


async def test_an_lfs_object_lands_under_its_digest(team):
    name = hashlib.sha256(b"large\n").hexdigest()
    folder = f"lfs/objects/{name[:2]}/{name[2:4]}"
    async with team.agent(API) as agent:
        await run(agent, f"cd $COMMON; mkdir -p {folder} lfs/tmp; echo large > {folder}/{name}")
    assert (team.common / folder / name).read_text() == "large\n"


async def test_a_commit_can_be_undone(team):
    async with team.agent(API) as agent:
        done = await agent.ok(script(COMMIT.format("mistake")))
        await agent.ok({"kind": "history", "action": "undo", "taskId": done["task"]["id"]})
    assert subjects(team) == ["first"]
