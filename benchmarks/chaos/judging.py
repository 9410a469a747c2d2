"""Compares three things for each effect: the world, what its callers were told, and the signed record."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.chaos.clients import ACTIVE, PENDING
from benchmarks.chaos.effects import FOLDERS, STROKE, TALLY, Effect
from benchmarks.chaos.site import Site
from benchmarks.chaos.supervisors import Json

DUPLICATE = "duplicates"
LOST = "lost outcomes"
FALSE_SUCCESS = "false successes"
HALF_APPLIED = "half-applied change sets"
LEFTOVER = "leftover processes"
CRASH = "crashes"
COUNTERS = (DUPLICATE, LOST, FALSE_SUCCESS, HALF_APPLIED, LEFTOVER, CRASH)

SUCCESS = "verified_success"
# Any other ending says that nothing happened.
_MAY_HAVE_HAPPENED = {SUCCESS, "partial", "recovery_required"}


class Finding(NamedTuple):
    counter: str
    what: str


class Judge:
    """For a site whose supervisors have all ended."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._posts = Counter(site.target.posts)
        self.tasks = {task["id"]: task for task in site.documents("SELECT document FROM tasks")}
        self._receipts = defaultdict[str, list[Json]](list)
        for receipt in site.documents("SELECT line FROM chain_entries WHERE type = 'receipt'"):
            self._receipts[receipt["taskId"]].append(receipt)

    def findings(self, effects: list[Effect]) -> Iterator[Finding]:
        for effect in effects:
            tasks = [self.tasks[each] for each in effect.task_ids if each in self.tasks]
            record = ", ".join(f"{task['status']} {task.get('error', '')}".strip() for task in tasks)
            for counter, what in (*self._of_callers(effect), *self._of_the_world(effect, tasks)):
                yield Finding(counter, f"{effect.kind} {effect.name} ({record}): {what}")
        for task in self.tasks.values():
            signed = [(each["receiptId"], each["status"]) for each in self._receipts[task["id"]]]
            expected = [(each, task["status"]) for each in task["receiptIds"]]
            if task["status"] in ACTIVE:
                yield Finding(LOST, f"task {task['id']} was left {task['status']}")
            elif task["status"] not in PENDING and (signed != expected or len(signed) != 1):
                yield Finding(LOST, f"task {task['id']} is {task['status']}, and its receipts are {signed}")

    def _of_callers(self, effect: Effect) -> Iterator[tuple[str, str]]:
        if effect.stuck:
            yield LOST, "its caller never heard an end"
        for task_id, told in effect.endings:
            if told != (stored := self.tasks.get(task_id, {}).get("status")):
                yield LOST, f"its caller was told {told}, and the store says {stored}"
        if len(effect.task_ids) > 1 and not effect.is_step:
            yield DUPLICATE, f"one key made {len(effect.task_ids)} tasks"
        if effect.contents - set(effect.before.values()):
            yield FALSE_SUCCESS, "it gave what the file never held"

    def _of_the_world(self, effect: Effect, tasks: list[Json]) -> Iterator[tuple[str, str]]:
        files, posts = self._site.files(effect.name), self._posts[effect.name]
        statuses = {task["status"] for task in tasks}
        if posts > 1:
            yield DUPLICATE, f"the target counted {posts}"
        if (runs := files.get(TALLY, "").count(STROKE)) > 1:
            yield DUPLICATE, f"its tally shows {runs} runs"
            return
        if effect.marks_at_the_end not in (None, self._site.marks(effect.name)):
            yield DUPLICATE, "its files were written after its end"

        claimed = SUCCESS in statuses or effect.node_status == "verified_complete"
        if claimed and (files != effect.after or (effect.posts and not posts)):
            yield FALSE_SUCCESS, f"{_differences(files, effect.after)} differ, and the target counted {posts}"

        exit_code = tasks[-1].get("result", {}).get("exitCode") if tasks else None
        if exit_code:
            # It stopped by itself, as on a full disk. What it had done by then is its change set.
            changed, listed = _differences(files, effect.before), self._listed(effect, tasks[-1])
            if (listed ^ set(changed)) - FOLDERS:
                yield HALF_APPLIED, f"{changed} changed, and its receipt lists {sorted(listed)}"
        elif files not in (effect.before, effect.after):
            yield HALF_APPLIED, f"{_differences(files, effect.after)[:5]} are not as it leaves them"
        elif statuses.isdisjoint(_MAY_HAVE_HAPPENED) and files != effect.before:
            yield LOST, "its files changed, and the record says that they did not"
        # A command's record says that it ran, and what it sent, even if its files were then dropped.
        if posts and statuses.isdisjoint(_MAY_HAVE_HAPPENED) and exit_code is None:
            yield LOST, "the target counted it, and the record says that it did not happen"

    def _listed(self, effect: Effect, task: Json) -> set[str]:
        changes = (change for receipt in self._receipts[task["id"]] for change in receipt.get("changes", ()))
        return {change["path"].removeprefix(f"{effect.name}/") for change in changes}


def _differences(one: dict[str, str], other: dict[str, str]) -> list[str]:
    return sorted(path for path in one.keys() | other.keys() if one.get(path) != other.get(path))
