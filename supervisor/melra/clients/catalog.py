"""Every client that setup knows. MELRA runs on Linux only, so these are the Linux paths."""

from collections.abc import Mapping
from typing import Final

from melra.clients.model import BuiltinTools, Client, IfPresent, NamedIn, Place, Setting, Shape
from melra.contract.errors import MelraError

# A program started from the desktop lacks the shell's PATH, where the user's toolchains are.
_DESKTOP = ("PATH",)
_STDIO = {"type": "stdio"}
_OPENCODE = Shape(("mcp", "melra"), args=None, env="environment", required={"type": "local", "enabled": True})


def _config(folder: str) -> tuple[str, str]:
    return f"$XDG_CONFIG_HOME/{folder}", f"~/.config/{folder}"


def _check(command: str) -> str:
    return f"Restart it, and check with `{command}`."


_CLIENTS = (
    Client(
        "claude-code",
        "Claude Code",
        Place((".",), (".mcp.json",)),
        programs=("claude",),
        folders=("~/.claude",),
        builtin_tools=BuiltinTools(
            (
                Setting(
                    ("permissions", "deny"),
                    ["Bash", "PowerShell", "Monitor", "Edit", "Write", "NotebookEdit"],
                    "include",
                ),
            ),
            # Started in a subfolder, it finds the server and this file, but not `settings.json`.
            Place(("./.claude",), ("settings.local.json",)),
        ),
        next_step="Start it in this folder, and say yes when it asks about the melra server.",
    ),
    Client(
        "claude-desktop",
        "Claude Desktop",
        Place(_config("Claude"), ("claude_desktop_config.json",)),
        programs=("claude-desktop",),
        starts_in_project=False,
        carries=_DESKTOP,
    ),
    Client(
        "codex",
        "Codex",
        Place(("$CODEX_HOME", "~/.codex"), ("config.toml",), "toml"),
        # Unless a server is required, Codex waits one second for it, and then starts without its tools.
        Shape(("mcp_servers", "melra"), offered={"required": True, "startup_timeout_sec": 30}),
        programs=("codex",),
        expands=False,
        builtin_tools=BuiltinTools(
            (
                Setting(("features", "shell_tool"), False),
                Setting(("features", "unified_exec"), False),
                # `apply_patch` has no switch.
                Setting(("sandbox_mode",), "read-only"),
                # In that mode a headless run would cancel every call that changes something.
                Setting(("mcp_servers", "melra", "default_tools_approval_mode"), "approve", "offer"),
            )
        ),
        next_step=_check("codex mcp list"),
    ),
    Client(
        "cursor",
        "Cursor",
        Place(("~/.cursor",), ("mcp.json",)),
        Shape(required=_STDIO),
        programs=("cursor", "cursor-agent"),
        starts_in_project=False,
        carries=_DESKTOP,
    ),
    Client(
        "vscode",
        "VS Code",
        Place(("./.vscode",), ("mcp.json",)),
        Shape(("servers", "melra"), required=_STDIO),
        programs=("code",),
        folders=_config("Code"),
        next_step="Open this folder in it, and run `MCP: List Servers` from the palette.",
    ),
    Client(
        "gemini",
        "Gemini CLI",
        Place(("$GEMINI_CLI_HOME/.gemini", "~/.gemini"), ("settings.json",)),
        programs=("gemini",),
        builtin_tools=BuiltinTools(
            (
                Setting(
                    ("rule",),
                    [
                        {"toolName": ["run_shell_command", "replace"], "decision": "deny", "priority": 900},
                        # A plain denial would hide every tool of this name, MELRA's too.
                        {"toolName": "write_file", "argsPattern": ".", "decision": "deny", "priority": 900},
                        {"toolName": "write_file", "decision": "ask_user", "priority": 899},
                    ],
                    "include",
                ),
            ),
            Place(("$GEMINI_CLI_HOME/.gemini/policies", "~/.gemini/policies"), ("melra.toml",), "toml"),
        ),
        next_step="Restart it in a folder that it trusts, and check with `gemini mcp list`.",
    ),
    Client(
        "windsurf",
        "Windsurf",
        Place((IfPresent("~/.config/devin"), "~/.codeium/windsurf"), ("mcp_config.json",)),
        programs=("windsurf",),
        starts_in_project=False,
        carries=_DESKTOP,
    ),
    Client(
        "zed",
        "Zed",
        Place(("$FLATPAK_XDG_CONFIG_HOME/zed", *_config("zed")), ("settings.json",)),
        Shape(("context_servers", "melra")),
        programs=("zed",),
        carries=_DESKTOP,
    ),
    Client(
        "cline",
        "Cline",
        Place(
            ("$CLINE_DATA_DIR/settings", "$CLINE_DIR/data/settings", "~/.cline/data/settings"),
            ("cline_mcp_settings.json",),
            variable="CLINE_MCP_SETTINGS_PATH",
        ),
        programs=("cline",),
        folders=("~/.cline",),
        starts_in_project=False,
        carries=_DESKTOP,
        next_step=_check("cline config mcp"),
    ),
    Client(
        "opencode",
        "OpenCode",
        Place(_config("opencode"), ("opencode.json", "opencode.jsonc")),
        _OPENCODE,
        programs=("opencode",),
        builtin_tools=BuiltinTools(
            (Setting(("permission", "bash"), "deny"), Setting(("permission", "edit"), "deny")),
            ordered_rules=("permission",),
        ),
        next_step=_check("opencode mcp list"),
    ),
    Client(
        "kiro",
        "Kiro",
        Place(("~/.kiro/settings",), ("mcp.json",)),
        programs=("kiro", "kiro-cli"),
        folders=("~/.kiro",),
        starts_in_project=False,
        carries=_DESKTOP,
    ),
    Client(
        "goose",
        "Goose",
        Place(("$GOOSE_PATH_ROOT/config", *_config("goose")), ("config.yaml",), "yaml"),
        Shape(
            ("extensions", "melra"),
            command="cmd",
            env="envs",
            required={**_STDIO, "name": "melra", "enabled": True},
            offered={"timeout": 300},
        ),
        programs=("goose",),
        next_step=_check("goose info -v"),
    ),
    Client(
        "continue",
        "Continue",
        Place(("./.continue/mcpServers",), ("melra.yaml",), "yaml"),
        Shape(
            preamble=(
                Setting(("name",), "MELRA", "offer"),
                Setting(("version",), "1.0.0", "offer"),
                Setting(("schema",), "v1", "offer"),
                Setting(("mcpServers",), [], "include"),
            )
        ),
        folders=("~/.continue",),
        starts_in_project=False,
        carries=_DESKTOP,
    ),
    Client(
        "amp",
        "Amp",
        Place(("~/.config/amp",), ("settings.json", "settings.jsonc"), variable="AMP_SETTINGS_FILE"),
        Shape(("amp.mcpServers", "melra")),
        programs=("amp",),
        next_step=_check("amp mcp doctor"),
    ),
    Client(
        "openclaw",
        "OpenClaw",
        Place(
            ("$OPENCLAW_STATE_DIR", "$OPENCLAW_HOME/.openclaw", "~/.openclaw"),
            ("openclaw.json",),
            "json5",
            variable="OPENCLAW_CONFIG_PATH",
        ),
        Shape(("mcp", "servers", "melra")),
        programs=("openclaw",),
        # Its gateway is a service.
        starts_in_project=False,
        carries=_DESKTOP,
        next_step=_check("openclaw mcp list"),
    ),
    Client(
        "hermes",
        "Hermes",
        Place(("$HERMES_HOME", "~/.hermes"), ("config.yaml",), "yaml"),
        Shape(("mcp_servers", "melra")),
        programs=("hermes",),
        starts_in_project=False,
        next_step=_check("hermes mcp list"),
    ),
    Client(
        "copilot",
        "Copilot CLI",
        Place(("$COPILOT_HOME", "~/.copilot"), ("mcp-config.json",)),
        Shape(required={"type": "local"}, offered={"tools": ["*"]}),
        programs=("copilot",),
        # It passes on PATH and nothing else.
        carries=("HOME",),
        next_step=_check("copilot mcp list"),
    ),
    Client(
        "qwen",
        "Qwen Code",
        Place(("$QWEN_HOME", "~/.qwen"), ("settings.json",)),
        programs=("qwen",),
        next_step=_check("qwen mcp list"),
    ),
    Client(
        "auggie",
        "Auggie",
        Place(("~/.augment",), ("settings.json",)),
        programs=("auggie",),
        next_step=_check("auggie mcp list"),
    ),
    Client(
        "warp",
        "Warp",
        Place(("~/.warp",), (".mcp.json",)),
        programs=("warp-terminal",),
        starts_in_project=False,
        carries=_DESKTOP,
    ),
    Client(
        "junie",
        "Junie",
        Place(("~/.junie/mcp",), ("mcp.json",)),
        programs=("junie",),
        folders=("~/.junie",),
        next_step=_check("/mcp"),
    ),
    Client(
        "droid",
        "Droid",
        Place(("~/.factory",), ("mcp.json",)),
        Shape(required=_STDIO),
        programs=("droid",),
        next_step=_check("/mcp"),
    ),
    Client(
        "kimi",
        "Kimi Code",
        Place(("$KIMI_CODE_HOME", "~/.kimi-code"), ("mcp.json",)),
        programs=("kimi",),
        next_step=_check("/mcp"),
    ),
    Client(
        "kilo",
        "Kilo",
        Place(("~/.config/kilo",), ("kilo.jsonc", "kilo.json")),
        _OPENCODE,
        programs=("kilo",),
        next_step=_check("kilo mcp list"),
    ),
    Client(
        "lmstudio",
        "LM Studio",
        Place(
            (NamedIn("~/.lmstudio-home-pointer"), IfPresent("~/.cache/lm-studio"), "~/.lmstudio"),
            ("mcp.json",),
        ),
        programs=("lms",),
        starts_in_project=False,
        carries=_DESKTOP,
    ),
    Client(
        "generic",
        "Any other client",
        None,
        starts_in_project=False,
        carries=_DESKTOP,
        next_step="Add this entry to its MCP configuration.",
    ),
)
CLIENTS: Final[Mapping[str, Client]] = {client.name: client for client in _CLIENTS}


def client_named(name: str) -> Client:
    if name not in CLIENTS:
        raise MelraError("client_unknown", f"{name!r} is not a client.", f"Use one of: {', '.join(CLIENTS)}.")
    return CLIENTS[name]
