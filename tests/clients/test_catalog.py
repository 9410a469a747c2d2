"""Each client's file and entry, against its documentation."""

import json
import tomllib

import pytest
from ruamel.yaml import YAML

from melra.clients.catalog import CLIENTS
from melra.contract.errors import MelraError
from tests.support.site import MELRA

FILES = {
    "claude-code": "project/.mcp.json",
    "claude-desktop": "user/.config/Claude/claude_desktop_config.json",
    "codex": "user/.codex/config.toml",
    "cursor": "user/.cursor/mcp.json",
    "vscode": "project/.vscode/mcp.json",
    "gemini": "user/.gemini/settings.json",
    "windsurf": "user/.codeium/windsurf/mcp_config.json",
    "zed": "user/.config/zed/settings.json",
    "cline": "user/.cline/data/settings/cline_mcp_settings.json",
    "opencode": "user/.config/opencode/opencode.json",
    "kiro": "user/.kiro/settings/mcp.json",
    "goose": "user/.config/goose/config.yaml",
    "continue": "project/.continue/mcpServers/melra.yaml",
    "amp": "user/.config/amp/settings.json",
    "openclaw": "user/.openclaw/openclaw.json",
    "hermes": "user/.hermes/config.yaml",
    "copilot": "user/.copilot/mcp-config.json",
    "qwen": "user/.qwen/settings.json",
    "auggie": "user/.augment/settings.json",
    "warp": "user/.warp/.mcp.json",
    "junie": "user/.junie/mcp/mcp.json",
    "droid": "user/.factory/mcp.json",
    "kimi": "user/.kimi-code/mcp.json",
    "kilo": "user/.config/kilo/kilo.jsonc",
    "lmstudio": "user/.lmstudio/mcp.json",
}


def expected(desk, name):
    tools, path = {"MELRA_HARNESS_TOOLS": "1"}, {"PATH": str(desk.bin)}
    workspace = {"MELRA_WORKSPACE": str(desk.project)}

    def entry(env=(), **fields):
        return {"command": MELRA, "args": ["serve"], "env": tools | dict(env), **fields}

    def standard(env=(), **fields):
        return {"mcpServers": {"melra": entry(env, **fields)}}

    local = {"type": "local", "command": [MELRA, "serve"], "environment": tools, "enabled": True}
    goose = {"type": "stdio", "name": "melra", "enabled": True, "cmd": MELRA, "args": ["serve"]}
    desktop = ("claude-desktop", "windsurf", "cline", "kiro", "warp", "lmstudio")
    return {
        **dict.fromkeys(("claude-code", "gemini", "qwen", "auggie", "junie", "kimi"), standard()),
        **dict.fromkeys(desktop, standard(workspace | path)),
        **{name: {"mcp": {"melra": local}} for name in ("opencode", "kilo")},
        "codex": {"mcp_servers": {"melra": entry(required=True, startup_timeout_sec=30)}},
        "cursor": standard(workspace | path, type="stdio"),
        "vscode": {"servers": {"melra": entry(type="stdio")}},
        "zed": {"context_servers": {"melra": entry(path)}},
        "goose": {"extensions": {"melra": {**goose, "envs": tools, "timeout": 300}}},
        "continue": {
            "name": "MELRA",
            "version": "1.0.0",
            "schema": "v1",
            "mcpServers": [entry(workspace | path, name="melra")],
        },
        "amp": {"amp.mcpServers": {"melra": entry()}},
        "openclaw": {"mcp": {"servers": {"melra": entry(workspace | path)}}},
        "hermes": {"mcp_servers": {"melra": entry(workspace)}},
        "copilot": standard({"HOME": str(desk.user)}, type="local", tools=["*"]),
        "droid": standard(type="stdio"),
    }[name]


def test_there_are_25_clients_and_generic():
    assert list(CLIENTS) == [*FILES, "generic"]
    assert len(FILES) == 25


@pytest.mark.parametrize("name", FILES)
def test_a_new_file_is_as_the_client_documents_it_and_leaves_no_trace(desk, name):
    before, path = desk.everything(), desk.folder / FILES[name]
    assert desk.install(name) == {path: None}
    load = {".toml": tomllib.loads, ".yaml": YAML(typ="safe").load}.get(path.suffix, json.loads)
    assert load(path.read_text()) == expected(desk, name)
    state = desk.state(name)
    assert (state.config_path, state.installed, state.configured, state.problem) == (path, True, True, None)
    assert desk.install(name) == {}
    desk.remove(name)
    assert desk.everything() == before


