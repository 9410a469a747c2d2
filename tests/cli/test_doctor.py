"""`melra doctor` finds each fault for real, and its command mends it."""

import json
import shlex
import subprocess

import pytest
import trio

from melra.doctor import home, sandbox
from melra.doctor.permissions import check_permissions
from tests.support.commands import error_code, printed
from tests.support.records import sql
from tests.support.sandboxes import on_altered_host
from tests.support.site import MELRA, SYSTEM_PATH, file, request
from tests.support.tmux import on_terminal


def examined(site, exit_code=0, *flags):
    report = printed(site.cli("doctor", *flags), exit_code)
    assert report["ready"] is (exit_code == 0)
    return {check["name"]: check for check in report["checks"]}, report["guarantees"]


def use(site):
    printed(site.cli("run", stdin=request(file("list", "."))))


def with_bwrap(site, script):
    stub = site.folder / "bin" / "bwrap"
    stub.parent.mkdir()
    stub.write_text(f"#!/bin/sh\n{script}\n")
    stub.chmod(0o755)
    site.extra_environment["PATH"] = f"{stub.parent}:{SYSTEM_PATH}"


def test_a_sound_host_passes_and_is_left_as_it_was(site):
    checks, guarantees = examined(site)
    assert {name for name, check in checks.items() if check["status"] != "pass"} == {"clients"}
    assert {name for name, holds in guarantees.items() if not holds} == {"unavoidable"}
    assert not site.home.exists()
    use(site)
    before = sorted(site.home.iterdir()), sql(site, "SELECT line FROM chain_entries")
    assert examined(site)[0]["keys"]["status"] == "pass"
    assert (sorted(site.home.iterdir()), sql(site, "SELECT line FROM chain_entries")) == before


def test_a_refused_sandbox_gets_the_apparmor_command(site):
    with_bwrap(site, "echo 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1")
    checks, guarantees = examined(site, 1)
    assert "apparmor_parser --replace" in checks["sandbox"]["fix"]
    assert (guarantees["confined"], guarantees["provable"]) == (False, True)


def test_the_apparmor_command_installs_the_copy_and_loads_the_profile(site):
    """In a namespace where this user is root, with a parser that notes what it is given."""
    places = {"/usr/local": site.folder / "local", "/etc": site.folder / "etc"}
    for folder in (places["/usr/local"] / "sbin", places["/etc"] / "apparmor.d"):
        folder.mkdir(parents=True)
    (places["/etc"] / "passwd").write_text("root:x:0:0::/:/bin/sh\n")
    (places["/etc"] / "group").write_text("root:x:0:\n")
    parser = places["/usr/local"] / "sbin" / "apparmor_parser"
    parser.write_text('#!/bin/sh\ncp "$3" /etc/loaded\n')
    parser.chmod(0o755)
    fix = sandbox._install_apparmor_profile()[-3:]
    system_bwrap = shlex.split(fix[-1])[9]
    (site.folder / "bwrap").write_bytes(b"the system's")
    mounts = [word for target, source in places.items() for word in ("--bind", source, target)]
    mounts += ["--bind", site.folder / "bwrap", system_bwrap, "--unshare-user", "--uid", 0, "--gid", 0]
    subprocess.run(on_altered_host(mounts, *fix), check=True)
    assert (places["/usr/local"] / "libexec/melra/bwrap").read_bytes() == b"the system's"
    assert "profile melra-bwrap /usr/local/libexec/melra/bwrap" in (places["/etc"] / "loaded").read_text()


def test_a_missing_bwrap_gets_the_package_managers_command(site):
    site.extra_environment["PATH"] = "/nonexistent"
    assert examined(site, 1)[0]["sandbox"]["fix"].endswith("apt-get install -y bubblewrap")


def test_a_host_with_no_overlay_is_not_promised_undo(site):
    (site.workspace / "mounted").mkdir()
    argv = on_altered_host(["--tmpfs", site.workspace / "mounted"], MELRA, "doctor")
    report = printed(subprocess.run(argv, env=site.environment, capture_output=True, text=True))
    assert (report["guarantees"]["reversible"], report["guarantees"]["confined"]) == (False, True)


def test_without_a_sandbox_or_policy_neither_is_promised(site):
    checks, guarantees = examined(site, 0, "--unsafe-local")
    assert (checks["sandbox"]["status"], checks["policy"]["status"]) == ("warn", "warn")
    assert {name for name, holds in guarantees.items() if holds} == {"neverTwice", "provable"}


def test_a_broken_policy_and_a_damaged_store_are_both_reported(site):
    use(site)
    sql(site, "DELETE FROM chain_entries WHERE type = 'receipt'")
    (site.folder / "policy.json").write_text('{"mutation": "deny"}')
    checks, guarantees = examined(site, 1)
    assert "mutations" in checks["policy"]["detail"]
    assert checks["store"]["detail"].startswith("store_corrupt")
    assert not any(guarantees.values())


