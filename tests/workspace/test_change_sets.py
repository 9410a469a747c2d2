"""What a command writes on its overlay reaches the workspace as a change set."""

import json
import os
import shutil

import pytest
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.site import Site, file, python
from tests.support.trees import error_of, git, kinds, mode_of, script, sh, sha256, snapshot

START = """
mkdir -p d/e empty; echo a > a; echo b > b; echo f > d/f; echo g > d/e/g; ln -s d link
touch -h -d @1000 a b d/f d/e/g link
"""
SCRIPTS = {
    "create": "mkdir -p n/m; echo x > n/m/x; cp n/m/x n/twin; : > n/void",
    "modify": "echo more >> a; sed -i s/b/c/ b",
    "delete": "rm a link; rm -r d; rmdir empty",
    "chmod": "chmod 755 a; chmod 700 d",
    "links": "ln -s /etc/passwd out; ln -sfn a link; ln -s none dangling; ln b hard",
    "link and file alike": "ln -s same one; printf same > two; printf other > three; ln -s other zed",
    "file to folder": "rm a; mkdir a; echo x > a/x",
    "folder to file": "rm -r d; echo x > d",
    "folder to link": "rm -r d; ln -s empty d",
    "link to folder": "rm link; mkdir link; echo x > link/f",
    "file to link": "rm a; ln -s b a",
    "replaced folder": "rm -r d; mkdir -p d/e; echo new > d/e/new; echo f > d/f",
    "renames": "mv a c; mv b a; mv d moved",
    "closed": "mkdir -p n/m; echo x > n/m/x; chmod 0 n/m/x n/m n; echo y > d/y; chmod 500 d",
    "odd names": "echo x > \"$(printf 'caf\\351')\"; echo y > 'two words'; echo z > \"$(printf 'a\\nb')\"",
    "many files": "mkdir n; for i in $(seq 1200); do echo $i > n/$i; done",
    "large file": "seq 500000 > big; seq 300000 >> a",
}


@pytest.mark.parametrize("name", SCRIPTS)
async def test_a_command_leaves_the_tree_that_it_would_leave_if_run_directly(site, name):
    control = site.folder / "control"
    control.mkdir()
    sh(control, START + SCRIPTS[name])
    sh(site.workspace, START)
    async with site.kernel() as agent:
        done = await agent.ok(script(SCRIPTS[name]))
    assert snapshot(site.workspace) == snapshot(control)
    assert done["receipt"]["undoable"] is True


async def test_the_receipt_lists_exactly_what_changed(site):
    sh(site.workspace, START + "chmod 644 b")
    async with site.kernel() as agent:
        done = await agent.ok(
            script("echo A > a; chmod 755 b; rm -r d/e; ln -s a new; touch t; rm t; : <> d/f")
        )
    a, b = sha256("a\n"), sha256("b\n")
    assert done["receipt"]["changes"] == [
        {"path": "a", "kind": "modified", "type": "file", "before": a, "after": sha256("A\n")},
        {"path": "b", "kind": "modified", "type": "file", "before": b, "after": b, "mode": "755"},
        {"path": "d/e", "kind": "deleted", "type": "directory"},
        {"path": "d/e/g", "kind": "deleted", "type": "file", "before": sha256("g\n")},
        {"path": "new", "kind": "created", "type": "symlink", "after": sha256("a")},
    ]
    assert {item["type"]: item["passed"] for item in done["receipt"]["evidence"]}["changes_applied"]


async def test_files_and_links_keep_the_times_that_the_command_gave_them(site):
    sh(site.workspace, START)
    text = """
        echo x > new; echo x > a; ln -s a l; touch -h -d @2000.5 new a b l link
        chmod 700 d/f; touch -d @0 z"""
    async with site.kernel() as agent:
        await agent.ok(script(text))
    times = {
        name: round(state[2] / 1e9, 3)
        for name, state in snapshot(site.workspace, times=True).items()
        if state[1:]
    }
    assert times == {
        **dict.fromkeys(["new", "a", "b", "l", "link"], 2000.5),
        "d/f": 1000,
        "d/e/g": 1000,
        "z": 0,
    }


