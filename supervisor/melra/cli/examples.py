"""The examples that end each command's help."""

EXAMPLES = {
    "": ("melra setup", "melra doctor", "melra tasks", "melra undo --since 1h"),
    "setup": (
        "melra setup",
        "melra setup --client codex --disable-builtin-tools --write",
        "melra setup --remove --write",
    ),
    "init": ("melra init --client generic",),
    "doctor": ("melra doctor", "melra doctor --fix"),
    "serve": (
        "MELRA_HARNESS_TOOLS=1 melra serve",
        "melra serve --http --open",
        "MELRA_MODE=enforced melra serve --socket /run/melra/melra.sock --socket-group agents",
    ),
    "connect": ("melra connect --socket /run/melra/melra.sock",),
    "clients": ("melra clients", "melra clients --revoke 3f2a", "melra clients --revoke all"),
    "conformance": (
        "melra conformance",
        "melra conformance --url http://127.0.0.1:7457/mcp --level 2",
        "melra conformance -- other-server --stdio",
    ),
    "jail": ("melra jail -- claude", "melra jail --host api.github.com -- codex exec 'Fix the tests'"),
    "mesh": ("claude mcp add mesh -- melra mesh serve", "melra mesh status"),
    "status": ("melra status", "melra status --json"),
    "tasks": ("melra tasks --status awaiting_approval", "melra tasks --workspace . --limit 100"),
    "watch": ("melra watch", "melra watch --workspace . --json"),
    "inspect": ("melra inspect 3f2a", "melra inspect 3f2a --json"),
    "approve": (
        "melra approve",
        "melra approve 3f2a --for 30m --target 'src/*'",
        "melra approve 3f2a --deny",
        "melra approve --revoke all",
    ),
    "worker": ("melra worker", "melra worker --runs 16 --until-idle"),
    "migrate": ("MELRA_DATABASE_URL=postgresql://db.example.com/fleet melra migrate",),
    "resolve": ("melra resolve 3f2a --applied",),
    "memory": (
        "melra memory list --workspace .",
        "melra memory search release steps",
        "melra memory forget 3f2a",
    ),
    "run": ("melra run --request request.json", "melra run --task 3f2a"),
    "workflow": (
        "melra workflow plan --definition release.yaml",
        "melra workflow advance 9c1e --until-blocked",
        "melra workflow answer 9c1e channel beta",
        "melra workflow list --status awaiting_input",
        "melra workflow graph 9c1e > run.mmd",
    ),
    "diff": ("melra diff 3f2a", "melra diff --since 8h"),
    "undo": ("melra undo 3f2a", "melra undo --since 8h"),
    "policy": (
        "melra policy init coding",
        "melra policy explain -- git push",
        "melra policy explain --read .env",
        "melra policy allow @pypi github.com",
    ),
    "export": ("melra export 3f2a", "melra export --all --since 7d", "melra export --head"),
    "verify": ("melra verify", "melra verify chain.jsonl --key melra.pem", "melra verify --head heads.jsonl"),
    "gate": (
        "melra gate init",
        "melra gate run --base origin/main --output ../reports",
        "melra gate check ../reports/attestation.json --key gate.pub --base origin/main",
    ),
    "key": ("melra key", "melra key --rotate"),
    "backup": ("melra backup /var/backups/melra/monday",),
    "prune": ("melra prune --dry-run", "melra prune --before 30d"),
    "demo": ("melra demo", "melra demo durable-core"),
    "completion": ("melra completion bash > ~/.local/share/bash-completion/completions/melra",),
}


def epilogue(command: str) -> str:
    return "Examples:\n\n```sh\n" + "\n".join(EXAMPLES[command]) + "\n```"
