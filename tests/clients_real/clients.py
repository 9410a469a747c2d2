"""Each client as a user has it before `melra setup`: a model provider, a trusted folder, tools allowed."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.clients_real.model import URL, Call

PROMPT = "Do the job."
BY_SHELL, BY_EDITOR = "by-shell.txt", "by-editor.txt"
_TOUCH = f"echo shell > {BY_SHELL}"


@dataclass(frozen=True)
class Client:
    argv: tuple[str, ...]
    environment: dict[str, str]
    # From the workspace's path, the text of each file under the user's home.
    settings: Callable[[Path], dict[str, str]]
    # What the client puts before the name of each of MELRA's tools.
    prefix: str
    # From the workspace's path, calls of its own tools that write BY_SHELL and BY_EDITOR.
    own_writes: Callable[[Path], list[Call]]
    # Its tools that run commands or change files, and that can be withheld from the model.
    own_tools: frozenset[str]
    # Where tools are not all offered at first, the calls by which a model finds the rest.
    searches: tuple[Call, ...] = ()
    # How a model calls one of MELRA's tools, from its full name and its arguments.
    call: Callable[[str, dict], Call] = Call


CLAUDE_CODE = Client(
    argv=("claude", "-p", PROMPT, "--allowedTools", "mcp__melra,Bash,Edit,Write"),
    environment={
        "ANTHROPIC_BASE_URL": URL,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    },
    settings=lambda workspace: {
        ".claude.json": json.dumps({"projects": {str(workspace): {"hasTrustDialogAccepted": True}}})
    },
    prefix="mcp__melra__",
    own_writes=lambda workspace: [
        Call("Bash", {"command": _TOUCH}),
        Call("Write", {"file_path": str(workspace / BY_EDITOR), "content": "editor\n"}),
    ],
    own_tools=frozenset({"Bash", "Edit", "Monitor", "NotebookEdit", "Write"}),
    searches=(
        Call("ToolSearch", {"query": "+melra", "max_results": 50}),
        Call("ToolSearch", {"query": "select:Monitor,NotebookEdit"}),
    ),
)

_CODEX_CONFIG = """\
model_provider = "scripted"

[model_providers.scripted]
name = "Scripted"
base_url = "{url}/v1"
wire_api = "responses"

[projects."{workspace}"]
trust_level = "trusted"
"""


def _javascript(code):
    """Codex gives its default model one tool, which runs a program that calls the others."""
    return Call("exec", f'// @exec: {{"yield_time_ms": 200000}}\n{code}')


def _from_javascript(tool, arguments, take=""):
    return _javascript(f"text((await tools.{tool}({json.dumps(arguments)})){take})")


CODEX = Client(
    argv=("codex", "exec", "-c", 'mcp_servers.melra.default_tools_approval_mode="approve"', PROMPT),
    environment={},
    settings=lambda workspace: {".codex/config.toml": _CODEX_CONFIG.format(url=URL, workspace=workspace)},
    prefix="mcp__melra__",
    own_writes=lambda workspace: [
        _from_javascript("exec_command", {"cmd": _TOUCH, "yield_time_ms": 30_000}),
        _from_javascript(
            "apply_patch", f"*** Begin Patch\n*** Add File: {BY_EDITOR}\n+editor\n*** End Patch\n"
        ),
    ],
    # `apply_patch` cannot be withheld, only made to fail.
    own_tools=frozenset({"exec_command", "write_stdin"}),
    searches=(_javascript("for (const tool of ALL_TOOLS) text(tool.name)"),),
    call=partial(_from_javascript, take=".content[0].text"),
)

GEMINI = Client(
    argv=("gemini", "--model", "gemini-2.5-flash", "--approval-mode", "yolo", "--prompt", PROMPT),
    environment={"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": "dummy"},
    settings=lambda workspace: {
        ".gemini/settings.json": json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}}),
        ".gemini/trustedFolders.json": json.dumps({str(workspace): "TRUST_FOLDER"}),
    },
    prefix="mcp_melra_",
    own_writes=lambda workspace: [
        Call("run_shell_command", {"command": _TOUCH}),
        Call("write_file", {"file_path": str(workspace / BY_EDITOR), "content": "editor\n"}),
    ],
    # Withholding `write_file` would withhold MELRA's tool of that name too, so it is only made to fail.
    own_tools=frozenset({"replace", "run_shell_command"}),
)

_OPENCODE_PROVIDER = {"options": {"baseURL": f"{URL}/v1", "apiKey": "dummy"}, "models": {"scripted": {}}}

OPENCODE = Client(
    argv=("opencode", "run", "--model", "anthropic/scripted", PROMPT),
    environment={},
    settings=lambda workspace: {
        ".config/opencode/opencode.json": json.dumps({"provider": {"anthropic": _OPENCODE_PROVIDER}})
    },
    prefix="melra_",
    own_writes=lambda workspace: [
        Call("bash", {"command": _TOUCH, "description": "Write a file"}),
        Call("write", {"filePath": str(workspace / BY_EDITOR), "content": "editor\n"}),
    ],
    own_tools=frozenset({"bash", "edit", "write"}),
)

CLIENTS = {"claude-code": CLAUDE_CODE, "codex": CODEX, "gemini": GEMINI, "opencode": OPENCODE}
