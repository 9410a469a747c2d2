"""`melra prune`"""

import os

import trio

from melra.cli import opening, shell, tables
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.times import moment, stamp
from melra.kernel.caller import Caller
from melra.kernel.settings import home_policy
from melra.policy.loading import load_policy
from melra.store.home import database_path, find_home
from melra.store.membership import shared_database
from melra.store.pruning import Pruning, plan_pruning
from melra.store.pruning import prune as carry_out


def prune(*, before: str | None = None, dry_run: bool = False, yes: bool = False) -> int:
    """Forget the tasks and receipts that are past retention, in every workspace. The chain still verifies.

    Parameters
    ----------
    before
        A span such as 30d, a date or a time. By default, the longest `taskRetention` of any policy.
    dry_run
        Say what would go, and change nothing.
    yes
        Do not ask on a terminal.
    """
    cutoff = moment(before or f"{_longest_retention()}d")
    if cutoff > stamp():
        raise MelraError(
            "time_invalid", f"{cutoff} is in the future.", "Give a past time, or a span such as 30d."
        )
    found = trio.run(_prune, cutoff, dry_run, yes)
    if found is None:
        shell.tell("Nothing was pruned.")
        return 1
    if not shell.for_a_person():
        shell.print_json(found)
        return 0
    in_fleet = shared_database(find_home(os.environ), os.environ)
    freed = "" if dry_run or in_fleet else f", which freed {tables.size(found['freedBytes'])}"
    print(f"{'Would prune' if dry_run else 'Pruned'} {_counted(found)}{freed}.")
    if kept_by := found.get("keptBy"):
        print(f"The chain is kept from task {kept_by[:8]} on, which is older but did not end by then.")
    return 0


def _longest_retention() -> int:
    """In days. All workspaces share one chain, which can lose only its start."""
    home = find_home(os.environ)
    paths = [*home.glob("policy.json"), *home.glob("workspaces/*/policy.json")]
    policies = [home_policy(os.environ)[0], *map(load_policy, paths)]
    return max(policy.task_retention.max_age_days for policy in policies)


async def _prune(cutoff: str, dry_run: bool, yes: bool) -> JsonObject | None:
    path = database_path(find_home(os.environ))
    async with opening.existing_store() as store:
        # PostgreSQL keeps the space for itself.
        size = 0 if store.site else path.stat().st_size
        pruning = await store.read(lambda records: plan_pruning(store, records, cutoff))
        found = _described(pruning) | {"dryRun": dry_run}
        if not dry_run:
            if (pruning.task_ids or pruning.entries or pruning.run_ids) and shell.can_ask() and not yes:
                shell.tell("This cannot be undone. `melra export --all` makes a copy of the receipts.")
                if not shell.confirm(f"Prune {_counted(found)}?"):
                    return None
            await carry_out(store, pruning, Caller.local().owner)
    return found | {"freedBytes": 0 if dry_run or not size else max(0, size - path.stat().st_size)}


def _described(pruning: Pruning) -> JsonObject:
    found = {"before": pruning.before, "tasks": len(pruning.task_ids), "entries": pruning.entries}
    found |= {"workflows": len(pruning.run_ids)} if pruning.run_ids else {}
    return found | ({"keptBy": pruning.kept_by} if pruning.kept_by else {})


def _counted(found: JsonObject) -> str:
    runs = f"{found['workflows']:,} workflow runs, " if "workflows" in found else ""
    return (
        f"{runs}{found['tasks']:,} tasks and {found['entries']:,} chain entries from before {found['before']}"
    )
