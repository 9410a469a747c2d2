"""`melra status`"""

import os
from contextlib import suppress

import melra
from melra.cli import shell, tables
from melra.contract.canonical import JsonObject
from melra.kernel.settings import load_settings
from melra.serve.addresses import listeners
from melra.store.home import database_path
from melra.store.overview import open_overview
from melra.store.run_overview import RunOverview


def status() -> None:
    """Show the workspace, the policy in force, and how many tasks and workflows are in each status."""
    settings = load_settings(os.environ, mode=shell.flags.mode, unsafe_local=shell.flags.unsafe_local)
    with open_overview(settings.home, os.environ) as overview:
        runs = RunOverview(overview)
        counts, run_counts = overview.counts(), runs.counts()
        last_activity = max(filter(None, (overview.last_activity(), runs.last_activity())), default=None)
    path, size = database_path(settings.home), 0
    for part in (path, f"{path}-wal"):
        with suppress(OSError):
            size += os.path.getsize(part)
    database: JsonObject = {"path": str(path), "exists": path.exists(), "bytes": size}
    if overview.server:
        database = {"url": overview.server, "exists": overview.exists, "site": overview.site}
    found: JsonObject = {
        "product": "MELRA",
        "version": melra.__version__,
        "mode": settings.policy.mode,
        "unhinged": settings.policy.unhinged,
        "workspace": str(settings.workspace),
        "dataDirectory": str(settings.home),
        "policy": str(settings.policy_path or "defaults"),
        "preset": settings.policy.preset,
        "sandbox": settings.policy.sandbox.backend,
        "database": database,
        "tasks": counts,
        "workflows": run_counts,
        "awaitingApproval": counts.get("awaiting_approval", 0),
        "lastActivity": last_activity,
        "server": listeners(os.environ),
    }
    if shell.for_a_person():
        _show(found)
    else:
        shell.print_json(found)


def _show(found: JsonObject) -> None:
    counts, runs, database = found["tasks"], found["workflows"], found["database"]
    waiting = [
        *(
            f"melra tasks --status {each}"
            for each in ("awaiting_approval", "recovery_required")
            if each in counts
        ),
        *["melra workflow answer"] * ("awaiting_input" in runs),
        *["melra workflow list --status recovery_required"] * ("recovery_required" in runs),
    ]
    # Most people serve on stdio, and need not hear that the default port is free.
    servers = [
        each for kind, each in found["server"].items() if kind == "socket" or each["state"] == "listening"
    ]
    store = database.get("url") or f"{database['path']} ({tables.size(database['bytes'])})"
    tables.print_fields(
        [
            ("MELRA", f"{found['version']}, {found['mode']} mode"),
            ("Workspace", found["workspace"]),
            (
                "Policy",
                "none (--unsafe-local)" if found["unhinged"] else f"{found['preset']} ({found['policy']})",
            ),
            ("Sandbox", found["sandbox"]),
            ("Server", [f"{each['address']} ({each['state']})" for each in servers]),
            ("Store", store if database["exists"] else "none yet"),
            ("Site", database.get("site")),
            ("Tasks", _tally(counts) or "none"),
            ("Workflows", _tally(runs)),
            ("Last active", found["lastActivity"] and tables.age(found["lastActivity"])),
            ("For you", waiting),
        ]
    )


def _tally(counts: dict[str, int]) -> list[str]:
    width = len(f"{max(counts.values(), default=0):,}")
    return [f"{count:>{width},} {status}" for status, count in counts.items()]