async def test_setuid_bits_sockets_and_fifos_do_not_leave_the_sandbox(site):
    code = """if True:
        import os, socket
        open("tool", "w").close(); os.chmod("tool", 0o6755); os.mkdir("d"); os.chmod("d", 0o3755)
        os.mkfifo("pipe"); socket.socket(socket.AF_UNIX).bind("socket")
        print(oct(os.stat("tool").st_mode), *sorted(os.listdir()))"""
    async with site.kernel() as agent:
        done = await agent.ok(python(code))
    assert done["output"]["stdout"] == "0o106755 d pipe socket tool\n"
    assert snapshot(site.workspace) == {"tool": ("-rwxr-xr-x", b""), "d": ("drwxr-xr-x",)}


async def test_a_fifo_in_the_workspace_goes_only_if_the_command_removed_it(site):
    sh(site.workspace, "mkfifo touched removed")
    async with site.kernel() as agent:
        done = await agent.ok(script("touch -c touched; rm removed"))
    assert (kinds(done), os.listdir(site.workspace)) == ({"removed": "deleted"}, ["touched"])


async def test_a_later_command_can_open_and_remove_what_an_earlier_one_closed(site):
    async with site.kernel() as agent:
        await agent.ok(script("mkdir -p n/m; echo x > n/m/x; chmod 0 n/m/x n/m n"))
        assert mode_of(site.workspace / "n") == 0
        await agent.ok(script("chmod 700 n; chmod 700 n/m; rm -rf n"))
    assert snapshot(site.workspace) == {}


async def test_a_change_of_mode_does_not_reach_a_hard_link_outside(site):
    outside = site.folder / "outside"
    outside.hardlink_to(site.put("a", "A", 0o600))
    async with site.kernel() as agent:
        await agent.ok(script("chmod 777 a"))
    assert (mode_of(outside), mode_of(site.workspace / "a")) == (0o600, 0o777)


async def test_changes_apply_whatever_the_exit_code(site):
    async with site.kernel() as agent:
        done = await agent.do(script("echo x > a; exit 3"))
    assert (done["task"]["status"], done["output"]["exitCode"]) == ("failed", 3)
    assert (kinds(done), (site.workspace / "a").read_text()) == ({"a": "created"}, "x\n")


@pytest.mark.parametrize(
    ("ending", "timeout_ms", "code"),
    [("kill -9 $$", 30_000, "terminal_killed:SIGKILL"), ("sleep 60", 1500, "terminal_timed_out")],
)
async def test_a_kill_or_a_timeout_discards_the_changes(site, ending, timeout_ms, code):
    sh(site.workspace, START)
    before = snapshot(site.workspace, times=True)
    async with site.kernel() as agent:
        done = await agent.do(script(f"echo x > a; rm -r d; echo wrote; {ending}", timeoutMs=timeout_ms))
    assert (error_of(done), done["output"]["stdout"], done["receipt"]["changes"]) == (code, "wrote\n", [])
    assert snapshot(site.workspace, times=True) == before


async def test_a_tree_too_deep_to_name_is_refused_whole(site):
    code = "import os, sys\nfor _ in range(int(sys.argv[1])): os.mkdir('n' * 200); os.chdir('n' * 200)"
    async with site.kernel() as agent:
        assert error_of(await agent.do(python(code, "25"))) == "path_too_long"
        assert snapshot(site.workspace) == {}
        await agent.ok(python(code, "19"))


async def test_more_content_than_the_journal_takes_is_refused_and_a_large_removal_is_not_undoable(
    site, monkeypatch
):
    monkeypatch.setattr("melra.effects.handler.MAX_SET_BYTES", 100)
    site.put("large", "x" * 101)
    async with site.kernel() as agent:
        assert error_of(await agent.do(script("head -c 101 /dev/zero > a"))) == "change_set_too_large"
        assert (await agent.ok(script("head -c 100 /dev/zero > a")))["receipt"]["undoable"] is True
        assert (await agent.ok(script("rm large")))["receipt"]["undoable"] is False


