"""What a file is besides its text: mode, owner, links and backups."""

import os
import resource
import stat
import subprocess

import pytest

from melra.clients.catalog import CLIENTS
from melra.clients.writing import carry_out
from melra.contract.errors import MelraError
from tests.support.commands import error_code
from tests.support.site import MELRA

ORIGINAL = b'{"token": "secret"}\n'


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_mode_and_owner_stay_and_the_backup_is_private(desk):
    path = desk.put("gemini", ORIGINAL)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), max([os.getegid(), *os.getgroups()]))
    os.chown(path, *owner)
    path.chmod(0o664)
    [backup] = desk.install("gemini").values()
    assert (backup.name, backup.read_bytes(), mode(backup)) == ("settings.json.bak", ORIGINAL, 0o600)
    assert mode(path) == 0o664
    assert {(each.stat().st_uid, each.stat().st_gid) for each in (path, backup)} == {owner}


def test_a_new_file_of_the_users_is_private_and_the_record_holds_none_of_their_secrets(desk):
    desk.install("codex")
    assert (mode(desk.config("codex")), mode(desk.config("codex").parent)) == (0o600, 0o700)
    desk.put("gemini", ORIGINAL)
    desk.install("gemini")
    records = list((desk.home / "setup").iterdir())
    assert [(mode(each), b"secret" in each.read_bytes()) for each in records] == [(0o600, False)] * 2


def test_a_second_run_does_not_touch_the_file(desk):
    path = desk.put("gemini", ORIGINAL)
    desk.install("gemini")
    first = path.stat()
    desk.install("gemini")
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (first.st_ino, first.st_mtime_ns)


def test_earlier_backups_are_never_touched(desk):
    path = desk.put("gemini", ORIGINAL)
    desk.put(path.with_name("settings.json.bak"), ORIGINAL)
    path.with_name("settings.json.bak.1").symlink_to(desk.folder / "nowhere")
    before = desk.everything()
    assert desk.install("gemini") == {path: path.with_name("settings.json.bak.2")}
    desk.remove("gemini")
    assert desk.everything() == before


def test_a_dotfile_managers_link_stays_and_its_repository_gets_no_backup(desk):
    kept = desk.put(desk.user / "dotfiles/gemini.json", ORIGINAL)
    link = desk.config("gemini")
    link.parent.mkdir()
    link.symlink_to("../dotfiles/gemini.json")
    desk.install("gemini")
    assert os.readlink(link) == "../dotfiles/gemini.json"
    assert b"melra" in kept.read_bytes()
    assert list(kept.parent.iterdir()) == [kept]
    desk.remove("gemini")
    assert (link.is_symlink(), kept.read_bytes()) == (True, ORIGINAL)


def test_what_a_projects_link_leads_to_is_not_copied_into_the_project(desk):
    outside = desk.put(desk.user / "shared.json", ORIGINAL)
    desk.config("claude-code").symlink_to(outside)
    assert list(desk.install("claude-code").values()) == [desk.user / "shared.json.bak"]


def test_a_dangling_link_is_filled_and_left_dangling_again(desk):
    link = desk.config("claude-code")
    link.symlink_to(desk.user / "dotfiles/mcp.json")
    before = desk.everything()
    desk.install("claude-code")
    assert b"melra" in (desk.user / "dotfiles/mcp.json").read_bytes()
    desk.remove("claude-code")
    assert desk.everything() == before


@pytest.mark.parametrize(
    ("spoil", "code", "said"),
    [
        (lambda path: path.chmod(0o444), "unwritable", "read-only"),
        (lambda path: path.with_name("twin").hardlink_to(path), "unwritable", "hard links"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "unreadable", "not a regular file"),
        (lambda path: (path.unlink(), path.symlink_to(path)), "unreadable", "symbolic links"),
        (lambda path: os.truncate(path, 5_000_000), "unreadable", "larger than"),
    ],
)
def test_a_file_that_cannot_be_replaced_faithfully_is_left_alone(desk, spoil, code, said):
    spoil(desk.put("gemini", ORIGINAL))
    before = desk.everything()
    with pytest.raises(MelraError, match=rf"^client_config_{code}: .*{said}"):
        desk.install("gemini")
    assert desk.everything() == before


def test_an_edit_made_while_the_question_was_open_is_not_lost(desk):
    desk.put("gemini", ORIGINAL)
    plan = desk.planner.install(CLIENTS["gemini"], disable_builtin_tools=False)
    path = desk.put("gemini", b'{"newer": true}')
    with pytest.raises(MelraError, match=r"^client_config_changed"):
        carry_out(plan, desk.home)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b'{"newer": true}']


def test_a_write_that_fails_part_way_leaves_all_as_it_was(desk):
    limit = 1_000_000
    # The backup just fits, and the file with our entry does not.
    desk.put("gemini", b"{}".ljust(limit))
    before = desk.everything()
    done = subprocess.run(
        [MELRA, "init", "--client", "gemini", "--write"],
        cwd=desk.project,
        env=desk.environment,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert error_code(done) == "client_config_unwritable"
    assert desk.everything() == before
    assert list((desk.home / "setup").iterdir()) == []
