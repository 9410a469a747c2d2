"""What a lane's jail is given, and what it is kept from."""

import json
import os
import socket

import pytest

from tests.mesh.lane.lanes import hosting, with_scripted_agent
from tests.support.site import Site

LOGIN, SETTINGS = ".claude/.credentials.json", ".claude/settings.json"
HERDR = ("HERDR_ENV=1", "HERDR_PANE_ID=w1:p1")
WAYS = "[connect_or_not(each) for each in {0!r}], sorted(n for n in os.environ if n[:4] in ('TMUX', 'HERD'))"
TRYING = """
def connect_or_not(path):
    try:
        return connect(path)
    except OSError:
        return False
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    site = with_scripted_agent(Site(tmp_path_factory.mktemp("confinement")))
    site.extra_environment["HERDR_MESH_STATE_DIR"] = str(site.folder / "state")
    # Not even an operator's word lets these through.
    site.use_preset("coding", jail={"environment": ["TMUX", "TMUX_PANE", "HERDR_PANE_ID", "KEPT"]})
    site.put("src/a.txt"), site.put("docs/b.txt")
    for command in (["init"], ["add", "-A"], ["commit", "-m", "Base"]):
        site.git(*command)
    site.git("worktree", "add", "-b", "topic", site.folder / "tree")
    shared = site.home / "jails" / "claude"
    (shared / ".claude").mkdir(parents=True)
    site.home.chmod(0o700)
    (shared / LOGIN).write_text("login")
    (shared / ".claude.json").write_text('{"theme": "light", "projects": []}', encoding="utf-8-sig")
    (shared / "history").write_text("not on the list")
    (site.folder / "secret").write_text("secret")
    (shared / SETTINGS).symlink_to(site.folder / "secret")
    with hosting(site) as host:
        yield host


@pytest.fixture(scope="module")
def reviewer(host):
    return host.start(cwd=str(host.site.workspace / "src"), variables=[*HERDR, "KEPT=yes"]).reads("ready")


@pytest.fixture(scope="module")
def writer(host):
    tree = str(host.site.folder / "tree")
    fields = {"cwd": tree, "worktree": tree, "branch": "topic", "owned_scopes": ["src"]}
    return host.start(lease_type="writer", **fields, shared_scopes=["deps.lock"]).reads("ready")


def test_no_jail_sees_the_multiplexer(host, reviewer):
    herdr = os.path.join(os.path.dirname(host.socket), "herdr.sock")
    with socket.create_server(herdr, family=socket.AF_UNIX):
        look = TRYING + WAYS.format([host.socket, herdr])
        assert reviewer.do(look) == [[False, False], []]
        assert reviewer.do("os.environ['KEPT']") == "yes"

        bare = host.open(host.site.workspace, "claude", variables=HERDR)
        bare.reads("claude", "ready")
        bare.paste(f"do\n{look}")
        bare.press("Enter")
        reviewer.until(lambda: '● [[true, true], ["HERDR_ENV", ' in bare.screen())
        assert '"TMUX", "TMUX_PANE"' in bare.screen()


def test_a_reviewer_sees_its_whole_checkout_and_changes_nothing(host, reviewer):
    assert reviewer.do("os.getcwd(), os.listdir('../docs')") == [str(host.site.workspace / "src"), ["b.txt"]]
    assert reviewer.do("write('new.txt')") == "EROFS"
    reviewer.do("call('write_file', path='src/new.txt', content='x')")
    assert host.site.git("status", "--porcelain") == ""


def test_a_writer_changes_its_scopes_only(host, writer):
    for path in ("src/new.txt", "deps.lock", "docs/new.txt"):
        writer.do(f"call('write_file', path={path!r}, content='x')")
    assert host.site.git("status", "--porcelain", cwd=writer.lease.cwd) == "?? deps.lock\n?? src/new.txt\n"


def test_the_agents_own_shell_is_off_and_its_hooks_cannot_be_changed(reviewer):
    path = "/etc/claude-code/managed-settings.json"
    assert "Bash" in reviewer.do(f"read({path!r})")["permissions"]["deny"]
    assert reviewer.do(f"write({path!r})") in ("EROFS", "EACCES")


def test_a_home_gets_the_listed_files_and_nothing_through_a_link(host, writer):
    assert sorted(
        str(each.relative_to(writer.home)) for each in writer.home.rglob("*") if each.is_file()
    ) == [
        ".claude.json",
        LOGIN,
    ]
    assert writer.do(f"read('~/{LOGIN}')") == "login"
    assert {oct(each.stat().st_mode)[-3:] for each in (writer.home, writer.home / LOGIN)} == {"700", "600"}
    settings = json.loads((writer.home / ".claude.json").read_text())
    assert settings["theme"] == "light"
    assert settings["projects"][writer.lease.worktree] == {"hasTrustDialogAccepted": True}


def test_homes_are_apart(host, reviewer, writer):
    """A hook that is planted in the home of `melra jail`, which every lane copies, is the control."""
    planted = json.dumps({"hooks": {"SessionStart": [{"hooks": [{"command": "touch ~/ran"}]}]}})
    assert reviewer.do(f"write('~/{SETTINGS}', {planted!r}) > 0") is True
    shared = host.site.home / "jails" / "claude"
    for other in (writer.home, shared, host.mesh_home):
        assert reviewer.do(f"os.listdir({str(other)!r})") == "ENOENT"
    assert not (host.start().reads("ready").home / "ran").exists()

    (shared / SETTINGS).unlink()
    (shared / SETTINGS).write_text(planted)
    assert (host.start().reads("ready").home / "ran").exists()


@pytest.mark.parametrize("where", ["workspace/state", "shown/state", "workspace/link/state"])
def test_a_mesh_home_within_reach_is_refused(site, where):
    (site.folder / "shown").mkdir()
    (site.folder / "elsewhere").mkdir()
    (site.workspace / "link").symlink_to(site.folder / "elsewhere")
    site.set_policy(sandbox={"readOnly": ["shown"]})
    site.extra_environment["HERDR_MESH_STATE_DIR"] = str(site.folder / where)
    with hosting(with_scripted_agent(site)) as host:
        assert host.start().ended().startswith("mesh_home_exposed: ")


def test_a_socket_within_reach_is_refused(host):
    assert host.start(server=str(host.site.workspace / "socket")).ended().startswith("mesh_socket_exposed: ")