@pytest.mark.parametrize(
    ("name", "variables", "path"),
    [
        ("codex", {"CODEX_HOME": "/c"}, "/c/config.toml"),
        ("codex", {"CODEX_HOME": ""}, "/u/.codex/config.toml"),
        ("codex", {"CODEX_HOME": "~/c"}, "/u/c/config.toml"),
        ("gemini", {"GEMINI_CLI_HOME": "/g"}, "/g/.gemini/settings.json"),
        ("zed", {"XDG_CONFIG_HOME": "/x", "FLATPAK_XDG_CONFIG_HOME": "/f"}, "/f/zed/settings.json"),
        ("opencode", {"XDG_CONFIG_HOME": "/x"}, "/x/opencode/opencode.json"),
        ("opencode", {"XDG_CONFIG_HOME": "x"}, "/u/.config/opencode/opencode.json"),
        ("cline", {"CLINE_DIR": "/c"}, "/c/data/settings/cline_mcp_settings.json"),
        ("cline", {"CLINE_DIR": "/c", "CLINE_DATA_DIR": "/d"}, "/d/settings/cline_mcp_settings.json"),
        ("cline", {"CLINE_DATA_DIR": "/d", "CLINE_MCP_SETTINGS_PATH": "/f.json"}, "/f.json"),
        ("goose", {"GOOSE_PATH_ROOT": "/g"}, "/g/config/config.yaml"),
        ("amp", {"AMP_SETTINGS_FILE": "/a.json"}, "/a.json"),
        ("openclaw", {"OPENCLAW_HOME": "/o"}, "/o/.openclaw/openclaw.json"),
        ("openclaw", {"OPENCLAW_HOME": "/o", "OPENCLAW_STATE_DIR": "/s"}, "/s/openclaw.json"),
        ("openclaw", {"OPENCLAW_STATE_DIR": "/s", "OPENCLAW_CONFIG_PATH": "/f.json"}, "/f.json"),
        ("hermes", {"HERMES_HOME": "/h"}, "/h/config.yaml"),
        ("copilot", {"COPILOT_HOME": "/c"}, "/c/mcp-config.json"),
        ("qwen", {"QWEN_HOME": "/q"}, "/q/settings.json"),
        ("kimi", {"KIMI_CODE_HOME": "/k"}, "/k/mcp.json"),
    ],
)
def test_a_clients_own_variables_move_its_file(desk, name, variables, path):
    desk.environment |= {"HOME": "/u", **variables}
    assert str(desk.config(name)) == path


def test_what_exists_decides_between_two_places(desk):
    for name, path in [
        ("opencode", ".config/opencode/opencode.jsonc"),
        ("kilo", ".config/kilo/kilo.json"),
        ("windsurf", ".config/devin/mcp_config.json"),
        ("lmstudio", ".cache/lm-studio/mcp.json"),
    ]:
        desk.put(desk.user / path, "{}")
        assert desk.config(name) == desk.user / path
    desk.put(desk.user / ".lmstudio-home-pointer", "/models/studio\n")
    assert str(desk.config("lmstudio")) == "/models/studio/mcp.json"


def variables(desk, name):
    return json.loads(desk.config(name).read_text())["mcpServers"]["melra"]["env"]


def test_a_home_and_policy_are_named_and_a_shell_without_them_leaves_them(desk):
    desk.home = desk.folder / "elsewhere"
    desk.environment |= {"MELRA_POLICY": "~/policy.json", "MELRA_UNHINGED": "1", "MELRA_PAYLOAD_KEY": "key"}
    desk.install("gemini")
    always = {"MELRA_HARNESS_TOOLS": "1", "MELRA_HOME": str(desk.home)}
    assert variables(desk, "gemini") == always | {"MELRA_POLICY": str(desk.user / "policy.json")}
    del desk.environment["MELRA_POLICY"]
    assert desk.install("gemini") == {}
    desk.home = desk.user / ".melra"
    assert desk.install("gemini") == {}
    assert desk.planner.install(CLIENTS["gemini"], disable_builtin_tools=False).notes == (
        f"Gemini CLI keeps its own MELRA_POLICY, {desk.user / 'policy.json'}.",
        f"Gemini CLI keeps its own MELRA_HOME, {desk.folder / 'elsewhere'}.",
    )
    desk.environment["MELRA_HOME"] = str(desk.home)
    desk.install("gemini")
    assert variables(desk, "gemini")["MELRA_HOME"] == str(desk.home)


def test_moving_a_workspace_is_said(desk):
    desk.install("cursor")
    old, desk.project = desk.project, desk.bin
    notes = desk.planner.install(CLIENTS["cursor"], disable_builtin_tools=False).notes
    assert f"Cursor: this moves its MELRA_WORKSPACE from {old} to {desk.bin}." in notes


def test_the_carried_path_has_each_absolute_folder_once_and_follows_the_shell(desk):
    desk.environment["PATH"] = "/a:.::node_modules/.bin:/b:/a:/${c}"
    desk.install("cursor")
    assert variables(desk, "cursor")["PATH"] == "/a:/b"
    desk.environment["PATH"] = "/new:/a"
    desk.install("cursor")
    assert variables(desk, "cursor")["PATH"] == "/new:/a"
    desk.edit("cursor", "/new:/a", "/mine")
    assert desk.install("cursor") == {}


@pytest.mark.parametrize("folder", ["${HOME}", "$HOME", "{env:HOME}", "two\nlines"])
def test_a_path_that_the_client_would_read_otherwise_is_refused(desk, folder):
    desk.project /= folder
    with pytest.raises(MelraError, match=r"^client_value_unsafe"):
        desk.install("cursor")
    assert not desk.config("cursor").exists()
