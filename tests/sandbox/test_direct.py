"""Where no overlay can be had, a command writes directly, past guards on what is protected."""

import pytest

from melra.contract.errors import MelraError
from tests.support.sandboxes import SUPERVISOR, before_main, on_altered_host, supervise
from tests.support.site import command, shell

TAMPERINGS = {
    "rewrite": "echo changed > .envrc",
    "remove": "rm .envrc",
    "replace": "echo changed > new && mv new .envrc",
    "change_mode": "chmod +x .envrc",
    "write_through_a_new_hard_link": "ln .envrc twin && echo changed > twin",
    "add_to_a_folder": "echo changed > app/.vscode/tasks.json",
    "move_the_folder_above": "mv app elsewhere",
    "add_a_hook": "echo changed > .git/hooks/pre-commit",
    "rewrite_git_config": "echo changed > .git/config",
    "move_the_repository": "mv .git aside",
    "remove_a_link": "rm .mcp.json",
    "repoint_a_link": "ln -sfn /dev/null .mcp.json",
    "remove_a_dangling_link": "rm app/.mcp.json",
    "rewrite_a_links_target": "echo changed > shared/mcp",
    "move_the_folder_of_a_links_target": "mv shared elsewhere",
    "rewrite_a_nested_links_target": "echo changed > settings/env",
    "repoint_a_link_on_the_way": "ln -sfn shared current",
}


@pytest.fixture
def project(rig):
    rig.protected = [".envrc", ".vscode", ".mcp.json"]
    for path in (".envrc", "app/.vscode/a", ".git/config", ".git/hooks/a", "shared/mcp", "settings/env"):
        (rig.workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (rig.workspace / path).write_text("")
    links = {
        ".mcp.json": "shared/mcp",
        "app/.mcp.json": "/nowhere",
        "app/.envrc": "../current/env",
        "current": "settings",
    }
    for path, target in links.items():
        (rig.workspace / path).symlink_to(target)
    return rig


@pytest.mark.parametrize("tampering", TAMPERINGS)
async def test_an_existing_protected_path_cannot_be_tampered_with(project, tampering):
    script = ["sh", "-c", TAMPERINGS[tampering]]
    assert (await project.run(*script, view="direct")).status != 0
    assert (await project.run(*script, confined=False)).status == 0


async def test_the_guards_leave_reading_and_other_writes_alone(project):
    script = "cat .envrc .mcp.json app/.envrc; touch new app/new shared/new settings/new .git/index"
    ran = await project.run("sh", "-ec", script, view="direct")
    assert (ran.status, ran.stderr) == (0, "")
    assert (project.workspace / "shared/new").exists()


async def test_protected_links_that_loop_or_lead_into_the_home_do_not_stop_a_command(project):
    project.move_home(project.workspace / "home")
    (project.home / "key").write_text("secret")
    (project.workspace / "shared/.envrc").symlink_to(".envrc")
    (project.workspace / "settings/.envrc").symlink_to("../home/key")
    ran = await project.run("sh", "-c", "echo ran; cat settings/.envrc", view="direct")
    assert ran.stdout == "ran\n"


def test_a_mount_in_the_workspace_means_direct_writes_and_a_receipt_that_says_so(site):
    protected = site.put(".envrc", "kept")
    (site.workspace / "mounted").mkdir()
    argv = on_altered_host(["--tmpfs", site.workspace / "mounted"], *SUPERVISOR)
    wrote, killed, read = supervise(
        site,
        argv,
        shell("echo changed > .envrc; echo new > made"),
        shell("echo half > left; kill -9 $$"),
        command("cat", "made"),
    )
    receipt = wrote["receipt"]
    assert (receipt["status"], receipt["undoable"]) == ("verified_success", False)
    assert (receipt["footprint"]["direct"], receipt["footprint"]["write"]) == (["."], [])
    assert "changes" not in receipt
    assert "new_protected_paths" in receipt["sandbox"]["unenforced"]
    assert protected.read_text() == "kept"

    assert killed["task"]["status"] == "recovery_required"

    assert read["output"]["stdout"] == "new\n"
    assert "new_host_fifos" in read["receipt"]["sandbox"]["unenforced"]
    assert "new_protected_paths" not in read["receipt"]["sandbox"]["unenforced"]


async def test_an_overlay_can_be_probed_for_again_after_a_doubt(rig):
    async with rig.pool() as pool:
        assert await pool.has_overlay()
        pool.doubt_overlay()
        assert await pool.has_overlay()


async def test_a_full_disk_is_no_reason_to_write_directly(rig):
    full = before_main("""
        import errno, os
        def no_room(*_):
            raise OSError(errno.ENOSPC, "")
        os.setxattr = no_room
    """)
    async with rig.pool(edit=full) as pool:
        with pytest.raises(MelraError, match="ENOSPC"):
            await pool.has_overlay()
