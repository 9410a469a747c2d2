"""The user and setup take turns at one file, and each keeps to what is theirs."""

import json
import shutil
import tomllib

import pytest

from melra.clients.catalog import CLIENTS
from melra.clients.preview import preview
from melra.contract.errors import MelraError
from tests.support.site import MELRA


def test_what_the_user_adds_to_our_entry_survives_a_move_of_the_program(desk):
    desk.install("codex")
    desk.edit("codex", '["serve"]', '["serve", "--mode", "developer"] # mine\ntool_timeout_sec = 900')
    desk.edit("codex", "startup_timeout_sec = 30", "startup_timeout_sec = 90")
    desk.edit("codex", "MELRA_HARNESS", "MELRA_APPROVER = 'zoë'\nMELRA_HARNESS")
    theirs = desk.config("codex").read_text()
    assert desk.install("codex") == {}
    desk.program = desk.add_program("melra")
    desk.install("codex")
    assert desk.config("codex").read_text() == theirs.replace(MELRA, str(desk.program))


def test_an_entry_written_by_hand_is_updated_and_then_given_back(desk):
    original = '{"mcpServers": {"melra": {"command": "npx", "args": ["-y", "x"], "env": {"A": "1"}}}}'
    path = desk.put("gemini", original)
    desk.install("gemini")
    entry = {"command": MELRA, "args": ["serve"], "env": {"A": "1", "MELRA_HARNESS_TOOLS": "1"}}
    assert json.loads(path.read_text()) == {"mcpServers": {"melra": entry}}
    desk.remove("gemini")
    assert path.read_text() == original
    again = desk.planner.remove(CLIENTS["gemini"], in_every_project=False)
    assert again.changes == ()
    assert again.notes == (f"Setup did not write the melra entry in {path}, so it stays.",)


def test_removal_keeps_what_came_later_and_backs_it_up(desk):
    path = desk.put("gemini", '{\n  "theme": "dark"\n}\n')
    desk.install("gemini")
    desk.edit("gemini", "    }\n  }\n}", '    },\n    // New\n    "later": {}\n  }\n}')
    edited = path.read_text()
    [backup] = desk.remove("gemini").values()
    assert (
        path.read_text() == '{\n  "theme": "dark",\n  "mcpServers": {\n    // New\n    "later": {}\n  }\n}\n'
    )
    assert backup.read_text() == edited


@pytest.mark.parametrize(
    ("name", "old", "new", "left"),
    [
        ("gemini", '"mcpServers": {', '"mcpServers": { // later', "later"),
        ("codex", "[mcp_servers.melra]", "# later\n[mcp_servers.melra]", "# later"),
        ("hermes", "mcp_servers:", "mcp_servers: # later", "# later"),
        ("continue", "mcpServers:", "mcpServers:\n  - name: later", "  - name: later"),
    ],
)
def test_a_file_that_setup_made_stays_once_the_user_has_written_in_it(desk, name, old, new, left):
    desk.install(name)
    desk.edit(name, old, new)
    desk.remove(name)
    assert left in desk.config(name).read_text()
    assert "melra" not in desk.config(name).read_text()


def test_removal_finds_our_entry_after_the_client_has_rewritten_the_file(desk):
    path = desk.put("gemini", '{\n  "theme": "dark" // gone\n}\n')
    desk.install("gemini")
    path.write_text(json.dumps(json.loads(path.read_text().replace("// gone", "")), sort_keys=True))
    desk.remove("gemini")
    assert path.read_text() == '{"theme": "dark"}'


def test_our_entry_can_be_removed_after_the_home_has_gone(desk):
    path = desk.put("gemini", '{"mcpServers": {"other": {}}}')
    desk.install("gemini")
    shutil.rmtree(desk.home)
    desk.remove("gemini")
    assert path.read_text() == '{"mcpServers": {"other": {}}}'
    assert not desk.home.exists()


def test_a_damaged_record_is_named(desk):
    desk.install("gemini")
    [record] = (desk.home / "setup").iterdir()
    record.write_text("{}")
    with pytest.raises(MelraError, match=f"^setup_record_malformed: {record}"):
        desk.remove("gemini")


def test_deny_rules_from_before_and_after_stay(desk):
    settings = desk.put(
        desk.project / ".claude/settings.local.json", '{"permissions": {"deny": ["Edit", "Web"]}}'
    )
    desk.install("claude-code", builtin_off=True)
    ours = ["Bash", "PowerShell", "Monitor", "Write", "NotebookEdit"]
    assert json.loads(settings.read_text()) == {"permissions": {"deny": ["Edit", "Web", *ours]}}
    settings.write_text(settings.read_text().replace('"Monitor"', '"Monitor", "Read(.env)"'))
    desk.remove("claude-code")
    assert settings.read_text() == '{"permissions": {"deny": ["Edit", "Web", "Read(.env)"]}}'


