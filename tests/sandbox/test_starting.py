"""Hosts on which a sandbox starts with difficulty, or not at all."""

import os
import shlex

import pytest

from tests.support.sandboxes import ONLY_BUBBLEWRAP, SUPERVISOR, as_ordinary_user, on_altered_host, supervise
from tests.support.site import SYSTEM_PATH, command, file, python, shell

REFUSALS = {
    "bwrap_refused_by_apparmor": "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted",
    "bwrap_too_old": "bwrap: Unknown option --disable-userns",
    "bwrap_proc_refused": "bwrap: Can't mount proc on /newroot/proc: Operation not permitted",
    "user_namespaces_unavailable": "bwrap: Creating new namespace failed: nesting depth exceeded (ENOSPC)",
    "sandbox_start_failed": "",
}


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


async def failures_of_a_write_and_a_command(site):
    marks = [site.workspace / "written", site.folder / "ran"]
    async with site.kernel() as agent:
        wrote = await agent.do(file("write", "written", content="x"))
        ran = await agent.do(python(f"open({str(marks[1])!r}, 'w')"))
    assert not any(mark.exists() for mark in marks)
    assert [done["task"]["status"] for done in (wrote, ran)] == ["failed", "failed"]
    return wrote["task"], ran["task"]


@ONLY_BUBBLEWRAP
async def test_without_bwrap_nothing_runs_and_the_fix_is_to_install_it(site):
    program(site.workspace / "bin/python3", f"touch {site.folder}/ran")
    site.extra_environment = {"PATH": str(site.workspace / "bin")}
    for task in await failures_of_a_write_and_a_command(site):
        assert task["error"] == "bwrap_not_found"
        assert "apt-get install bubblewrap" in task["advice"]["fix"]


@pytest.mark.parametrize("code", REFUSALS)
@ONLY_BUBBLEWRAP
async def test_a_refusal_by_bwrap_is_explained_and_nothing_runs_unconfined(site, code):
    stub = program(site.folder / "bin/bwrap", f"echo {shlex.quote(REFUSALS[code])} >&2; exit 1")
    site.extra_environment = {"PATH": f"{stub.parent}:{SYSTEM_PATH}"}
    for task in await failures_of_a_write_and_a_command(site):
        assert task["error"] == code
        assert REFUSALS[code] in task["advice"]["cause"]
        if code == "bwrap_refused_by_apparmor":
            assert "AppArmor profile" in task["advice"]["fix"]


@pytest.mark.parametrize("folder", ["workspace/bin", "linked", "holds_a_link", "workspace/leads_out", "back"])
@ONLY_BUBBLEWRAP
async def test_a_bwrap_that_the_agent_could_plant_or_choose_is_never_run(site, folder):
    mark = site.folder / "ran"
    planted = program(site.workspace / "bin/bwrap", f": > {mark}")
    chosen = program(site.folder / "elsewhere/bwrap", f": > {mark}")
    (site.folder / "linked").symlink_to(planted.parent)
    (site.folder / "holds_a_link").mkdir()
    (site.folder / "holds_a_link/bwrap").symlink_to(planted)
    (site.workspace / "leads_out").symlink_to(chosen.parent)
    (site.folder / "back").symlink_to("workspace/leads_out")

    site.extra_environment = {"PATH": f"{site.folder / folder}:bin::{SYSTEM_PATH}"}
    async with site.kernel() as agent:
        await agent.ok(command("pwd"))
    assert not mark.exists()

    site.extra_environment = {"PATH": f"{chosen.parent}:{SYSTEM_PATH}"}
    async with site.kernel() as agent:
        await agent.do(command("pwd"))
    assert mark.exists()


@ONLY_BUBBLEWRAP
def test_links_in_etc_that_lead_to_unmounted_folders_do_not_stop_commands(site):
    etc, elsewhere = site.folder / "etc", site.folder / "wsl"
    for folder in (etc, elsewhere):
        folder.mkdir()
    for name in ("resolv.conf", "hosts", "localtime"):
        (elsewhere / name).write_text("")
        (etc / name).symlink_to(elsewhere / name)
    (etc / "os-release").symlink_to(elsewhere / "gone")
    site.set_policy(sandbox={"readOnly": ["/etc/resolv.conf"]})
    mounts = ["--bind", etc, "/etc", "--ro-bind", "/etc/ld.so.cache", "/etc/ld.so.cache"]
    [done] = supervise(site, on_altered_host(mounts, *SUPERVISOR), command("cat", "/etc/resolv.conf"))
    assert done["task"]["status"] == "verified_success", done["task"]


async def test_the_longest_list_of_protected_paths_does_not_stop_a_sandbox(rig):
    rig.protected = [f"{number:04000}" for number in range(1000)]
    assert (await rig.run("echo", "ran")).stdout == "ran\n"


@ONLY_BUBBLEWRAP
async def test_a_program_in_a_linked_folder_on_the_path_is_found(site):
    program(site.folder / "tools/bin/hello", "echo hello")
    (site.folder / "bin").symlink_to(site.folder / "tools/bin")
    site.extra_environment = {"PATH": f"{site.folder}/bin:{SYSTEM_PATH}"}
    site.set_policy(allowedCommands=["hello"], sandbox={"readOnly": ["tools"]})
    async with site.kernel() as agent:
        assert (await agent.ok(command("hello")))["output"]["stdout"] == "hello\n"


@pytest.mark.slow
@ONLY_BUBBLEWRAP
def test_an_ordinary_user_runs_file_effects_and_commands_whatever_modes_they_leave(site):
    wrote, ran, locked, read = supervise(
        site,
        as_ordinary_user(site.folder, *SUPERVISOR),
        file("write", "a", content="first"),
        shell("id -u; cat a > b; mkdir -p shut/in; echo x > shut/in/c; chmod 500 shut/in shut"),
        shell("echo last > d; chmod 0 ."),
        file("read", "b"),
    )
    assert {done["task"]["status"] for done in (wrote, ran, locked, read)} == {"verified_success"}
    assert int(ran["output"]["stdout"]) == (site.workspace / "b").stat().st_uid != 0
    assert (ran["receipt"]["undoable"], read["output"]["content"]) == (True, "first")
    assert (site.workspace / "d").read_text() == "last\n"
    assert os.listdir(site.home / "run") == []