async def test_a_commit_made_in_the_sandbox_is_a_sound_commit_outside(site):
    site.put("a", "A")
    async with site.kernel() as agent:
        await agent.ok(script("git init -q; git config user.name Ana; git config user.email a@example.org"))
        await agent.ok(script("git add a; git commit -qm first; git checkout -qb topic; git gc -q"))
    git(site.workspace, "fsck", "--strict")
    assert git(site.workspace, "log", "--format=%s").stdout == b"first\n"
    assert git(site.workspace, "status", "--porcelain").stdout == b""


_PATHS = st.sampled_from(["a", "b", "d", "d/e", "d/f", "d/e/g", "link", "link/f", "n", "n/m"])
_STEPS = st.one_of(
    st.builds("echo {} > {}".format, st.integers(0, 2), _PATHS),
    st.builds("echo {} >> {}".format, st.integers(0, 2), _PATHS),
    st.builds("rm -rf {}".format, _PATHS),
    st.builds("mkdir -p {}".format, _PATHS),
    st.builds("rm -rf {0}; mkdir {0}".format, _PATHS),
    st.builds("rm -rf {0}; echo new > {0}".format, _PATHS),
    st.builds("chmod {} {}".format, st.sampled_from(["700", "755"]), _PATHS),
    st.builds("ln -sfT {} {}".format, _PATHS, _PATHS),
    st.builds("mv -T {} {}".format, _PATHS, _PATHS),
    st.builds("cp -RT {} {}".format, _PATHS, _PATHS),
)


_FILE_EFFECTS = st.one_of(
    st.builds(file, st.just("write"), _PATHS, content=st.sampled_from(["0\n", "new"])),
    st.builds(file, st.just("delete"), _PATHS, recursive=st.just(True)),
    st.builds(file, st.just("move"), _PATHS, destination=_PATHS, overwrite=st.just(True)),
)


def _fresh_site(tmp_path):
    folder = tmp_path / "example"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "control").mkdir(parents=True)
    site = Site(folder)
    # Some effects are meant to fail, and must not stop those that follow.
    site.use_preset("coding", circuitBreaker={"threshold": 0})
    sh(site.workspace, START)
    return site


def _ignoring_errors(steps):
    return "".join(f"({step}) 2>/dev/null || true\n" for step in steps)


async def _undo(agent, **which):
    done = await agent.do({"kind": "history", "action": "undo", **which})
    task = done["task"]
    assert task["status"] == "verified_success" or "nothing_to_undo" in json.dumps(task), task
    return task["id"]


@pytest.mark.slow
@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(_STEPS, min_size=3, max_size=8), min_size=1, max_size=3))
def test_any_file_operations_give_the_same_tree_as_run_directly_and_undo_restores_the_start(tmp_path, tasks):
    site = _fresh_site(tmp_path)
    control, start = site.folder / "control", snapshot(site.workspace)
    sh(control, START)

    async def run():
        async with site.kernel() as agent:
            for steps in tasks:
                sh(control, _ignoring_errors(steps))
                await agent.ok(script(_ignoring_errors(steps)))
                assert snapshot(site.workspace) == snapshot(control)
            undo = await _undo(agent, since="1h")
            assert snapshot(site.workspace) == start
            await _undo(agent, taskId=undo)
            assert snapshot(site.workspace) == snapshot(control)

    trio.run(run)


@pytest.mark.slow
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(_FILE_EFFECTS, min_size=4, max_size=10), st.booleans())
def test_any_file_effects_are_undone_one_by_one_or_all_together(tmp_path, effects, together):
    site = _fresh_site(tmp_path)

    async def run():
        async with site.kernel() as agent:
            past = [(snapshot(site.workspace), (await agent.do(effect))["task"]["id"]) for effect in effects]
            for before, task_id in past[:1] if together else reversed(past):
                await _undo(agent, **{"since": "1h"} if together else {"taskId": task_id})
                assert snapshot(site.workspace) == before

    trio.run(run)
