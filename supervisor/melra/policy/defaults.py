"""The lists that a policy starts from."""

ALLOWED_COMMANDS = [
    *("cat", "echo", "findstr", "git", "head", "ls", "node", "npm"),
    *("npx", "pnpm", "pwd", "rg", "tail", "tasklist", "wc", "where"),
]

# Variables that would change which program an allowed name starts, or that MELRA sets itself.
RESERVED_ENVIRONMENT = ["PATH", "HOME", "LD_*", "MELRA_*", "*_PROXY"]

_CODING: dict[str, object] = {
    "mutations": "allow",
    "allowedCommands": ["*"],
    "reservedEnvironment": ["MELRA_*", "*_PROXY"],
    "allowedDomains": [],
    "allowLocalhost": False,
}
# What each preset changes of `careful`.
PRESETS = {"coding": _CODING, "ci": _CODING | {"approvals": "deny"}}

# For every preset but `careful`. A folder named `.env` is a virtual environment.
HIDDEN = [
    *(".env", ".env.*", "!.env/"),
    *("!.env*.example", "!.env*.sample", "!.env*.template", "!.env*.dist", "!.env.example.*"),
]

# Folders of dependencies and build output. One that Git tracks is never scratch.
SCRATCH = [
    *("node_modules/", ".next/", ".nuxt/", ".svelte-kit/", ".turbo/", ".parcel-cache/", ".angular/"),
    *(".venv/", "__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".tox/", ".nox/"),
    *(".hypothesis/", ".gradle/", ".zig-cache/", ".dart_tool/"),
]
# People also give these names to their own work, so such a folder is scratch only where Git ignores it.
SCRATCH_IF_IGNORED = ["target", "build", "_build", "builddir", "dist", "venv", "coverage", "htmlcov", "obj"]

# What something outside the sandbox later runs or obeys unasked, in gitignore syntax. Git's hooks
# and configuration are not listed: they are found by looking, and are always protected.
PROTECTED = [
    # Hook managers
    *(".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml", "lefthook.yaml", ".lefthook*"),
    # Agents
    *(".claude", ".codex", ".gemini", ".cursor", ".windsurf", ".continue", ".kiro", ".opencode"),
    *(".mcp.json", "opencode.json", "opencode.jsonc"),
    # Editors
    *(".vscode", ".idea", ".zed", ".devcontainer", "*.code-workspace"),
    *(".exrc", ".nvim.lua", ".dir-locals.el"),
    # Shells, on entering a folder
    *(".envrc", "mise.toml", ".mise.toml"),
    # For a workspace that is someone's home
    *("/.bashrc", "/.bash_profile", "/.profile", "/.zshrc", "/.zshenv", "/.zprofile", "/.gitconfig"),
    *("/.ssh", "/.config/git", "/.config/fish", "/.config/systemd", "/.config/autostart", "/.claude.json"),
    # MELRA
    *(".melraignore", "melra-gate.toml"),
]