def test_replaced_settings_are_restored_unless_the_user_has_chosen_again(desk):
    original = (
        'sandbox_mode = "workspace-write" # why\n\n[features]\nunified_exec = false\nshell_tool = true\n'
    )
    path = desk.put("codex", original)
    desk.install("codex", builtin_off=True)
    data = tomllib.loads(path.read_text())
    assert data["mcp_servers"]["melra"]["default_tools_approval_mode"] == "approve"
    assert (data["sandbox_mode"], set(data["features"].values())) == ("read-only", {False})
    assert desk.install("codex") == {}
    desk.edit("codex", "read-only", "mine")
    desk.remove("codex")
    assert path.read_text() == original.replace("workspace-write", "mine")


def test_opencodes_own_rules_come_back_with_their_comments(desk):
    original = '{\n  "permission": {\n    "bash": {\n      "git *": "allow", // safe\n    },\n  },\n}\n'
    path = desk.put("opencode", original)
    desk.install("opencode", builtin_off=True)
    assert '"bash": "deny",\n    "edit": "deny",\n' in path.read_text()
    desk.remove("opencode")
    assert path.read_text() == original


@pytest.mark.parametrize("original", [None, '[[rule]]\ntoolName = "web_fetch"\ndecision = "deny"\n'])
def test_geminis_rule_is_added_to_a_policy_file_of_its_own(desk, original):
    policy = desk.user / ".gemini/policies/melra.toml"
    if original:
        desk.put(policy, original)
    before = desk.everything()
    desk.install("gemini", builtin_off=True)
    *theirs, shell, write, _ = tomllib.loads(policy.read_text())["rule"]
    assert theirs == tomllib.loads(original or "").get("rule", [])
    assert shell == {"toolName": ["run_shell_command", "replace"], "decision": "deny", "priority": 900}
    assert (write["toolName"], write["decision"]) == ("write_file", "deny")
    desk.remove("gemini")
    assert desk.everything() == before


def test_a_project_that_was_moved_or_deleted_is_forgotten(desk):
    desk.install("claude-code")
    shutil.rmtree(desk.project)
    assert desk.remove("claude-code") == {}
    assert list((desk.home / "setup").iterdir()) == []


@pytest.mark.parametrize("rules", ['"ask"', '{"*": "ask", "bash": {"git *": "allow"}}'])
def test_opencodes_denials_follow_its_wildcard(desk, rules):
    path = desk.put("opencode", original := f'{{"permission": {rules}}}')
    desk.install("opencode", builtin_off=True)
    permission = json.loads(path.read_text())["permission"]
    assert list(permission.items()) == [("*", "ask"), ("bash", "deny"), ("edit", "deny")]
    assert desk.install("opencode", builtin_off=True) == {}
    desk.remove("opencode")
    assert path.read_text() == original


@pytest.mark.parametrize("rules", [{"bash": {"ls": "ask"}, "*": "allow"}, {"edit": "deny", "e?it": "ask"}])
def test_a_denial_that_opencode_would_overrule_is_refused(desk, rules):
    path = desk.put("opencode", original := json.dumps({"permission": rules}))
    with pytest.raises(MelraError, match=r"^client_config_unexpected: .* to the top of `permission`"):
        desk.install("opencode", builtin_off=True)
    assert path.read_text() == original


@pytest.mark.parametrize(
    ("name", "entry", "restored"),
    [
        ("gemini", {"command": "npx", "args": ["x", "--token", "secret"]}, "mcpServers.melra.args"),
        ("gemini", {"command": "other", "args": ["serve", "secret"]}, "mcpServers.melra.args"),
        ("opencode", {"command": ["/old/melra", "serve", "secret"]}, "mcp.melra.command"),
    ],
)
def test_no_preview_shows_a_value_of_the_users(desk, name, entry, restored):
    desk.put(name, json.dumps({restored.split(".")[0]: {"melra": entry}}))
    lines = preview(desk.planner.install(CLIENTS[name], disable_builtin_tools=False))
    desk.install(name)
    lines += preview(desk.planner.remove(CLIENTS[name], in_every_project=False))
    assert f"  ~ {restored}: restored" in lines
    assert "secret" not in str(lines)
