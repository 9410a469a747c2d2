"""`init` off a terminal. `setup` is the same, and adds the doctor."""

import json

import pytest
from mcp import Client, StdioServerParameters

from tests.support.commands import error_code, printed
from tests.support.site import MELRA, SYSTEM_PATH, call


def test_without_write_it_makes_the_home_and_only_shows_the_entry(desk):
    path = desk.put("gemini", '{"mcpServers": {"melra": {"env": {"TOKEN": "secret"}}}}')
    before = desk.everything()
    report = printed(desk.cli("init", "--client", "gemini"))
    entry = {"command": MELRA, "args": ["serve"], "env": {"MELRA_HARNESS_TOOLS": "1"}}
    client = {
        "client": "gemini",
        "config": {"mcpServers": {"melra": entry}},
        "configPath": str(path),
        "written": False,
        "files": [{"path": str(path), "written": False}],
    }
    assert report == {
        "initialized": True,
        "policyPath": str(desk.home / "policy.json"),
        "note": f"No policy was written to {desk.home}/policy.json, and with none the preset is `careful`. "
        "--write or --preset makes one. No client's file was changed. Add --write to make these changes.",
        **client,
        "clients": [client],
    }
    assert desk.everything() == before
    assert not (desk.home / "policy.json").exists()
    assert (desk.home / "melra.sqlite").exists()
    assert (desk.home / "keys/signing.pem").exists()
    printed(desk.cli("init", "--client", "gemini", "--preset", "careful"))
    assert json.loads((desk.home / "policy.json").read_text())["preset"] == "careful"


@pytest.mark.slow
async def test_the_entry_that_setup_writes_starts_a_working_server(desk):
    desk.environment["PATH"] = SYSTEM_PATH
    desk.put(desk.project / "notes.md", "hello")
    report = printed(desk.cli("setup", "--client", "claude-desktop", "--write"))
    assert report["written"] is True
    entry = json.loads(desk.config("claude-desktop").read_text())["mcpServers"]["melra"]
    entry["env"]["HOME"] = str(desk.user)
    async with Client(StdioServerParameters(**entry, cwd="/")) as client:
        assert "hello" in json.dumps(await call(client, "read_file", path="notes.md"))


def test_a_policy_is_never_overwritten(desk):
    policy = desk.put(desk.home / "policy.json", '{"preset": "careful"} // mine')
    report = printed(desk.cli("init", "--preset", "ci"))
    assert policy.read_text() == '{"preset": "careful"} // mine'
    assert "its preset is `careful`, not `ci`" in report["note"]
    assert "`melra policy init ci`" in report["note"]
    assert report["client"] == "generic"
    assert "configPath" not in report


@pytest.mark.slow
def test_a_workspaces_own_policy_stays_in_force_and_the_others_get_the_preset(desk):
    own = desk.cli("policy", "init", "careful").stdout.strip()
    report = printed(desk.cli("init", "--write"))
    assert report["policyPath"] == own
    assert f"{own} was kept, and its preset is `careful`" in report["note"]
    assert json.loads((desk.home / "policy.json").read_text())["preset"] == "coding"


@pytest.mark.slow
def test_installed_clients_are_set_up_and_then_removed_from_every_project(desk):
    desk.add_program("claude")
    codex = desk.put("codex", "model = 'o3'\n")
    other = desk.folder / "other"
    other.mkdir()
    before = desk.everything()
    report = printed(desk.cli("init", "--write", "--disable-builtin-tools"))
    summary = [(each["client"], each["written"], each.get("backup")) for each in report["clients"]]
    assert summary == [("claude-code", True, None), ("codex", True, f"{codex}.bak")]
    installed = desk.everything()

    desk.project = other
    (desk.home / "policy.json").write_text("broken")
    assert printed(desk.cli("setup", "--remove", "--client", "claude-code", "--write"))["written"] is False
    assert printed(desk.cli("setup", "--remove"))["written"] is False
    assert desk.everything() == installed
    assert printed(desk.cli("setup", "--remove", "--write"))["written"] is True
    assert desk.everything() == before


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--client", "codex", "--client", "gemini"], "client_config_malformed"),
        (["--client", "codex", "--client", "emacs"], "client_unknown"),
        (["--remove", "--preset", "ci"], "usage"),
    ],
)
def test_a_fault_anywhere_means_that_nothing_is_written(desk, flags, code):
    desk.put("gemini", "{")
    before = desk.everything()
    assert error_code(desk.cli("init", "--write", *flags)) == code
    assert desk.everything() == before
    assert not desk.home.exists()


def test_removal_finds_a_workspace_named_from_the_home_folder_though_the_policy_is_broken(desk):
    desk.project = desk.project.rename(desk.user / "project")
    desk.install("claude-code")
    config, desk.project = desk.config("claude-code"), desk.folder
    desk.put(desk.home / "policy.json", "{")
    desk.environment["MELRA_WORKSPACE"] = "~/project"
    assert printed(desk.cli("init", "--remove", "--client", "claude-code", "--write"))["written"]
    assert not config.exists()