def test_a_tracked_hidden_file_is_a_warning_that_fix_leaves_to_a_person(site):
    site.use_preset("coding")
    site.put("app/.env", "TOKEN=1")
    site.put(".env", "TOKEN=2")
    site.git("init")
    site.git("add", "app")
    check = examined(site, 0, "--fix", "--yes")[0]["hidden"]
    assert (check["status"], site.git("ls-files")) == ("warn", "app/.env\n")
    subprocess.run(shlex.split(check["fix"]), env=site.environment, check=True, capture_output=True)
    assert examined(site)[0]["hidden"]["status"] == "pass"


@pytest.mark.parametrize(("answer", "exit_code", "mode"), [("y", 0, 0o600), ("n", 1, 0o644)])
def test_fix_asks_and_then_mends(site, answer, exit_code, mode):
    use(site)
    key = site.home / "keys" / "signing.pem"
    key.chmod(0o644)
    assert error_code(site.cli("doctor", "--fix")) == "usage"
    with on_terminal(site, "doctor", "--fix") as terminal:
        terminal.wait_for("Run this? [y/N]")
        terminal.press(answer, "Enter")
        assert terminal.exit_code() == exit_code
    assert key.stat().st_mode & 0o777 == mode


def test_a_stale_entry_is_mended_from_another_shell_and_keeps_its_settings(site):
    assert printed(site.cli("setup", "--client", "cursor", "--write"))["doctor"]["ready"]
    config = site.user_home / ".cursor" / "mcp.json"
    sound = json.loads(config.read_text())
    config.write_text(config.read_text().replace(MELRA, "/moved/melra"))
    site.extra_environment |= {"MELRA_POLICY": "", "MELRA_HOME": "", "MELRA_WORKSPACE": str(site.user_home)}
    assert "/moved/melra" in examined(site, 1)[0]["client:cursor"]["detail"]
    assert examined(site, 0, "--fix", "--yes")[0]["client:cursor"]["status"] == "pass"
    assert json.loads(config.read_text()) == sound


def test_a_repair_neither_loosens_a_home_nor_switches_an_entry_on(site):
    site.extra_environment |= {"MELRA_HOME": ""}
    configs = {
        "gemini": site.user_home / ".gemini/settings.json",
        "qwen": site.user_home / ".qwen/settings.json",
    }
    for name, config in configs.items():
        config.parent.mkdir()
        entry = {"command": "/moved/melra", "args": ["serve"], "disabled": name == "qwen"}
        config.write_text(json.dumps({"mcpServers": {"melra": entry}}))
    checks, _ = examined(site, 0, "--fix", "--yes")
    assert (checks["client:gemini"]["status"], checks["client:qwen"]["status"]) == ("pass", "warn")
    assert "MELRA_POLICY" not in configs["gemini"].read_text()
    assert json.loads((site.user_home / ".melra/policy.json").read_text())["preset"] == "careful"


EDIT = (
    "UPDATE chain_entries SET line = replace(line, 'recordedAt\":\"2', 'recordedAt\":\"1') WHERE sequence = ?"
)
REMOVE = "DELETE FROM chain_entries WHERE sequence = ?"


@pytest.mark.parametrize(("damage", "code"), [(EDIT, "signature_invalid"), (REMOVE, "entry_missing")])
def test_a_damaged_chain_is_not_provable(site, damage, code):
    use(site)
    sql(site, damage, 1)
    checks, guarantees = examined(site, 1)
    assert (checks["store"]["detail"].partition(":")[0], guarantees["provable"]) == (code, False)


def test_of_a_long_chain_the_end_is_checked_and_no_more_is_claimed(site, monkeypatch):
    monkeypatch.setattr(home, "_CHECKED_ENTRIES", 2)
    use(site), use(site)
    sql(site, EDIT, 1)
    detail = trio.run(home.check_home, site.home, site.environment)[1].detail
    assert detail.startswith("Only the latest 2 of 3 entries were checked.")
    sql(site, EDIT, 2)
    assert trio.run(home.check_home, site.home, site.environment)[1].detail.startswith("signature_invalid")


def test_what_others_can_write_is_found_and_closed(site):
    use(site)
    paths = [site.home, site.home / "melra.sqlite", site.folder / "policy.json"]
    for path in paths:
        path.chmod(path.stat().st_mode | 0o022)
    checks, guarantees = examined(site, 1)
    assert set(shlex.split(checks["permissions"]["fix"])) >= {"chmod", "go-w", *map(str, paths)}
    assert not guarantees["governed"]
    examined(site, 0, "--fix", "--yes")
    assert [path.stat().st_mode & 0o022 for path in paths] == [0, 0, 0]


def test_added_hosts_count_among_what_others_must_not_write(site):
    subprocess.run([MELRA, "policy", "allow", "example.com"], env=site.environment, umask=0, check=True)
    assert check_permissions([site.home], []) == []
    [hosts] = site.home.glob("workspaces/*/hosts.json")
    hosts.chmod(0o666)
    [check] = check_permissions([site.home], [])
    assert check.fix == ["chmod", "go-w", str(hosts)]


def test_a_damaged_fleet_file_is_a_finding(site):
    site.home.mkdir(0o700)
    assert [each.status for each in trio.run(home.check_home, site.home, site.environment)] == ["pass"]
    (site.home / "fleet.json").write_text("{")
    [check] = trio.run(home.check_home, site.home, site.environment)
    assert (check.name, check.status) == ("store", "fail")
    assert check.detail.startswith("store_membership_damaged")
