"""An edit made outside, while a command runs or its changes wait, is reported and never overwritten."""

import pytest

from melra.effects.terminal import running
from tests.support.site import file
from tests.support.trees import before_each_call, error_of, held_paths, script, sh, snapshot

START = "mkdir d; echo a > a; echo b > b; echo f > d/f; chmod 755 d"
# What the command does, what someone does meanwhile, and the path that is reported.
CONFLICTS = {
    "both edit": ("echo ours > a", "echo theirs > a", "a"),
    "edit that hides its time": ("echo ours > a", "echo z > a; touch -d @1000 a", "a"),
    "save by rename": ("echo ours > a", "echo theirs > t; mv t a", "a"),
    "both create": ("echo ours > n", "echo theirs > n", "n"),
    "delete of an edited file": ("rm a", "echo theirs > a", "a"),
    "edit of a deleted file": ("echo ours >> a", "rm a", "a"),
    "edit of a deleted file, and a delete": ("echo ours >> a; rm b", "rm a", "a"),
    "edit of a deleted file, and a rename": ("echo ours >> a; mv b c", "rm a", "a"),
    "edit in a deleted folder, and a delete": ("echo ours >> d/f; rm b", "rm -r d", "d"),
    "edit of a file with a new mode": ("echo ours > a", "chmod 700 a", "a"),
    "delete of a folder with a new file": ("rm -r d", "echo theirs > d/new", "d/new"),
    "delete of a folder with a new folder": ("rm -r d", "mkdir d/new", "d/new"),
    "file onto a new folder": ("echo ours > n", "mkdir n", "n"),
    "both set a folder's mode": ("chmod 750 d", "chmod 700 d", "d"),
    "folder swapped for a link": ("echo ours > d/new", "mv d e; ln -s e d", "d"),
    "write into a deleted folder": ("echo ours > d/new", "rm -r d", "d"),
}
AGREEMENTS = {
    "other files": ("echo ours > a; echo ours > d/ours", "echo theirs > b; echo theirs > d/theirs"),
    "same edit": ("echo same > a", "echo same > a"),
    "same delete": ("rm a", "rm a"),
    "same new folder": ("mkdir -p n; echo ours > n/ours", "mkdir n; echo theirs > n/theirs"),
}


@pytest.fixture(params=["while it runs", "while it is held"])
def race(request, site, monkeypatch):
    """Runs a command and an outside edit. Gives the outcome, and the tree as that edit left it."""

    async def run(ours, theirs):
        sh(site.workspace, START)
        edited = {}

        def edit():
            sh(site.workspace, theirs)
            edited.update(snapshot(site.workspace, times=True))

        async with site.kernel() as agent:
            if request.param == "while it is held":
                held = await agent.do(script(f"{ours}; echo > .envrc"))
                assert held_paths(held) == [".envrc"]
                edit()
                return await agent.execute(held["task"]), edited
            before_each_call(monkeypatch, running, "_collect", edit)
            return await agent.do(script(f"{ours}; echo > bystander")), edited

    return run


@pytest.mark.parametrize("name", CONFLICTS)
async def test_a_conflict_names_its_path_and_applies_nothing(site, race, name):
    ours, theirs, path = CONFLICTS[name]
    done, edited = await race(ours, theirs)
    assert error_of(done) == "change_set_conflict"
    assert repr(path) in done["task"]["advice"]["cause"]
    assert (snapshot(site.workspace, times=True), done["receipt"]["changes"]) == (edited, [])


@pytest.mark.parametrize("name", AGREEMENTS)
async def test_edits_that_do_not_collide_are_both_kept(site, race, name):
    ours, theirs = AGREEMENTS[name]
    done, _ = await race(ours, theirs)
    assert done["task"]["status"] == "verified_success"
    control = site.folder / "control"
    control.mkdir()
    sh(control, f"{START}; {theirs}; {ours} 2>/dev/null || true")
    assert snapshot(control).items() <= snapshot(site.workspace).items()
    assert len(snapshot(site.workspace)) == len(snapshot(control)) + 1


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("echo ours > d/new", "chmod 700 d"), ("echo ours > d/f", "mv d old; mv spare d")],
    ids=["new mode", "another folder"],
)
async def test_a_folder_changed_under_a_running_command_is_not_put_back(site, monkeypatch, ours, theirs):
    sh(site.workspace, f"{START}; mkdir spare; echo spare > spare/f")
    before_each_call(monkeypatch, running, "_collect", lambda: sh(site.workspace, theirs))
    async with site.kernel() as agent:
        assert error_of(await agent.do(script(ours))) == "change_set_conflict"


@pytest.mark.parametrize(
    "ours", ["mv a n", "mv a n; echo >> n", "echo >> a; mv a n", "mv a n; echo new > a", "mv d n; mv n/f f"]
)
async def test_a_rename_is_not_taken_for_a_deletion_outside(site, monkeypatch, ours):
    sh(site.workspace, START)
    before_each_call(monkeypatch, running, "_collect", lambda: sh(site.workspace, "rm b"))
    async with site.kernel() as agent:
        await agent.ok(script(ours))
    control = site.folder / "control"
    control.mkdir()
    sh(control, f"{START}; rm b; {ours}")
    assert snapshot(site.workspace) == snapshot(control)


async def test_an_edit_just_before_the_command_is_no_conflict(site):
    async with site.kernel(warm=True) as agent:
        for number in range(5):
            task = await agent.plan(script("echo ours >> a"))
            target = site.put("a", f"{number}\n")
            assert (await agent.execute(task))["task"]["status"] == "verified_success"
            assert target.read_text() == f"{number}\nours\n"


async def test_a_conflict_is_reported_though_much_content_is_still_to_be_sent(site):
    async with site.kernel() as agent:
        held = await agent.do(script("seq 900000 > big; echo > .envrc"))
        site.put("big", "theirs")
        assert error_of(await agent.execute(held["task"])) == "change_set_conflict"


@pytest.mark.parametrize(
    "theirs", ["mkdir to", "rm -r from", "rm from/work", "echo new > from/work", "touch from/new"]
)
async def test_a_held_move_loses_nothing_when_either_end_has_changed(site, theirs):
    site.put("from/.envrc", "rc")
    site.put("from/work", "the only copy")
    async with site.kernel() as agent:
        held = await agent.do(file("move", "from", destination="to"))
        assert held_paths(held) == ["to/.envrc"]
        sh(site.workspace, theirs)
        edited = snapshot(site.workspace)
        done = await agent.execute(held["task"])
    assert snapshot(site.workspace) == edited
    assert error_of(done) == "change_set_conflict"
